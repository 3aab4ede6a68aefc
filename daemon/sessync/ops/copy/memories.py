"""The rule for the memory of a project or a ref."""

from sessync.ops.copy import parts
from sessync.ops.copy.cards import copy_cards
from sessync.ops.copy.commits import CommitCopier
from sessync.ops.copy.inventory import Part
from sessync.ops.copy.job import Job, Note
from sessync.ops.copy.refs import has_ended_in_dest
from sessync.store import ref_ends
from sessync.store.objects import SessionObjects
from sessync.sync.memory.tree import settled_memory


def copy_memory(job: Job, part: Part) -> None:
    source, old = parts.objects_in(job.source, part), part.subject
    if _is_being_removed(job, source):
        return
    new = job.renames.memory(old)
    if has_ended_in_dest(job, old, new):
        job.note(Note.DELETED_THERE, f"memory/{old}")
        return
    there = job.in_dest(parts.MEMORY, new)
    copier = CommitCopier(job, part, source, parts.objects_in(job.dest, there))
    copier.run()
    copy_cards(job, copier, parts.cards_in(part), parts.cards_in(there))
    if job.is_rekeyed and new == old:
        job.note(Note.MEMORY_NOT_RENAMED, f"memory/{old}")
    if copier.met_damage:
        settled_memory(source).require_sound(source)


def _is_being_removed(job: Job, source: SessionObjects) -> bool:
    """A ref's end is recorded first, and its memory goes afterwards."""
    tips = {segment.tip for segment in source.listing.segments}
    for name in job.in_source(parts.END, source.id).sizes if tips else ():
        tips -= ref_ends.read(job.source, name).commits
    return not tips
