"""Answer a search from the index, after bringing that up to date if the store can be reached."""

import contextlib
import functools
import heapq
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec.structs import replace

from sessync.claude.side_files import SAVED, agent_id_of
from sessync.errors import StoreUnavailableError, UsageError
from sessync.fulltext.index import Entry, Index, file_of
from sessync.fulltext.passages import Passage, Source, clean, excerpt_of, fold
from sessync.fulltext.refresh import Progress, refresh
from sessync.store.catalog import Card
from sessync.store.names import is_from_files
from sessync.store.refs import clean_ref
from sessync.store.tenants import tenant_of
from sessync.sync.find import Query, card_filter, moment_of
from sessync.sync.local.host import Host
from sessync.sync.local.project import Project
from sessync.text import age, counted

DEFAULT_LIMIT = 20
MAX_TEXT = 1000
_PROBLEMS_NAMED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchHit:
    """A message or a title that holds the text."""

    id: str
    """The session's."""
    title: str
    cwd: str | None
    """The session's project, on the host that last wrote it."""
    host: str
    """The one that stored this message."""
    time: datetime
    source: Source
    tool: str | None
    excerpt: str
    highlight: tuple[int, int]
    """The match is this slice of ``excerpt``, in code points."""
    session: str
    """What `show` and `resume` take: the id, with a tenant's scope if it has one."""
    at: str | None
    """For `show --at`, where it is on one side of a fork or only in an earlier version."""
    agent: str | None
    """For `show --agent`."""
    message: str | None
    """For `show --message`. A title has none."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Searched:
    hits: tuple[SearchHit, ...]
    has_more: bool
    as_of: datetime | None
    """When the index last held all that the store had. ``None`` if it never has."""
    warnings: tuple[str, ...]


def search(
    host: Host,
    text: str,
    query: Query,
    *,
    results: bool = False,
    offline: bool = False,
    tenant: str | None = None,
    ref: str | None = None,
    within: Callable[[Card], bool] = lambda _card: True,
    on_progress: Progress = lambda _done, _total: None,
) -> Searched:
    """Hits come newest first, one for each message.

    The query's ``host`` and ``since`` apply to the message, and all other filters to
    the session. With ``offline``, the store isn't asked.
    """
    needle = needle_of(text)
    is_wanted = _session_filter(host, query, tenant, ref and clean_ref(ref))

    def answer(db: sqlite3.Connection) -> Searched:
        index = Index(db)
        outage = None
        try:
            entries = index.entries() if offline else refresh(host, index, on_progress)
        except StoreUnavailableError as error:
            entries, outage = index.entries(), error
        index.hold_still()
        as_of = index.current_at()
        if (outage or offline) and as_of is None and not entries:
            raise outage or UsageError("There is no index yet. Search once without --offline.")
        wanted = {n: e for n, e in entries.items() if is_wanted(e.card) and within(e.card)}
        end = None if query.limit is None else query.offset + query.limit
        scan = _Scan(index, wanted, needle, query)
        found = scan.newest(None if end is None else end + 1, results=results)
        warnings = [_staleness(outage, as_of)] if outage or offline else []
        return Searched(
            hits=tuple(map(scan.hit, found[query.offset : end])),
            has_more=end is not None and len(found) > end,
            as_of=None if as_of is None else moment_of(int(as_of * 1000)),
            warnings=(*warnings, *_damage(wanted)),
        )

    # Taken before the file is opened, which may be replaced during the wait.
    with contextlib.nullcontext() if offline else host.db.locked("", "search"):
        return file_of(host).use(answer)


def needle_of(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise UsageError(f"The text to find has {len(text)} characters. Shorten it to {MAX_TEXT}.")
    if not (needle := fold(clean(text))).strip():
        raise UsageError("The text to find is empty. Give a word, or a phrase in quotes.")
    return needle


def session_name(card: Card) -> str:
    """What finds this card's session, even where another project key has one of the same id."""
    return card.id if is_from_files(card.scope) else f"{card.id}@{card.scope}"


