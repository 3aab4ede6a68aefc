"""Copy the markers of a deleted session, and remove what they cover only if that was asked for."""

import contextlib

from sessync.errors import DamagedError
from sessync.ops.copy import parts
from sessync.ops.copy.commits import CommitCopier
from sessync.ops.copy.inventory import Part
from sessync.ops.copy.job import Job, Note
from sessync.store.commit import ROOT
from sessync.store.deletion import deleted_marks, remove_closed
from sessync.store.names import Lineage, Marker, is_from_files
from sessync.store.objects import SessionObjects
from sessync.store.tree import settled_tree


def copy_deletions(job: Job, copier: CommitCopier, there: Part) -> None:
    """A marker would hide what an earlier run has copied, so then it waits for ``--delete``."""
    source, listing = copier.source, copier.source.listing
    markers = {marker: _renamed(job, copier, marker) for marker in listing.deletions}
    dest = copier.dest.copy(min(new.lineage.scope for new in markers.values()))
    # A deletion that was called off leaves its lineage readable.
    kept = {copier.new_lineage(segment.lineage) for segment in listing.segments}
    doomed = {s.lineage for s in dest.listing.segments if not listing.is_open(s.lineage)} - kept
    if doomed and not job.deletes:
        job.note(Note.STILL_THERE, source.id)
        return
    if doomed and _has_gone_on(source, dest, doomed):
        job.note(Note.WENT_ON, source.id)
        return

    def put(*, of_kept: bool) -> None:
        for old, new in markers.items():
            if (new.lineage in kept) == of_kept and not _has_marker(copier.dest, old, new):
                job.put(dest.prefix + new.name, job.source.backend.get(source.prefix + old.name))

    if doomed:
        scopes = {item.lineage.scope for item in dest.listing.items}
        job.remove(there, [name.name for name in parts.cards_in(there) if name.scope in scopes])
        job.count(deleted=1)
    put(of_kept=False)
    if job.deletes and not job.dry_run and (doomed or dest.listing.left_behind):
        dest.refresh()
        remove_closed(dest)
    put(of_kept=True)


def _renamed(job: Job, copier: CommitCopier, marker: Marker) -> Marker:
    """A marker has no header, so its scope may stay as it is. Hosts heed it all the same."""
    old = marker.lineage
    if job.is_rekeyed and copier.new_lineage(old, search=False) == old:
        for root in (segment for segment in copier.present.segments if segment.parent == ROOT):
            with contextlib.suppress(DamagedError):
                job.renames.learn(copier.dest.copy().nodes(root)[0].header.origin)
    lineage = copier.new_lineage(old, search=not is_from_files(old.scope))
    return Marker(marker.kind, lineage, marker.depth, marker.commit)


def _has_marker(dest: SessionObjects, old: Marker, new: Marker) -> bool:
    """An earlier run may have known its scope, or not have known it."""
    return any(
        item in (old, new)
        or (
            isinstance(item, Marker)
            and (item.kind, item.depth, item.commit) == (old.kind, old.depth, old.commit)
            and item.lineage.epoch == old.lineage.epoch
            and (old.commit.strip("0") or is_from_files(item.lineage.scope))
        )
        for item in dest.all_items
    )


def _has_gone_on(source: SessionObjects, dest: SessionObjects, doomed: set[Lineage]) -> bool:
    """Whether the destination holds conversation that the deleter never saw."""
    marks = deleted_marks(source, source.listing.deletions)
    forks = settled_tree(dest).conversations
    return any(fork.tip.lineage in doomed and fork.summary.mark not in marks for fork in forks)
