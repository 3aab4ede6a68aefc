"""How a host comes by a store's key: it makes one for a new store, or is given the store's."""

from dataclasses import replace
from pathlib import Path

from sessync.backends.base import Backend
from sessync.backends.connect import location
from sessync.backends.keys import Key, Keyring, given_key
from sessync.errors import StoreUnavailableError, UsageError, WrongKeyError
from sessync.settings import Settings
from sessync.store.store import Store, StoreMarker, read_markers, saved_key


def held_key(settings: Settings, markers: list[StoreMarker]) -> Key | None:
    """The key that this host would use, whether or not it fits."""
    return given_key(settings) or saved_key(settings, markers)


def key_to_show(settings: Settings, backend: Backend) -> Key:
    """Works with the store unreachable too, if the key was saved under this address."""
    try:
        key = Store(settings, backend).key
    except StoreUnavailableError:
        if not (key := held_key(settings, [])):
            raise
    if key is None:
        raise WrongKeyError(
            f"{settings.store} has no key, since it is not encrypted. Check --store, or make an "
            "encrypted store with `sessync init` on a new prefix."
        )
    return key


def import_key(settings: Settings, backend: Backend, key: Key) -> tuple[Path, bool]:
    """Save a key unless the store contradicts it. Return its file, and if the store confirms it."""
    markers = read_markers(backend)
    if settings.store_is_default and not any(marker.key_id for marker in markers):
        raise UsageError("No store is set. Run `sessync init --store URL` first, or pass --store.")
    if markers and not any(marker.key_id for marker in markers):
        raise WrongKeyError(
            f"{settings.store} is not encrypted, so it takes no key. Check --store."
        )
    store = Store(replace(settings, key=key.text), backend)
    return _save(settings, key, store.id), store.id is not None


def set_up_encrypted(settings: Settings, backend: Backend, key: Key) -> Path:
    """Save the key before the store depends on it, so that no crash can lose it."""
    store = Store(replace(settings, key=key.text), backend)
    by_address = _save(settings, key, store.id)
    try:
        store.set_up()
    except WrongKeyError:
        if all(marker.key_id != key.id for marker in store.markers):
            by_address.unlink()  # Another host came first, and this key has encrypted nothing.
        raise
    by_id = _save(settings, key, store.id)
    if by_id != by_address:
        by_address.unlink(missing_ok=True)
    return by_id


def _save(settings: Settings, key: Key, store_id: str | None) -> Path:
    return Keyring(settings.keys_dir).save(key, store_id or "", location(settings))