class _Found(msgspec.Struct):
    """The matching copies of one message, which a rewrite or a fork may have stored again."""

    name: str
    time_ms: int
    copies: list[Passage] = msgspec.field(default_factory=list)
    title_version: str | None = None

    @property
    def order(self) -> tuple[int, bool, str, str, int]:
        first = self.copies[0]
        return -self.time_ms, first.source is not Source.TITLE, self.name, first.path, -first.line


class _Scan:
    def __init__(self, index: Index, entries: dict[str, Entry], needle: str, query: Query) -> None:
        self._index, self._entries, self._needle, self._query = index, entries, needle, query
        self._trail = functools.cache(index.trail)

    def newest(self, count: int | None, *, results: bool) -> list[_Found]:
        """Chunks come latest first, so a common word needs only the first few."""
        found = {(one.name, "", str(n)): one for n, one in enumerate(self._titles())}
        floor = 0 if self._query.since is None else self._query.since * 1000
        for chunk, name, newest in self._index.chunks(results=results):
            if newest < floor:
                break
            if name not in self._entries:
                continue
            before = len(found)
            for passage in self._index.matches(chunk, self._needle.encode()):
                place = self._cited(name, passage)
                if self._is_wanted(place):
                    key = name, place.path, place.uuid
                    found.setdefault(key, _Found(name, place.time_ms)).copies.append(place)
            if count is not None and len(found) >= count and len(found) > before:
                times = heapq.nlargest(count, (one.time_ms for one in found.values()))
                floor = max(floor, times[-1])
        return sorted(found.values(), key=lambda one: one.order)[:count]

    def hit(self, found: _Found) -> SearchHit:
        card, passage, version = (
            self._entries[found.name].card,
            found.copies[0],
            found.title_version,
        )
        if passage.source is not Source.TITLE:
            passage, version = self._trail(found.name).best_place(found.copies)
        excerpt = excerpt_of(passage.text, self._needle)
        assert excerpt
        return SearchHit(
            id=card.id,
            title=card.summary.label,
            cwd=card.origin.cwd or None,
            host=passage.host,
            time=moment_of(found.time_ms),
            source=passage.source,
            tool=passage.tool or None,
            excerpt=excerpt.text,
            highlight=(excerpt.start, excerpt.end),
            session=session_name(card),
            at=version,
            agent=agent_id_of(passage.path),
            message=passage.uuid or None,
        )

    def _titles(self) -> Iterator[_Found]:
        for name, entry in self._entries.items():
            for title in entry.titles:
                place = title.time_ms, title.host, Source.TITLE
                passage = Passage(0, "", 0, "", *place, "", title.text)
                if self._needle in fold(title.text) and self._is_wanted(passage):
                    yield _Found(name, title.time_ms, [passage], title.version)

    def _cited(self, name: str, passage: Passage) -> Passage:
        """A saved output stands in the place of the result that cites it."""
        if passage.path.startswith(SAVED) and (
            result := self._trail(name).citations.get(passage.path)
        ):
            return replace(result, text=passage.text)
        return passage

    def _is_wanted(self, passage: Passage) -> bool:
        host, since = self._query.host, self._query.since
        return (host is None or host.casefold() == passage.host.casefold()) and (
            since is None or passage.time_ms >= since * 1000
        )


def _session_filter(
    host: Host, query: Query, tenant: str | None, ref: str | None
) -> Callable[[Card], bool]:
    keep = card_filter(Query(tag=query.tag, search=query.search)) or (lambda _card: True)
    project = None if query.cwd is None else Project(host, query.cwd, query.rules)
    return lambda card: (
        keep(card)
        and tenant in (None, tenant_of(card.origin))
        and ref in (None, card.ref)
        and (not project or project.has(card.origin))
    )


def _staleness(outage: StoreUnavailableError | None, as_of: float | None) -> str:
    state = "is not complete" if as_of is None else f"was last brought up to date {age(as_of)}"
    return f"{outage or ''} This answer is from the index on this host, which {state}.".lstrip()


def _damage(entries: dict[str, Entry]) -> list[str]:
    problems = [entry.problem for entry in entries.values() if entry.problem]
    if not problems:
        return []
    summary = f"{counted(len(problems), 'session')} could be searched only in part."
    return [" ".join([summary, *problems[:_PROBLEMS_NAMED], "`sessync check` names all damage."])]
