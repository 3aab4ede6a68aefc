"""Take a snapshot, as a delta on the last one where that is sound."""

import contextlib
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from sessync.code import packs
from sessync.code.errors import CodeError, GitError
from sessync.code.folders import Folders, Last
from sessync.code.repository import ObjectFolder, as_lines
from sessync.code.rules import Rules
from sessync.code.snapshot import (
    FORMAT,
    MAX_CHAIN,
    MAX_FOLLOWED,
    Mark,
    Names,
    Reason,
    Snapshot,
    name_left_out,
)
from sessync.code.state import State, capture
from sessync.code.status import BusyError, Status, read_status
from sessync.code.workspace import Workspace
from sessync.text import counted

Store = Callable[[Snapshot, Path], object]
"""Stores a description and the file with its pack, or raises. The file goes once it returns."""

_MAX_OLDER_BASES = 32
"""Each push adds a base to a chain, and all of them are in every description."""
_MAX_DELTA_CANDIDATES = 8
"""Git looks for deltas in no more than ten commits."""


def has_changed(space: Workspace) -> bool:
    try:
        status = read_status(space.repository, space.folders, quick=True)
    except (BusyError, GitError):  # Saving tries harder, and says what is wrong.
        return True
    seen = _seen(status, space.rules, space.folders.last())
    return not seen or seen != space.folders.recall("seen", str)


def save(space: Workspace, store: Store, host: str, *, full: bool) -> Snapshot | None:
    folders, last = space.folders, space.folders.last()
    try:
        state, taken = _take(space, last, host, full=full)
    except GitError:  # A power cut may have torn the cache, or `git gc` taken what it builds on.
        folders.empty(folders.cache)
        state, taken = _take(space, last, host, full=full)
    if taken:
        store(taken, folders.scratch / "pack")
        last = Last(taken, taken_here=True, work=state.commits.work, key=state.key)
        folders.set_last(last)
        keep_for_deltas(folders, state.objects, {item.oid for item in state.work.values() if item})
    folders.remember("seen", _seen(state.status, space.rules, last))
    unseen = (
        path for path, why in state.left_out.items() if why in (Reason.IGNORED, Reason.REPOSITORY)
    )
    folders.remember("ignored-folders", {path[:-1] for path in unseen if path.endswith(b"/")})
    return taken


def keep_for_deltas(folders: Folders, objects: ObjectFolder, blobs: set[str]) -> None:
    """Keep the packs and the blobs that hold the last snapshot."""
    folders.remember("last-blobs", blobs)
    folders.empty(folders.last_objects)
    folders.last_objects.mkdir()
    (objects.objects / "pack").rename(folders.last_objects / "pack")


def _seen(status: Status, rules: Rules, last: Last | None) -> str:
    fingerprint = status.fingerprint()
    return f"{fingerprint.hex()} {last.key} {rules!a}" if fingerprint and last else ""


def _take(
    space: Workspace, last: Last | None, host: str, *, full: bool
) -> tuple[State, Snapshot | None]:
    state = capture(space)
    if last and last.key == state.key and not full:
        return state, None
    _require_portable(state, space.rules)
    if last and not full and _can_build_on(last.snapshot, state):
        with contextlib.suppress(GitError, packs.BadPackError):  # Its objects are no longer here.
            delta = _write(space, state, last, host, on=last.snapshot)
            if not _is_chain_too_heavy(delta, space.rules):
                return state, delta
    try:
        return state, _write(space, state, last, host, on=None)
    except packs.BadPackError as error:
        raise CodeError(
            f"Code isn't saved, as {error}. Push the commits, or raise the limit on a snapshot."
        ) from None


def _require_portable(state: State, rules: Rules) -> None:
    unpushed = state.unpushed
    if unpushed.packed_bytes > rules.max_snapshot_bytes:
        raise CodeError(
            f"Code isn't saved: at {unpushed.packed_bytes / 1e6:.1f} MB, "
            f"{counted(unpushed.count, 'unpushed commit')} won't fit in a snapshot's "
            f"{rules.max_snapshot_bytes / 1e6:g} MB. Push, or raise the limit."
        )
    if not _is_text(state.status.branch):
        raise CodeError("Code isn't saved, as the branch's name isn't UTF-8. Rename the branch.")


