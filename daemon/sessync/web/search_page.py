"""Searches for the page. One that has to build the index goes on while the page shows progress."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent import futures

import msgspec

from sessync.fulltext.passages import Source
from sessync.fulltext.refresh import Progress
from sessync.fulltext.search import Searched, SearchHit
from sessync.system.threads import spawn
from sessync.web.session_list import Listed

PAGE_HITS = 30
_PATIENCE_SECONDS = 1.0
_WORTH_A_BAR = 20
_NAMESAKES_SHOWN = 10
_LEAST_ID_CHARS = 4


class Group(msgspec.Struct):
    """One session's hits on a page."""

    name: str
    title: str
    listed: Listed | None
    """Unknown while the store can't be reached."""
    in_title: SearchHit | None = None
    """A hit whose excerpt is the title, and so is shown in its place."""
    hits: list[SearchHit] = msgspec.field(default_factory=list)


class Searches:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self.done = self.total = 0
        """Sessions, of those that the index is reading now."""
        self._running: dict[Hashable, futures.Future[Searched]] = {}
        self._lock = threading.Lock()

    def answer(self, key: Hashable, search: Callable[[Progress], Searched]) -> Searched | None:
        """``None`` while many sessions are being indexed. Ask again with the same key."""
        with self._lock:
            # An answer that no reload came for would be stale by now.
            self._running = {k: job for k, job in self._running.items() if not job.done()}
            if key not in self._running:
                self._running[key] = spawn("search", lambda: self._run(search))
            job = self._running[key]
        while not futures.wait([job], _PATIENCE_SECONDS).done:
            if self.done < self.total >= _WORTH_A_BAR:
                return None
        return job.result()

    def _run(self, search: Callable[[Progress], Searched]) -> Searched:
        try:
            return search(self._note)
        finally:
            self._note(0, 0)

    def _note(self, done: int, total: int) -> None:
        self.done, self.total = done, total


def grouped(hits: Sequence[SearchHit], sessions: Sequence[Listed], words: str) -> list[Group]:
    """The hits by session, then the sessions that have ``words`` in their id, ref, tag or title."""
    listed = {one.name: one for one in sessions}
    groups: dict[str, Group] = {}
    for hit in hits:
        group = groups.setdefault(
            hit.session, Group(hit.session, hit.title, listed.get(hit.session))
        )
        is_title = hit.excerpt == hit.title and hit.source in (Source.TITLE, Source.PROMPT)
        if is_title and not group.in_title:
            group.in_title = hit
        else:
            group.hits.append(hit)
    named = [one for one in sessions if one.name not in groups and _is_named(one, words)]
    rest = [Group(one.name, one.card.summary.label, one) for one in named[:_NAMESAKES_SHOWN]]
    return [*groups.values(), *rest]


def _is_named(one: Listed, words: str) -> bool:
    card, wanted = one.card, words.casefold().split()
    texts = f"{card.summary.label}\n{card.summary.tag}\n{card.ref}".casefold()
    return bool(wanted) and all(
        word in texts or (len(word) >= _LEAST_ID_CHARS and card.id.casefold().startswith(word))
        for word in wanted
    )
