"""Bring the index up to date. The catalog says which sessions changed, and their names how."""

import hashlib
import threading
import time
from collections.abc import Callable

from sessync.errors import StoreUnavailableError
from sessync.fulltext.index import Entry, Index
from sessync.fulltext.news import News, read_on
from sessync.store import lookup
from sessync.store.catalog import Card
from sessync.store.names import is_from_files
from sessync.store.objects import SessionObjects
from sessync.sync.local.batch import each
from sessync.sync.local.catalog_cache import CatalogCache, signature_of
from sessync.sync.local.host import Host

Progress = Callable[[int, int], None]
"""Told how many of the sessions that need reading are done, and how many there are."""

_SAVE_SECONDS = 1


def refresh(host: Host, index: Index, on_progress: Progress) -> dict[str, Entry]:
    """Return the index's entries. What was read is kept even if this fails or is interrupted.

    The caller keeps other refreshes out.
    """
    started, cache = host.clock(), CatalogCache(host)
    stored, entries = _stored(cache), index.entries()
    if entries and not stored:
        host.recheck_store()
        if host.store.id is None:  # As when its disk isn't mounted: no reason to drop the index.
            raise StoreUnavailableError("The store is missing, or was emptied.")
    if entries.keys() != stored.keys() or _changed(stored, entries):
        _Update(host, index, on_progress).run(stored, entries, cache)
        entries = index.entries()
    index.mark_current(started)
    return entries


def _stored(cache: CatalogCache) -> dict[str, lookup.Found]:
    return {_name_of(found): found for found in cache.sessions()}


def _name_of(found: lookup.Found) -> str:
    """Tenants may share an id."""
    is_tenants = not any(is_from_files(name.scope) for name in found)
    return f"{found[0].token}@{found[0].scope}" if is_tenants else found[0].token


def _changed(stored: dict[str, lookup.Found], entries: dict[str, Entry]) -> list[str]:
    return [
        name
        for name, found in stored.items()
        if name not in entries
        or entries[name].is_behind
        or entries[name].cards != signature_of(found)
    ]


class _Update:
    """Reads sessions side by side, and puts each into the index whole."""

    def __init__(self, host: Host, index: Index, on_progress: Progress) -> None:
        self._host, self._index, self._on_progress = host, index, on_progress
        self._using_index = threading.Lock()
        self._unsaved: list[tuple[str, Entry, News]] = []
        self._done, self._saved_at, self._has_removed = 0, time.monotonic(), False

    def run(
        self, stored: dict[str, lookup.Found], entries: dict[str, Entry], cache: CatalogCache
    ) -> None:
        if gone := entries.keys() - stored.keys():
            self._index.remove(gone)
            self._index.scrub()
        changed = _changed(stored, entries)
        self._on_progress(0, len(changed))
        names = [card_name for name in changed for card_name in stored[name]]
        cards = dict(zip(names, cache.read_many(names), strict=True))

        def update(name: str) -> None:
            found = stored[name]
            if own := [card for card_name in found if (card := cards[card_name])]:
                self._update(name, found, lookup.combine(own), entries.get(name))
            with self._using_index:
                self._done += 1
                self._on_progress(self._done, len(changed))

        outcome = each(self._host, changed, update, str, recorded=None)
        self._save()
        if self._has_removed:
            self._index.scrub()
        for error in outcome.failed.values():
            raise error

    def _update(self, name: str, found: lookup.Found, card: Card, old: Entry | None) -> None:
        objects = SessionObjects(self._host.store, card.id, card.scope)
        signature, listed = signature_of(found), _hash_of(objects)
        if old and (old.cards, old.objects) == (signature, listed):
            return
        with self._using_index:
            trail = self._index.trail(name)
        news = read_on(objects, trail)
        # A store that is copied file by file may show a card before its commit.
        last_tip = max(found, key=lambda card_name: card_name.uploaded).tip
        has_tip = any(commit.id.startswith(last_tip) for commit in news.trail.commits)
        is_behind = bool(news.problem) or not has_tip
        entry = Entry(card, signature, listed, news.titles, news.problem, is_behind)
        with self._using_index:
            self._unsaved.append((name, entry, news))
            if time.monotonic() > self._saved_at + _SAVE_SECONDS:
                self._save()

    def _save(self) -> None:
        """One short transaction, so that other processes never wait for a download."""
        for name, entry, news in self._unsaved:
            if news.starts_over:
                self._index.remove([name])
                self._has_removed = True
            self._index.put(name, entry, news.trail, news.chunks)
        self._index.commit()
        self._unsaved, self._saved_at = [], time.monotonic()


def _hash_of(objects: SessionObjects) -> str:
    names = " ".join(item.name for item in objects.all_items)
    return hashlib.sha256(names.encode()).hexdigest()[:32]
