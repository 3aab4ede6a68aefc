"""Prove that a store does all that sessync asks of one."""

import secrets

from sessync.backends.base import UNORDERED, Backend, MissingObjectError, list_all, pages
from sessync.errors import AccessDeniedError, StoreUnavailableError

CANT_DELETE = (
    "These credentials may not delete. Mirroring works, but replaced objects pile up, and "
    "`delete` and `prune` fail. Allow s3:DeleteObject to change that."
)
_NOT_AT_ONCE = (
    "The store took a write, but doesn't show it at once, and sessync relies on that. "
    "Point --endpoint at the store itself, not at a cache in front of it."
)
_NO_PREFIXES = (
    "The store doesn't list by prefix and delimiter as S3 does, and sessync relies on that. "
    "Use a bucket at another provider."
)
_KEPT = "probe-kept"
"""Where deleting isn't allowed, each probe writes over the last one's objects."""
_NAMES = ("b/5", "a/2", "c/%41", "b/3", "a/1", "b/6", "c/7", "b/4")
"""Written in this order, so that a store that lists by age is found out."""


def probe(backend: Backend) -> bool:
    """Put, get, list and delete a few small objects. Return whether deleting is allowed."""
    unique = f"probe-{secrets.token_hex(8)}"
    may_delete = _try_one_object(backend, unique)
    folder = f"{unique}-listed/" if may_delete else f"{_KEPT}/"
    names = [folder + name for name in _NAMES]
    try:
        for name in names:
            backend.put(name, b"")
        _try_listings(backend, folder, sorted(names))
    finally:
        if may_delete:
            backend.delete(names)
    return may_delete


def _try_one_object(backend: Backend, name: str) -> bool:
    data = secrets.token_bytes(32)
    backend.put(name, data)
    try:
        is_sound = backend.get(name) == data and list_all(backend, name) == [name]
    except MissingObjectError:
        is_sound = False
    finally:
        may_delete = _try_delete(backend, name)
    if not is_sound or (may_delete and list_all(backend, name)):
        raise StoreUnavailableError(_NOT_AT_ONCE)
    return may_delete


def _try_listings(backend: Backend, folder: str, names: list[str]) -> None:
    if any(_in_pages(backend, folder, size) != names for size in (3, len(names) - 1)):
        raise StoreUnavailableError(UNORDERED)
    folders = sorted({name[: name.rindex("/") + 1] for name in names})
    if _in_pages(backend, folder, 2, shallow=True) != folders:
        raise StoreUnavailableError(_NO_PREFIXES)
    if list_all(backend, f"{folder}c/%") != [f"{folder}c/%41"]:
        raise StoreUnavailableError(_NO_PREFIXES)


def _in_pages(backend: Backend, prefix: str, size: int, *, shallow: bool = False) -> list[str]:
    listed = pages(backend, prefix, first=size, later=size, shallow=shallow)
    return [name for page in listed for name in page.names]


def _try_delete(backend: Backend, name: str) -> bool:
    try:
        backend.delete([name])
    except AccessDeniedError:
        return False
    return True
