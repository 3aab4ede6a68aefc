"""Refs: names for sessions, such as a pull request's. Moving one writes a new generation."""

import re
from collections.abc import Collection

import msgspec

from sessync.backends.base import list_all
from sessync.errors import DamagedError, UsageError
from sessync.store.names import SCOPE, id_of, token
from sessync.store.store import Store

_MAX_REF_CHARS = 1000
_LAST_GENERATION = 10**8 - 1
_NAME = re.compile(rf"refs/(\w+)/(\d{{8}})-({SCOPE})-([^/]+)")


class RefEntry(msgspec.Struct, frozen=True):
    name: str
    """Of the object."""
    generation: int
    scope: str
    session_id: str


def clean_ref(ref: str) -> str:
    """Check a ref's name, and strip it: one from a variable may end in a space or line break."""
    ref = ref.strip()
    if not 0 < len(ref) <= _MAX_REF_CHARS or re.search(r"[\x00-\x1f\ud800-\udfff]", ref):
        raise UsageError(
            f"A ref's name must be one line of UTF-8 text, of 1 to {_MAX_REF_CHARS} characters. "
            "Check the variable that it comes from."
        )
    return ref


def read_ref(store: Store, ref: str) -> list[RefEntry]:
    """The newest generation. If runs raced it has several entries, and the first counts."""
    entries = current(parse_entries(store.backend.list(_prefix(store, ref), limit=50).names))
    for entry in entries[:1]:
        store.backend.get(entry.name)  # In an encrypted store, this proves that a host wrote it.
    return entries


def entries_of(store: Store, ref: str) -> list[RefEntry]:
    """Of every generation, newest first."""
    return parse_entries(list_all(store.backend, _prefix(store, ref)))


def current(entries: list[RefEntry]) -> list[RefEntry]:
    """Those of one ref's newest generation."""
    return [entry for entry in entries if entry.generation == entries[0].generation]


def name_of(store: Store, entry: RefEntry) -> str:
    ref = store.backend.get(entry.name).decode(errors="replace")
    if not entry.name.startswith(_prefix(store, ref)):
        raise DamagedError(f"The object {entry.name} doesn't hold its ref's name. Remove it.")
    return ref


def put_entry(store: Store, ref: str, generation: int, scope: str, session_id: str) -> None:
    store.put(entry_name(store, ref, generation, scope, session_id), ref.encode(errors="replace"))


def entry_name(store: Store, ref: str, generation: int, scope: str, session_id: str) -> str:
    return f"{_prefix(store, ref)}{_LAST_GENERATION - generation:08}-{scope}-{token(session_id)}"


def move_ref(
    store: Store, ref: str, session_id: str, scope: str, seen: list[RefEntry]
) -> list[RefEntry]:
    """Point a ref at a session, given what ``read_ref`` said when the run began.

    Returns the entries of other runs that moved it meanwhile. Their sessions are kept.
    """
    if [entry.session_id for entry in seen] != [session_id]:
        put_entry(store, ref, seen[0].generation + 1 if seen else 1, scope, session_id)
    return [entry for entry in read_ref(store, ref) if entry.session_id != session_id]


def all_refs(store: Store) -> list[list[RefEntry]]:
    """Each ref's entries, newest first."""
    refs: dict[str, list[RefEntry]] = {}
    for entry in parse_entries(list_all(store.backend, "refs/")):
        refs.setdefault(entry.name.rpartition("/")[0], []).append(entry)
    return list(refs.values())


def named_sessions(store: Store, refs: Collection[str]) -> set[tuple[str, str]]:
    """Each of these refs, paired with the token of each session that it names now."""
    prefixes = {_prefix(store, ref): ref for ref in refs}
    page = store.backend.list("refs/")
    names = page.names
    if page.more:
        listings = store.map(lambda prefix: store.backend.list(prefix, limit=50), prefixes)
        names = [name for listing in listings for name in listing.names]
    newest: dict[str, int] = {}
    return {
        (ref, token(entry.session_id))
        for entry in parse_entries(names)
        if (ref := prefixes.get(entry.name.rpartition("/")[0] + "/"))
        if newest.setdefault(ref, entry.generation) == entry.generation
    }


def hash_of(store: Store, ref: str) -> str:
    return store.digest("ref", ref)


def _prefix(store: Store, ref: str) -> str:
    return f"refs/{hash_of(store, ref)}/"


def parse_entries(names: list[str]) -> list[RefEntry]:
    matches = filter(None, map(_NAME.fullmatch, names))
    return [RefEntry(m[0], _LAST_GENERATION - int(m[2]), m[3], id_of(m[4])) for m in matches]
