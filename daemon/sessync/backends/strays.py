"""What other programs leave in a store: a file syncer's copies, or a NAS's indexes."""

import re

from sessync.backends.base import PAGE_SIZE, Page, Wrapper

_COPY = re.compile(r"[^A-Za-z0-9_%./-]|\.sync-conflict-|\.(tmp|part|partial)$")
_INDEX = re.compile(r"(^|/)([.@#]|(Thumbs\.db|desktop\.ini|Icon\r)$)")


def is_stray(name: str) -> bool:
    """Whether sessync can't have written this name, such as ``NAME (1)`` or ``@eaDir/NAME``."""
    return bool(_INDEX.search(name) or _COPY.search(name))


def is_stray_copy(name: str) -> bool:
    """Whether it is a stray that may hold an object's content, and not only notes about it."""
    return bool(_COPY.search(name)) and not _INDEX.search(name)


class WithoutStrays(Wrapper):
    """Leaves strays out of listings. A page that had some is filled up from the next."""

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
