"""The rules for code snapshots. Only the ids of their packs' commits are keyed."""

import contextlib

from sessync.backends.base import MissingObjectError
from sessync.ops.copy import parts
from sessync.ops.copy.commits import CommitCopier
from sessync.ops.copy.inventory import Part, Side
from sessync.ops.copy.job import Job
from sessync.store import code, code_removal
from sessync.store.code_packs import Family, PackObjects, parse_pack_name
from sessync.store.names import Item, id_of
from sessync.store.objects import SessionObjects


def copy_links(job: Job, part: Part) -> None:
    """Copy one checkout's links. Its snapshots are wanted unless all its sessions were deleted."""
    there = job.in_dest(part.kind, part.subject).sizes
    live = [link for link in code.parse_links(part.sizes) if not _is_deleted(job, link.token)]
    for link in live:
        if link.name not in there:
            job.put(link.name, b"")
    for name in code.parse_entries(job.in_source(parts.ENTRY, part.subject).sizes) if live else ():
        job.wanted.update([(parts.ENTRY, name.checkout), (parts.PACK, name.family)])


def copy_packs(job: Job, part: Part) -> None:
    """Copy one family's git packs."""
    if (part.kind, part.subject) not in job.wanted:
        return
    there, damaged = _by_snapshot(job.in_dest(part.kind, part.subject)), []
    for snapshot, items in _by_snapshot(part).items():
        source = PackObjects(job.source, part.subject, snapshot, items)
        dest = PackObjects(job.dest, part.subject, snapshot, there.get(snapshot, []))
        (copier := CommitCopier(job, part, source, dest)).run()
        damaged += [source] if copier.met_damage else []
    for source in damaged:
        raise source.damage("a part of its pack is missing or damaged")


def copy_entries(job: Job, part: Part) -> None:
    """Copy one checkout's entries, and then fail if the packs of one are missing."""
    if (part.kind, part.subject) not in job.wanted:
        return
    there, broken = job.in_dest(part.kind, part.subject).sizes, []
    for name in sorted(code.parse_entries(part.sizes.keys() - there.keys())):
        with contextlib.suppress(MissingObjectError):  # It has just been removed.
            job.put(name.name, job.source.backend.get(name.name))
            packs = Family(job.source, name.family, job.in_source(parts.PACK, name.family).sizes)
            broken += [] if packs.has(name.family, name.snapshot) else [name]
    for name in broken:
        raise PackObjects(job.source, name.family, name.snapshot).damage("its pack is missing")


def drop_unused_code(job: Job) -> None:
    """Carry over the removal of deleted sessions' code, and of snapshots that were pruned."""
    links = (code.parse_links(p.sizes) for p in job.inventory.parts(Side.DEST, parts.LINK))
    tokens = {link.token for own in links for link in own}
    if gone := [id_of(name) for name in tokens if _is_deleted(job, name)]:
        code_removal.remove_unused(job.dest, gone)
    pruned = code_removal.Unused()
    for part in job.inventory.parts(Side.DEST, parts.ENTRY):
        if kept := code.parse_entries(job.in_source(parts.ENTRY, part.subject).sizes):
            oldest = min(kept)
            pruned.entries.update(name for name in code.parse_entries(part.sizes) if name < oldest)
    if pruned.entries:
        code_removal.remove(job.dest, pruned)


def _is_deleted(job: Job, token: str) -> bool:
    """Whether the destination lacks a session that either store has deleted."""
    sides = job.in_source(parts.SESSION, token), job.in_dest(parts.SESSION, token)
    if not any(map(parts.has_deletion, sides)):
        return False
    return not any(map(code.keeps_code, SessionObjects(job.dest, id_of(token)).sessions()))


def _by_snapshot(part: Part) -> dict[str, list[Item]]:
    found: dict[str, list[Item]] = {}
    for _, snapshot, segment in filter(None, map(parse_pack_name, part.sizes)):
        found.setdefault(snapshot, []).append(segment)
    return found
