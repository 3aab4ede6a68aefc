"""Which snapshots of code each checkout has held, and which checkouts each session was in.

Nothing here reads a snapshot's description, which is ``sessync.code``'s business.
"""

import re
from collections.abc import Iterable
from typing import Annotated

import msgspec

from sessync.backends.base import MissingObjectError, list_all
from sessync.errors import DamagedError
from sessync.remap.origin import Origin
from sessync.store.names import is_from_files, token
from sessync.store.objects import SessionObjects
from sessync.store.store import Store

CODE = "code/"
LINKS = "code/sessions/"
ENTRIES = "code/checkouts/"
ID = "[0-9a-f]{16}"
_END_OF_TIME = 10**13 - 1
_LINK = re.compile(rf"{LINKS}([^/]+)/({ID})")
_ENTRY = re.compile(rf"{ENTRIES}({ID})/(\d{{13}})-({ID})-({ID})")


class Link(msgspec.Struct, frozen=True):
    """Says that a session has worked in a checkout, and so keeps that checkout's snapshots."""

    token: str
    checkout: str

    @property
    def name(self) -> str:
        return f"{LINKS}{self.token}/{self.checkout}"


class EntryName(msgspec.Struct, frozen=True, order=True):
    time: int
    """By the store's clock, and later than the checkout's entry before."""
    checkout: str
    family: str
    """The first snapshot of the chain, under which all its packs are."""
    snapshot: str

    @property
    def name(self) -> str:
        inverted = _END_OF_TIME - self.time
        return f"{ENTRIES}{self.checkout}/{inverted:013}-{self.family}-{self.snapshot}"


class Entry(msgspec.Struct, frozen=True):
    """Says that a checkout held a snapshot, which it took or had applied."""

    origin: Origin
    """Of the checkout's top."""
    chain: tuple[Annotated[str, msgspec.Meta(pattern=rf"\A{ID}\Z")], ...]
    """The snapshots whose packs are needed, with its own last."""
    description: bytes


def holds_any(store: Store) -> bool:
    return bool(store.backend.list(LINKS, limit=1).names)


def keeps_code(objects: SessionObjects) -> bool:
    """Whether a session is stored, so that its links count. A tenant's has no checkout."""
    return any(is_from_files(segment.lineage.scope) for segment in objects.listing.segments)


def put_link(store: Store, session_id: str, checkout: str) -> None:
    store.put(Link(token(session_id), checkout).name, b"")


def links(store: Store, session_id: str | None = None) -> list[Link]:
    """One session's links, or all."""
    prefix = LINKS if session_id is None else f"{LINKS}{token(session_id)}/"
    return parse_links(list_all(store.backend, prefix))


def parse_links(names: Iterable[str]) -> list[Link]:
    return [Link(*match.groups()) for match in map(_LINK.fullmatch, names) if match]


def put_entry(store: Store, checkout: str, entry: Entry, *, after: int) -> EntryName:
    """File an entry as the checkout's newest. Its packs must be stored already."""
    time = min(max(int(store.backend.now() * 1000), after + 1), _END_OF_TIME)
    name = EntryName(time, checkout, entry.chain[0], entry.chain[-1])
    store.put(name.name, msgspec.msgpack.encode(entry))
    return name


def entries(store: Store, checkout: str | None = None) -> list[EntryName]:
    """One checkout's entries, or those of all. Each checkout's come newest first."""
    return parse_entries(list_all(store.backend, f"{ENTRIES}{checkout}/" if checkout else ENTRIES))


def newest_entries(store: Store, checkout: str, limit: int) -> list[EntryName]:
    return parse_entries(store.backend.list(f"{ENTRIES}{checkout}/", limit=limit).names)


def parse_entries(names: Iterable[str]) -> list[EntryName]:
    found = filter(None, map(_ENTRY.fullmatch, names))
    return [EntryName(_END_OF_TIME - int(m[2]), m[1], m[3], m[4]) for m in found]


def read_entry(store: Store, name: EntryName) -> Entry | None:
    """``None`` if it has just been removed. Raises ``DamagedError`` for a bad one."""
    try:
        entry = msgspec.msgpack.decode(store.backend.get(name.name), type=Entry)
    except MissingObjectError:
        return None
    except (ValueError, RecursionError):
        entry = None
    if not entry or entry.chain[:1] + entry.chain[-1:] != (name.family, name.snapshot):
        raise DamagedError(f"The object {name.name} is damaged. Run `sessync check --repair`.")
    return entry