def _is_text(name: str) -> bool:
    return name == os.fsencode(name).decode(errors="replace")


def _can_build_on(previous: Snapshot, state: State) -> bool:
    """Whether the chain has room, and whoever has the new bases has its bases too."""
    bases = state.unpushed.bases
    older = set(previous.bases).difference(bases)
    if len(previous.chain) >= MAX_CHAIN or len(older) > _MAX_OLDER_BASES:
        return False
    if not older:
        return True
    span = as_lines([*older, *(f"^{base}" for base in bases)])
    try:
        return not state.objects.git.run("rev-list", "--max-count=1", "--stdin", stdin=span)
    except GitError:
        return False


def _is_chain_too_heavy(delta: Snapshot, rules: Rules) -> bool:
    return (
        delta.chain_bytes > 2 * rules.max_snapshot_bytes
        or delta.unpacked_bytes > rules.max_unpacked_bytes
    )


def _write(
    space: Workspace, state: State, last: Last | None, host: str, *, on: Snapshot | None
) -> Snapshot:
    """Write the pack into the scratch folder, and describe it."""
    folders, rules = space.folders, space.rules
    status, bases, pack = state.status, state.unpushed.bases, folders.scratch / "pack"
    readable = [state.objects.objects, *([folders.last_objects] if on else [])]
    objects = ObjectFolder(folders.scratch / "packing", space.repository, *readable)
    had, like = list(bases), list(bases)
    if on:
        head = [on.mark.head] if on.mark.head else []
        commits = [*(f"{on.tip}~{back}" for back in range(4)), *head]
        had += [*commits, *(f"{commit}^{{tree}}" for commit in commits)]
        like = [on.tip, on.mark.work, *head, *bases]
    listing = packs.list_objects(objects.git, [state.commits.tip], had)
    packs.write_pack(objects, listing, pack, like=like[:_MAX_DELTA_CANDIDATES])
    size = pack.stat().st_size
    limits = (rules.max_object_bytes, rules.max_unpacked_bytes)
    unpacked = packs.unpacked_size(pack, len(state.commits.tip) // 2, *limits)
    series, number, followed = _place_after(last, host)
    new = {path for path in state.work if path in status.edited and not status.edited[path]}
    return Snapshot(
        version=FORMAT,
        id=secrets.token_hex(8),
        host=host,
        time=int(time.time()),
        mark=Mark(series, number, status.head, state.commits.work),
        followed=followed,
        branch=status.branch,
        upstream=status.upstream
        if _is_text(status.upstream) and " " not in status.upstream
        else "",
        tip=state.commits.tip,
        bases=tuple(sorted({*bases, *(on.bases if on else ())})),
        builds_on=on.chain if on else (),
        pack_bytes=size,
        chain_bytes=size + (on.chain_bytes if on else 0),
        unpacked_bytes=unpacked + (on.unpacked_bytes if on else 0),
        unpushed=state.unpushed.count,
        changed=Names.of({*state.staged, *(state.work.keys() - new)}),
        new=Names.of(new),
        left_out=name_left_out(state.left_out),
    )


def _place_after(last: Last | None, host: str) -> tuple[str, int, tuple[Mark, ...]]:
    """The next snapshot's series and number, and what it follows."""
    if not last:
        return secrets.token_hex(8), 0, ()
    mark = last.snapshot.mark
    others = (other for other in last.snapshot.followed if other.series != mark.series)
    followed = (mark, *others)[:MAX_FOLLOWED]
    if last.taken_here and last.snapshot.host == host:  # A cloned disk is another host.
        return mark.series, mark.number + 1, followed
    return secrets.token_hex(8), 0, followed
