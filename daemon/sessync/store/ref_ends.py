"""The record that a ref was deleted, which keeps hosts from uploading its memory again.

It is no marker among the memory's own objects. Version 0.1 always writes memory to epoch 0, so
closing that epoch would hide the notes that it writes later.
"""

import hashlib
import re
import secrets

import msgspec

from sessync.backends.base import list_all
from sessync.errors import DamagedError
from sessync.store import catalog
from sessync.store.store import Store

ENDED = "ended/"
NAME = re.compile(rf"{ENDED}(r[0-9a-f]{{32}})/(\d{{13}}-[0-9a-f]{{8}})")


class End(msgspec.Struct, frozen=True, omit_defaults=True):
    ref: str = ""
    """Empty if only the memory was left, and nothing knew its name."""
    commits: frozenset[str] = frozenset()
    files: frozenset[bytes] = frozenset()
    """The ``fingerprint`` of every version of every file that the memory held."""


def memory_key(store: Store, ref: str) -> str:
    return "r" + store.digest("memory of a ref", ref)


def fingerprint(path: str, data: bytes) -> bytes:
    return hashlib.sha256(path.encode(errors="replace") + b"\0" + data).digest()[:8]


def record(store: Store, key: str, end: End) -> None:
    name = f"{ENDED}{key}/{catalog.now_ms(store):013}-{secrets.token_hex(4)}"
    store.put(name, msgspec.msgpack.encode(end))


def names_of(store: Store, key: str) -> list[str]:
    """One for each time that the memory was deleted, oldest first."""
    return list(filter(NAME.fullmatch, list_all(store.backend, f"{ENDED}{key}/")))


def read(store: Store, name: str) -> End:
    try:
        return msgspec.msgpack.decode(store.backend.get(name), type=End)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"The object {name} can't be decoded. Remove it.") from error
