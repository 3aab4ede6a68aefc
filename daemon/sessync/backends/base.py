"""What the store needs from storage: put, get, list and delete, over opaque bytes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

MAX_OBJECT_BYTES = 32 << 20
PAGE_SIZE = 1000
UNORDERED = (
    "The store doesn't list objects in order of name, page after page, so sessync would miss "
    "sessions. Use a general purpose bucket, or another provider."
)


class MissingObjectError(Exception):
    """No object has this name."""


@dataclass(frozen=True, slots=True)
class Page:
    names: list[str]
    more: bool
    size_of: Callable[[str], int] = field(default=lambda _name: 0, compare=False, repr=False)
    """The stored bytes of one of the names, with no further request."""


class Backend(Protocol):
    """Safe to share between threads.

    Names are ASCII, separated by ``/``, and relative to the store's root. Any failure other than a
    missing object is a ``StoreUnavailableError``.
    """

    def put(self, name: str, data: bytes) -> None:
        """Store the object whole or not at all, and return once it is durable."""

    def get(self, name: str) -> bytes:
        """Raise ``MissingObjectError`` if absent, ``DamagedError`` past ``MAX_OBJECT_BYTES``."""

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        """Return, in one request, the first names that start with ``prefix`` and follow ``after``.

        Names are whole and sorted. ``prefix`` may end inside a component. With ``shallow``, all
        names that have a ``/`` past the prefix collapse to their folder, which ends in ``/``.
        """

    def delete(self, names: Sequence[str]) -> None:
        """Remove objects in any order. One that is already gone is no error, nor is having none."""

    def now(self) -> float:
        """The store's own time in epoch seconds, as last seen, without a request."""

    def close(self) -> None:
        """Release connections. The backend may still be used, and then opens new ones."""


class Wrapper:
    """A backend around another, which passes on each call that a subclass doesn't override."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner

    def put(self, name: str, data: bytes) -> None:
        self._inner.put(name, data)

    def get(self, name: str) -> bytes:
        return self._inner.get(name)

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        return self._inner.list(prefix, after=after, limit=limit, shallow=shallow)

    def delete(self, names: Sequence[str]) -> None:
        self._inner.delete(names)

    def now(self) -> float:
        return self._inner.now()

    def close(self) -> None:
        self._inner.close()


def pages(
    backend: Backend,
    prefix: str,
    *,
    first: int = PAGE_SIZE,
    later: int = PAGE_SIZE,
    shallow: bool = False,
) -> Iterator[Page]:
    """List lazily. A small ``first`` page suits callers that usually stop early."""
    yield (page := backend.list(prefix, limit=first, shallow=shallow))
    while page.more and page.names:
        yield (page := backend.list(prefix, after=page.names[-1], limit=later, shallow=shallow))


def list_all(backend: Backend, prefix: str, *, shallow: bool = False) -> list[str]:
    return [name for page in pages(backend, prefix, shallow=shallow) for name in page.names]
