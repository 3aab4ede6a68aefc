"""List refs, and end one: remove it with its memory and its sessions."""

from collections.abc import Collection, Iterable

import msgspec

from sessync.backends.base import MissingObjectError
from sessync.errors import NoSuchSessionError
from sessync.ops.delete import delete
from sessync.store import catalog, ref_ends
from sessync.store.catalog import Card
from sessync.store.commit import ROOT
from sessync.store.names import Segment, is_from_files
from sessync.store.objects import MEMORY_SCOPE, SessionObjects, all_objects
from sessync.store.refs import RefEntry, all_refs, clean_ref, current, entries_of, name_of
from sessync.store.store import Store
from sessync.sync.local.host import Host
from sessync.sync.memory.tree import MemoryTree, settled_memory


class RefInfo(msgspec.Struct, frozen=True):
    """A ref, as ``refs --json`` describes it."""

    name: str
    session_id: str | None
    """``None`` if its session was deleted, and its memory is what is left."""
    earlier: tuple[str, ...]
    """The other sessions that it has named, newest first."""
    has_memory: bool


class Ending(msgspec.Struct, frozen=True):
    """What ending a ref removes."""

    ref: str
    entries: list[RefEntry]
    sessions: list[SessionObjects]
    shared: list[str]
    """The ids of those that it has named and that stay, since another ref names them."""
    memory: SessionObjects


class LeftMemory(msgspec.Struct, frozen=True):
    """A memory whose ref is gone."""

    key: str
    ref: str
    """Empty if nothing knows its name."""


def list_refs(store: Store) -> list[RefInfo]:
    """By name. A memory that has outlived its ref is listed too, where its name is known."""
    memories = {objects.id: objects for objects in _memories_of_refs(store)}
    found = []
    for name, entries in live_refs(store).items():
        first, *earlier = dict.fromkeys(entry.session_id for entry in entries)
        memory = memories.pop(ref_ends.memory_key(store, name), None)
        found.append(RefInfo(name, first, tuple(earlier), memory is not None))
    left = (_ref_in(settled_memory(objects)) for objects in memories.values())
    found += [RefInfo(name, None, (), True) for name in left if name]
    return sorted(found, key=lambda info: info.name)


def live_refs(store: Store) -> dict[str, list[RefEntry]]:
    """Each ref's entries, newest first, by its name. It costs a request for each."""

    def named(entries: list[RefEntry]) -> str:
        try:
            return name_of(store, entries[0])
        except MissingObjectError:  # It has just been deleted.
            return ""

    refs = all_refs(store)
    return {name: own for name, own in zip(store.map(named, refs), refs, strict=True) if name}


def plan_ending(store: Store, ref: str) -> Ending:
    """Writes nothing. Fails if nothing is left of the ref."""
    ref = clean_ref(ref)
    entries, key = entries_of(store, ref), ref_ends.memory_key(store, ref)
    memory = SessionObjects(store, key, MEMORY_SCOPE)
    if not entries and not memory.all_items:
        gone = "was deleted already" if ref_ends.names_of(store, key) else "is not in the store"
        raise NoSuchSessionError(f"This ref {gone}. `sessync refs` lists them.")
    others = (entry for own in all_refs(store) for entry in current(own) if entry not in entries)
    taken, own = set(map(_session_of, others)), {_session_of(entry): entry for entry in entries}
    doomed = [
        SessionObjects(store, e.session_id, e.scope) for s, e in own.items() if s not in taken
    ]
    shared = [entry.session_id for session, entry in own.items() if session in taken]
    return Ending(ref, entries, doomed, shared, memory)


def end_ref(host: Host, ending: Ending) -> None:
    """Can be repeated if it is cut short: the ref goes last, with the session that it names."""
    end_memories(host.store, [LeftMemory(ending.memory.id, ending.ref)])
    named = {entry.session_id for entry in current(ending.entries)}
    delete(host, *(objects for objects in ending.sessions if objects.id not in named))
    delete(host, *(objects for objects in ending.sessions if objects.id in named))
    host.store.backend.delete([entry.name for entry in ending.entries])


def left_memories(
    store: Store, since: float, going: Iterable[Card], *, only_theirs: bool = False
) -> list[LeftMemory]:
    """The memories, unchanged ``since``, that have no ref once these sessions have gone.

    ``only_theirs`` leaves out those whose refs went earlier.
    """
    doomed, names, kept = {_session_of(card) for card in going}, {}, set()
    for name, entries in live_refs(store).items():
        names[key := ref_ends.memory_key(store, name)] = name
        kept |= {key} if set(map(_session_of, current(entries))) - doomed else set()
    found = []
    for objects in _memories_of_refs(store):
        if objects.id not in kept and (objects.id in names or not only_theirs):
            tree = settled_memory(objects.copy())
            times = (commit.header.time for commit in tree.commits.values())
            if max(times, default=0) < since * 1000 and not tree.unreadable:
                found.append(LeftMemory(objects.id, names.get(objects.id) or _ref_in(tree)))
    return found


def prune_memories(store: Store, chosen: list[LeftMemory], since: float) -> list[LeftMemory]:
    """End those that still have no ref and no news, and return them."""
    still = {memory.key for memory in left_memories(store, since, ())} if chosen else set()
    end_memories(store, doomed := [memory for memory in chosen if memory.key in still])
    return doomed


def end_memories(store: Store, memories: Collection[LeftMemory]) -> None:
    """Record each end, and then remove the memory."""
    for memory in memories:
        tree = settled_memory(SessionObjects(store, memory.key, MEMORY_SCOPE))
        versions = [(path, data) for path, data in tree.versions() if data]
        versions += tree.merged(tree.tips).items()
        files = frozenset(ref_ends.fingerprint(*file) for file in versions)
        end = ref_ends.End(memory.ref, frozenset(tree.commits), files)
        ref_ends.record(store, memory.key, end)
    remove_memories(store, {memory.key for memory in memories})


def remove_memories(store: Store, keys: Collection[str]) -> None:
    """Their cards go first, or a follower would wait for commits that never come."""
    feed = catalog.scan(store, catalog.FEED, 1000) if keys else ()
    store.backend.delete([name.name for name in feed if name.is_memory and name.token in keys])
    for key in keys:
        objects = SessionObjects(store, key, MEMORY_SCOPE)
        while items := objects.all_items:
            roots = [item for item in items if isinstance(item, Segment) and item.parent == ROOT]
            store.backend.delete([objects.prefix + item.name for item in roots or items])
            objects.refresh()


def _memories_of_refs(store: Store) -> list[SessionObjects]:
    return [objects for objects in all_objects(store, "memory") if objects.id.startswith("r")]


def _ref_in(tree: MemoryTree) -> str:
    """Version 0.1 doesn't write the name in a memory's commits."""
    return next((commit.header.ref for commit in tree.commits.values() if commit.header.ref), "")


def _session_of(named: RefEntry | Card) -> tuple[str, str]:
    session_id = named.id if isinstance(named, Card) else named.session_id
    return session_id, "" if is_from_files(named.scope) else named.scope
