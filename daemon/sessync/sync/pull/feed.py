"""Read the cards that are new in the catalog's feed."""

import contextlib
import math
from collections.abc import Iterator

from sessync.backends.base import PAGE_SIZE
from sessync.store import catalog
from sessync.store.catalog import CardName
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.memory.binding import MEMORY_WAITING, bindings

_FIRST_PAGE = 50
_OVERLAP_MS = 300_000
"""How long after the time in its name a card may land, as when its upload is retried."""
_READ_AT = Fact("host", int, "feed-read-at")
_IS_SETTLED = Fact("host", bool, "feed-settled")
_SEEN = Fact("card-seen", int)


class Feed:
    """Costs one request if nothing has changed."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._first_page: list[str] | None = None
        self.quiet_seconds, self._news_at = math.inf, -math.inf
        """Since the newest card was filed or turned up, at the last read."""
        self.window_ms = int(host.settings.follow_days * 86_400_000)
        # A file syncer may bring a directory's cards days late, and listing there costs nothing.
        self._page_size = PAGE_SIZE if host.directory_store else _FIRST_PAGE
        self._overlap_ms = max(_OVERLAP_MS, self.window_ms if host.directory_store else 0)

    @contextlib.contextmanager
    def news(self) -> Iterator[list[CardName]]:
        """The cards not seen before, oldest first. They count as seen unless the block fails."""
        db, store = self._host.db, self._host.store
        page = store.backend.list(catalog.FEED, limit=self._page_size)
        now, read_at = catalog.now_ms(store), db.get_fact(_READ_AT) or 0
        is_same = page.names == self._first_page
        self._news_at = self._news_at if is_same or self._first_page is None else now
        # A card from a clock that runs ahead counts only while it is near the present.
        times = [self._news_at, *(name.uploaded for name in catalog.parse_names(page.names))]
        self.quiet_seconds = min(abs(now - time) for time in times) / 1000
        # A card that lands late may not reach the first page, so a burst is read once more.
        if is_same and (db.get_fact(_IS_SETTLED) or now - read_at < _OVERLAP_MS):
            yield []
            return
        if self._first_page and not page.names:
            self._host.recheck_store()
        since = min(read_at, now) - self._overlap_ms if read_at else now - self.window_ms
        first_page, names = page.names, catalog.parse_names(page.names)
        while page.more and page.names and (not names or names[-1].uploaded >= since):
            page = store.backend.list(catalog.FEED, after=page.names[-1])
            names += catalog.parse_names(page.names)
        seen = db.facts(_SEEN)
        new = [name for name in reversed(names) if name.uploaded >= since and name.name not in seen]
        for folder in () if read_at else bindings(self._host):  # Its card may be further back.
            db.set_fact(MEMORY_WAITING.of(folder), True)
        yield new
        for name in new:
            db.set_fact(_SEEN.of(name.name), name.uploaded)
        for name_seen, uploaded in seen.items():
            if uploaded < since:
                db.clear_fact(_SEEN.of(name_seen))
        db.set_fact(_READ_AT, now)
        db.set_fact(_IS_SETTLED, is_same or len(first_page) < self._page_size)
        self._first_page = first_page
