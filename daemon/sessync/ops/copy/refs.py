"""The rules for refs, and for the records of their ends."""

from sessync.backends.base import MissingObjectError
from sessync.ops.copy import parts
from sessync.ops.copy.inventory import Part, Side
from sessync.ops.copy.job import Job, Note
from sessync.store import ref_ends, refs
from sessync.store.commit import ROOT
from sessync.store.deletion import forget
from sessync.store.names import token
from sessync.store.objects import SessionObjects
from sessync.store.ref_ends import End
from sessync.store.refs import RefEntry
from sessync.store.store import Store
from sessync.sync.memory.tree import settled_memory


def copy_ref(job: Job, part: Part) -> None:
    """Copy every generation, but for those whose sessions were deleted from the destination."""
    entries = refs.parse_entries(list(part.sizes))
    if _is_copied(job, part):
        return
    try:
        ref = refs.name_of(job.source, entries[0])
    except MissingObjectError:  # It has just been deleted.
        return
    keys = (ref_ends.memory_key(store, ref) for store in (job.source, job.dest))
    if has_ended_in_dest(job, *keys):
        job.note(Note.DELETED_THERE, f"the ref {ref}")
        return
    sessions = {entry: _session_in_dest(job, entry) for entry in entries}
    live = [entry for entry in entries if not _is_deleted(sessions[entry])]
    if not set(live) & set(refs.current(entries)):
        return  # It must not fall back to an earlier session.
    there = job.in_dest(parts.REF, refs.hash_of(job.dest, ref)).sizes
    for entry in live:
        scope = sessions[entry].scope or entry.scope
        name = refs.entry_name(job.dest, ref, entry.generation, scope, entry.session_id)
        if name not in there:
            job.put(name, ref.encode())
        _remember(job, entry.name, name)


def drop_refs_of_deleted(job: Job) -> None:
    """Finish the deletions that were carried over: a session's refs go with it."""
    gone = [
        objects
        for part in job.inventory.parts(Side.DEST, parts.REF)
        for entry in refs.parse_entries(list(part.sizes))
        if parts.has_deletion(job.in_source(parts.SESSION, token(entry.session_id)))
        if _is_deleted(objects := SessionObjects(job.dest, entry.session_id, entry.scope))
    ]
    forget(job.dest, gone)


def copy_ends(job: Job, part: Part) -> None:
    """An end is newer than what the destination has of its ref, so that goes first, if it may."""
    if _is_copied(job, part):
        return
    ends = {name: ref_ends.read(job.source, name) for name in part.sizes}
    ref = next((end.ref for end in ends.values() if end.ref), "")
    key = ref_ends.memory_key(job.dest, ref) if ref else job.renames.memory(part.subject)
    names = {old: f"{ref_ends.ENDED}{key}/{_last(old)}" for old in ends}
    there = job.in_dest(parts.END, key).sizes
    lacking = [old for old, new in names.items() if new not in there]
    memory = job.in_dest(parts.MEMORY, key)
    named = job.in_dest(parts.REF, refs.hash_of(job.dest, ref) if ref else "")
    if lacking and (memory.sizes or named.sizes):
        about = f"the ref {ref}" if ref else f"memory/{key}"
        if not job.deletes:
            job.note(Note.STILL_THERE, about)
            return
        if _has_gone_on(job, part, list(ends.values()), memory, named):
            job.note(Note.WENT_ON, about)
            return
        job.remove(memory, [name.name for name in parts.cards_in(memory)])
        job.remove(memory, [name for name in memory.sizes if f"-{ROOT}-" in name])
        job.remove(memory, list(memory.sizes))
        job.remove(named, list(named.sizes))
        job.count(deleted=1)
    for old, new in names.items():
        if old in lacking:
            job.put(new, job.source.backend.get(old))
        _remember(job, old, new)


def has_ended_in_dest(job: Job, old_key: str, new_key: str) -> bool:
    """Whether the ref of this memory was deleted in the destination, and not by a copy."""
    own = set(map(_last, job.in_dest(parts.END, new_key).sizes))
    return bool(own and own - set(map(_last, job.in_source(parts.END, old_key).sizes)))


def _has_gone_on(job: Job, part: Part, ends: list[End], memory: Part, named: Part) -> bool:
    """Whether the destination's ref has notes or a session that the source has never had."""
    known = {file for end in ends for file in end.files}
    known |= _versions(job.source, job.in_source(parts.MEMORY, part.subject))
    sessions = (token(entry.session_id) for entry in refs.parse_entries(list(named.sizes)))
    return not _versions(job.dest, memory) <= known or any(
        not job.in_source(parts.SESSION, session).sizes for session in sessions
    )


def _versions(store: Store, memory: Part) -> set[bytes]:
    versions = settled_memory(parts.objects_in(store, memory)).versions()
    return {ref_ends.fingerprint(path, data) for path, data in versions if data}


def _session_in_dest(job: Job, entry: RefEntry) -> SessionObjects:
    known = job.ledger.recall(f"sessions/{token(entry.session_id)}/").get(entry.scope)
    return SessionObjects(job.dest, entry.session_id, known or job.renames.scope(entry.scope))


def _is_deleted(objects: SessionObjects) -> bool:
    return bool(objects.listing.deletions) and not objects.listing.segments


def _is_copied(job: Job, part: Part) -> bool:
    """Tell, with no request, that an earlier run has copied each of a part's objects."""
    names = [job.ledger.recall(old).get(old, "") if job.is_rekeyed else old for old in part.sizes]
    return all(name in job.in_dest(*parts.belongs_to(name)).sizes for name in names)


def _remember(job: Job, old: str, new: str) -> None:
    if job.is_rekeyed:
        job.ledger.note(old, {old: new})


def _last(name: str) -> str:
    return name.rpartition("/")[2]
