"""What other programs leave in a store: a file syncer's copies, or a NAS's indexes."""

import re
from collections.abc import Sequence

from sessync.backends.base import PAGE_SIZE, Backend, Page

_COPY = re.compile(r"[^A-Za-z0-9_%./-]|\.sync-conflict-|\.(tmp|part|partial)$")
_INDEX = re.compile(r"(^|/)([.@#]|(Thumbs\.db|desktop\.ini|Icon\r)$)")


def is_stray(name: str) -> bool:
    """Whether sessync can't have written this name, such as ``NAME (1)`` or ``@eaDir/NAME``."""
    return bool(_INDEX.search(name) or _COPY.search(name))


def is_stray_copy(name: str) -> bool:
    """Whether it is a stray that may hold an object's content, and not only notes about it."""
    return bool(_COPY.search(name)) and not _INDEX.search(name)


class WithoutStrays:
    """Leaves strays out of listings. A page that had some is filled up from the next."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner

    def put(self, name: str, data: bytes) -> None:
        self._inner.put(name, data)

    def get(self, name: str) -> bytes:
        return self._inner.get(name)

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        names: list[str] = []
        while True:
            page = self._inner.list(prefix, after=after, limit=limit, shallow=shallow)
            own = [name for name in page.names if not is_stray(name)]
            names += own
            if len(own) == len(page.names) or len(names) >= limit or not page.more:
                return Page(names[:limit], page.more or len(names) > limit)
            after = page.names[-1]

    def delete(self, names: Sequence[str]) -> None:
        self._inner.delete(names)

    def now(self) -> float:
        return self._inner.now()

    def close(self) -> None:
        self._inner.close()
