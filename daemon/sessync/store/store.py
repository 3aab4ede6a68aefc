"""An opened store: its marker, its key, and the helpers that every part of the format shares."""

import functools
import hmac
import json
import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Generic, TypeVar

import msgspec

from sessync import log
from sessync.backends.base import Backend, list_all
from sessync.backends.connect import location
from sessync.backends.keys import Key, Keyring, given_key
from sessync.backends.strays import WithoutStrays
from sessync.errors import AccessDeniedError, DamagedError, UsageError, WrongKeyError
from sessync.settings import Settings
from sessync.store.commit import FORMAT, Commit, Header

T = TypeVar("T")
R = TypeVar("R")

_PLAIN = "plain"
_MARKER = re.compile(r"meta/(\d+)-([0-9a-f]+)-(\w+)")
_REQUESTS_AT_ONCE = 32


class StoreMarker(msgspec.Struct, frozen=True):
    store_id: str
    key_id: str | None


class Cache(Generic[T]):
    """Keeps the most recently stored values up to a total weight."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._items: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, name: str) -> T | None:
        item = self._items.get(name)
        return item[0] if item else None

    def put(self, name: str, value: T, weight: int) -> None:
        with self._lock:
            self.drop(name)
            self._items[name] = value, weight
            self._room -= weight
            while self._room < 0:
                self._room += self._items.popitem(last=False)[1][1]

    def drop(self, name: str) -> None:
        with self._lock:
            self._room += self._items.pop(name, (None, 0))[1]


class Store:
    """Opening costs one request and writes nothing. An empty store is set up by its first write."""

    def __init__(self, settings: Settings, backend: Backend, pool: Executor | None = None) -> None:
        self._settings, self._raw = settings, backend
        self._setting_up = threading.Lock()
        self._may_delete = True
        self._is_checked = False
        self.pool = pool or _new_pool()
        self.most_in_turn = 1
        """``map`` makes up to this many requests one after another, in its caller's thread."""
        self.headers: Cache[list[tuple[str, Header]]] = Cache(8000)
        self.recently_written: Cache[list[Commit]] = Cache(24 << 20)
        self.markers = read_markers(backend)
        self.key = given_key(settings) or saved_key(settings, self.markers)
        self._check_key()
        if self.key:
            from sessync.backends.encrypted import EncryptedBackend

            backend = EncryptedBackend(backend, self.key)
        self.backend = WithoutStrays(backend)

    @property
    def id(self) -> str | None:
        return self.markers[0].store_id if self.markers else None

    def digest(self, purpose: str, data: bytes | str, length: int = 32) -> str:
        """A hash for an object's name, in hex. In an encrypted store it is keyed."""
        mac = self._name_mac.copy()
        mac.update(purpose.encode() + b"\0")
        mac.update(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
        return mac.hexdigest()[:length]

    def scope(self, project_key: str, *, from_sdk: bool = False) -> str:
        return ("t" if from_sdk else "f") + self.digest("scope", project_key, 12)

    def put(self, name: str, data: bytes) -> None:
        self.set_up()
        self.backend.put(name, data)

    def delete_if_allowed(self, names: Sequence[str]) -> bool:
        """Remove objects that are no longer needed, if this host is allowed to."""
        if names and self._may_delete:
            try:
                self.backend.delete(names)
            except AccessDeniedError:
                self._may_delete = False
                log.info("these credentials may not delete, so replaced objects stay in the store")
        return self._may_delete

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Run single requests side by side. ``function`` must not call this method itself."""
        items = list(items)
        return list((self.pool.map if len(items) > self.most_in_turn else map)(function, items))

    def let_go(self) -> None:
        """End the pool's threads, once their requests have. The next use starts others."""
        self.pool.shutdown()
        self.pool = _new_pool()

    def set_up(self) -> None:
        """Write the marker if there is none. Fails if a racing first use chose another key."""
        with self._setting_up:
            if self._is_checked:
                return
            if not self.markers:
                self.markers = read_markers(self._raw)
            if not self.markers:
                store_id, key_id = secrets.token_hex(8), self.key.id if self.key else _PLAIN
                body = json.dumps({"application": "sessync", "format": FORMAT, "key": key_id})
                self._raw.put(f"meta/{FORMAT}-{store_id}-{key_id}", body.encode())
                self.markers = read_markers(self._raw)
                if not self.key and self._settings.store.startswith("s3://"):
                    log.warning(
                        "created a store without encryption, which the bucket's operator can "
                        "read; `sessync init` on a new prefix makes an encrypted one"
                    )
            self._check_key()

    def refresh(self) -> None:
        """Notice a store that was emptied or made anew since it was opened."""
        with self._setting_up:
            self.markers = read_markers(self._raw)
            self._check_key()

    @functools.cached_property
    def _name_mac(self) -> hmac.HMAC:
        return hmac.new(self.key.derive("names") if self.key else b"", digestmod="sha256")

    def _check_key(self) -> None:
        wanted = {marker.key_id for marker in self.markers}
        have = self.key.id if self.key else None
        self._is_checked = wanted == {have}
        if wanted <= {have}:
            return
        if len(wanted) > 1:
            raise WrongKeyError(
                "Two hosts set this store up at once with different keys. Remove the unwanted "
                "object under meta/, or use a new prefix."
            )
        if have is None:
            raise WrongKeyError(
                f"{self._settings.store} is encrypted, and this host has no key for it. Run "
                "`sessync key show` on a host that has it and `sessync key import` here, or set "
                "SESSYNC_KEY."
            )
        if wanted == {None}:
            raise WrongKeyError(
                "This host has a key for this store, but the store says that it is not encrypted. "
                "Use a new prefix, or remove the key if the store is meant to be readable."
            )
        raise WrongKeyError(
            f"{self._settings.store} needs the key with id {wanted.pop()}, not {have}. "
            "Run `sessync key show` on a host that has it, and "
            + (
                "give that key in place of this one, as with --key-file."
                if given_key(self._settings)
                else "`sessync key import` here."
            )
        )


def _new_pool() -> Executor:
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE, "sessync-io")


def read_markers(backend: Backend) -> list[StoreMarker]:
    markers, is_renamed = [], False
    for name in list_all(backend, "meta/"):
        version = re.match(r"meta/(\d+)-", name)
        if version and int(version[1]) > FORMAT:
            raise UsageError(
                f"This store has format {version[1]}, and this sessync reads format {FORMAT}. "
                "Upgrade sessync."
            )
        if match := _MARKER.fullmatch(name):
            markers.append(StoreMarker(match[2], None if match[3] == _PLAIN else match[3]))
        elif version:
            is_renamed = True  # Or it is a file syncer's copy, beside the marker itself.
    if is_renamed and not markers:
        raise DamagedError("The store's marker under meta/ has been renamed. Put it back.")
    return markers


def saved_key(settings: Settings, markers: list[StoreMarker]) -> Key | None:
    """The key that this host has saved for the store with these markers, or at its address."""
    ids = [marker.store_id for marker in markers]
    return Keyring(settings.keys_dir).find(ids, location(settings))
