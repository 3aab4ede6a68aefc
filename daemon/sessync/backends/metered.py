"""Request and byte counts around any backend."""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from sessync.backends.base import PAGE_SIZE, Backend, Page, Wrapper
from sessync.errors import SessyncError


class Traffic(msgspec.Struct, frozen=True):
    requests: Mapping[str, int]
    errors: int
    bytes_sent: int
    bytes_received: int


class MeteredBackend(Wrapper):
    """Counts calls, failed ones too, and the bodies that arrived. A missing object is no error."""

    def __init__(self, inner: Backend) -> None:
        super().__init__(inner)
        self._lock = threading.Lock()
        self.requests = Counter(put=0, get=0, list=0, delete=0)
        self.errors = 0
        self.bytes_sent = 0
        self.bytes_received = 0
        self.round_trip_seconds = math.inf
        """The time of the quickest listing."""

    def traffic(self) -> Traffic:
        with self._lock:
            return Traffic(dict(self.requests), self.errors, self.bytes_sent, self.bytes_received)

    def put(self, name: str, data: bytes) -> None:
        with self._counted("put"):
            self._inner.put(name, data)
        with self._lock:
            self.bytes_sent += len(data)

    def get(self, name: str) -> bytes:
        with self._counted("get"):
            data = self._inner.get(name)
        with self._lock:
            self.bytes_received += len(data)
        return data

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        with self._counted("list"):
            began = time.monotonic()
            page = self._inner.list(prefix, after=after, limit=limit, shallow=shallow)
        self.round_trip_seconds = min(self.round_trip_seconds, time.monotonic() - began)
        return page

    def delete(self, names: Sequence[str]) -> None:
        if names:
            with self._counted("delete"):
                self._inner.delete(names)

    @contextlib.contextmanager
    def _counted(self, verb: str) -> Iterator[None]:
        with self._lock:
            self.requests[verb] += 1
        try:
            yield
        except SessyncError:
            with self._lock:
                self.errors += 1
            raise
