"""The threads, connections and S3 client that all of a process's adapters for one store share."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from sessync.backends.connect import connect
from sessync.settings import Settings
from sessync.store.store import Cache, Store

P = ParamSpec("P")
T = TypeVar("T")

_REQUESTS_AT_ONCE = 32
_STORES_KEPT = 16
_SUMMARY_BYTES = 8 << 20


class _Pool(ThreadPoolExecutor):
    """Works in the caller's thread once it is shut down, as every pool is when Python exits."""

    def __init__(self) -> None:
        super().__init__(_REQUESTS_AT_ONCE, "sessync-io")

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError:
            outcome: Future[T] = Future()
        try:
            outcome.set_result(fn(*args, **kwargs))
        except Exception as error:
            outcome.set_exception(error)
        return outcome


class Connection:
    """Safe to share between threads. Making one does no I/O."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.summaries: Cache[bytes] = Cache(_SUMMARY_BYTES)
        """The SDK's summaries, by the name of the card that they are true for."""
        self._guard, self._pool = threading.Lock(), _Pool()
        self._backend = functools.cache(lambda: connect(settings))
        self._users = weakref.WeakSet[object]()

    def open(self, user: object) -> Store:
        """Costs one request."""
        with self._guard:
            self._users.add(user)
            backend, pool = self._backend(), self._pool
        return Store(self.settings, backend, pool)

    def release(self, user: object) -> None:
        """The last user ends the threads and connections. The client stays: it is slow to make."""
        with self._guard:
            was_user = user in self._users
            self._users.discard(user)
            if self._users or not was_user:
                return
            pool, self._pool = self._pool, _Pool()
            self._backend().close()
        pool.shutdown()


def shared_connection(settings: Settings) -> Connection:
    credentials = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _connection(settings, credentials, os.getpid())


@functools.lru_cache(_STORES_KEPT)
def _connection(settings: Settings, _credentials: object, _process: int) -> Connection:
    """A forked child has none of its parent's threads, and must not use its sockets."""
    return Connection(settings)
