"""Open the two stores of a copy, each with its own key."""

from dataclasses import replace

import msgspec

from sessync.backends.base import Backend
from sessync.backends.connect import location
from sessync.backends.keys import Key, given_key
from sessync.errors import StoreUnavailableError, UsageError, WrongKeyError
from sessync.settings import Settings
from sessync.store.store import Store, StoreMarker, read_markers, saved_key
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host

_COPIED_TO = Fact("copied-to", bool)


class Stores(msgspec.Struct, frozen=True):
    """Both stores' settings, each with its key or none."""

    source: Settings
    dest: Settings
    key_to_save: Key | None
    """The destination's, if a later run could not find it otherwise."""
    is_dest_new: bool


def settle_keys(
    source: Settings, source_backend: Backend, dest: Settings, dest_backend: Backend
) -> Stores:
    """Find each store's key, and write nothing. ``dest`` has a key only if one was asked for.

    A destination that exists keeps its key, and a new one takes the source's.
    """
    _require_apart(source, dest)
    given, asked = given_key(source), given_key(dest)
    source_markers, dest_markers = read_markers(source_backend), read_markers(dest_backend)
    if not source_markers:
        raise UsageError(
            f"There is no store at {source.store}, so there is nothing to copy. "
            "Name the one to copy from with --store."
        )
    # After `init`, the key that the config or a variable gives may be the new store's.
    is_for_dest = _fits(given, dest_markers) and not _fits(given, source_markers)
    source_key = (None if is_for_dest else given) or saved_key(source, source_markers)
    source = _with_key(source, source_key)
    Store(source, source_backend)

    saved = saved_key(dest, dest_markers)
    if dest_markers:
        held = (key for key in (saved, given, source_key) if _fits(key, dest_markers))
        key = asked or next(held, saved)
        _require_fit(dest, key, dest_markers, was_asked=asked is not None)
    else:
        key = asked or source_key or saved
    # A key that was saved for an emptied destination must not be the one that hosts find there.
    is_found_again = key == saved if saved else key == given
    return Stores(source, _with_key(dest, key), None if is_found_again else key, not dest_markers)


def require_not_vanished(host: Host, stores: Stores) -> None:
    """A backup's disk that isn't mounted looks like a new destination."""
    if stores.is_dest_new and host.db.get_fact(_COPIED_TO.of(location(stores.dest))):
        raise StoreUnavailableError(
            f"The copy that this host made at {stores.dest.store} is not there. Mount its disk, "
            "and try again. If it is gone for good, --anew starts another."
        )


def remember_dest(host: Host, stores: Stores) -> None:
    host.db.set_fact(_COPIED_TO.of(location(stores.dest)), True)


def _require_apart(source: Settings, dest: Settings) -> None:
    one, other = (
        f"{s.store if s.store.startswith('s3://') else location(s)}/" for s in (source, dest)
    )
    if one.startswith("s3://") and source.endpoint != dest.endpoint:
        return
    if one.startswith(other) or other.startswith(one):
        relation = (
            "is the store that is being copied" if one == other else f"overlaps {source.store}"
        )
        raise UsageError(
            f"{dest.store} {relation}. Name a directory or a prefix apart from it, or another "
            "source with --store."
        )


def _require_fit(
    dest: Settings, key: Key | None, markers: list[StoreMarker], *, was_asked: bool
) -> None:
    needed = markers[0].key_id
    if (key.id if key else None) == needed:
        return
    if needed is None:
        problem = "is a store without encryption" + (
            "" if was_asked else ", though this host has saved a key for it"
        )
        raise WrongKeyError(f"{dest.store} {problem}. Copy to a new directory or prefix.")
    raise WrongKeyError(
        f"{dest.store} is a store that needs the key with id {needed}, and it keeps that key. "
        "Give that one with --to-key-file, or copy to a new directory or prefix."
    )


def _fits(key: Key | None, markers: list[StoreMarker]) -> bool:
    return key is not None and any(marker.key_id == key.id for marker in markers)


def _with_key(settings: Settings, key: Key | None) -> Settings:
    return replace(settings, key=key.text if key else None, key_file=None)
