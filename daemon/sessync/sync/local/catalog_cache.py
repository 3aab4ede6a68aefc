"""The catalog's cards, kept on this host so that a list costs only the listing of their names.

Names are always asked of the store, so a deletion or a backdated card is never missed. A card that
changes gets a new name, so what is kept under a name is never stale.
"""

import contextlib
import hashlib
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from sessync import log
from sessync.backends.base import PAGE_SIZE
from sessync.errors import DamagedError
from sessync.store import catalog, forks, lookup, openings
from sessync.store.catalog import Card, CardName
from sessync.store.forks import Side
from sessync.store.names import id_of, project_of, token
from sessync.store.objects import SessionObjects, all_objects
from sessync.sync.local.batch import each
from sessync.sync.local.cache_file import CacheFile, CacheUnusableError, packed, scrub, unpacked
from sessync.sync.local.facts import FORK
from sessync.sync.local.header_cache import load_headers
from sessync.sync.local.host import Host

T = TypeVar("T")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS cards (name TEXT PRIMARY KEY, token TEXT, uploaded INTEGER, card BLOB);
CREATE TABLE IF NOT EXISTS sides (
    token TEXT, scope TEXT, signature TEXT, sides BLOB, PRIMARY KEY (token, scope))
"""
_LISTED_ONE_BY_ONE = 64
_SHORT_PAGE = 100


class CatalogCache:
    """For one operation. If the file can't be used, everything is read from the store."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._file = CacheFile(host.db.directory / "catalog.db", _SCHEMA)

    @contextlib.contextmanager
    def feed(self, *, whole: bool = False) -> Iterator[Iterator[CardName]]:
        """The feed's names. Afterwards, cards that are gone from the part that was read go too.

        Say if the ``whole`` of it is likely to be read, which saves a request.
        """
        seen: set[str] = set()
        read_down_to: float = float("inf")

        def names() -> Iterator[CardName]:
            nonlocal read_down_to
            for name in catalog.scan(self._host.store, catalog.FEED, 1000 if whole else 100):
                seen.add(_key(name))
                read_down_to = name.uploaded
                yield name
            read_down_to = -1

        yield names()
        self._use(lambda db: _drop_unseen(db, seen, read_down_to), None)

    def sessions(self) -> list[lookup.Found]:
        """Every session by last activity, each with all of its cards, however old."""
        with self.feed(whole=True) as feed:
            names = list(feed)
        by_token = catalog.by_token(names)
        return [
            [
                top,
                *(n for n in by_token[top.token] if n is not top and n.identities & top.identities),
            ]
            for top, *_ in lookup.newest_first(self._host.store, names)
        ]

    def read_many(self, names: Sequence[CardName]) -> list[Card | None]:
        """As ``catalog.read_many``, and with a title made for each card that lacks a good one."""
        kept: dict[CardName, Card] = self._use(lambda db: dict(_kept(db, names)), {})
        missing = [name for name in names if name not in kept]
        read = zip(missing, catalog.read_many(self._host.store, missing), strict=True)
        new = {name: card for name, card in read if card}
        untitled = self._give_titles(new)
        rows = [
            (_key(name), name.token, name.uploaded, packed(catalog.encode(card)))
            for name, card in new.items()
            if name.name not in untitled
        ]
        self._keep("cards", rows)
        return [kept.get(name) or new.get(name) for name in names]

    def count_sides(self, sessions: Sequence[lookup.Found]) -> list[int]:
        """How many sides each session has that may have its id. More than one means a fork.

        Give all of each one's cards, as ``sessions`` does. The store is asked only about those that
        may have forked, and once for each set of cards.
        """
        return [len(sides) or 1 for sides in self._sides(sessions)]

    def forks_of(self, cards: Sequence[Card]) -> list[list[Side]]:
        """For each of these sessions, the sides of its fork, or none unless it has an open one.

        One page of the feed mostly holds all of their cards. In a larger store a side's card may
        lie further back, so each session that has had a second commit is looked at, once.
        """
        if not cards:
            return []
        store, grown = self._host.store, sum(card.depth > 1 for card in cards)
        if len(cards) > _LISTED_ONE_BY_ONE:
            names, is_whole = list(catalog.scan(store, catalog.FEED, PAGE_SIZE)), True
        else:
            page = store.backend.list(catalog.FEED, limit=PAGE_SIZE if grown else _SHORT_PAGE)
            names, is_whole = catalog.parse_names(page.names), not page.more
        by_token = catalog.by_token(names)
        sessions = []
        for card in cards:
            identity = token(card.id), project_of(card.scope)
            named = by_token.get(token(card.id), [])
            own = set().union(*(n.identities for n in named if n.session == identity))
            sessions.append([name for name in named if name.identities & own])
        doubted = [not is_whole and card.depth > 1 for card in cards]
        found = self._sides(sessions, doubted)
        # With no card on that page, nothing would show that a kept answer had gone stale.
        forked_here = self._host.db.facts(FORK)
        unseen = {
            str(number): SessionObjects(store, card.id, card.scope)
            for number, card in enumerate(cards)
            if not sessions[number] and (card.depth > 1 or card.id in forked_here)
        }
        looked = self._look_at(unseen)
        return [looked.get(str(number), sides) for number, sides in enumerate(found)]

    def forget(self, tokens: Collection[str]) -> None:
        """Leave nothing of these sessions in the file."""

        def delete(db: sqlite3.Connection) -> None:
            for table in ("cards", "sides"):
                db.executemany(f"DELETE FROM {table} WHERE token = ?", zip(tokens))
            if db.total_changes:
                scrub(db)

        if self._file.path.exists():
            self._file.use(delete)

    def _give_titles(self, cards: dict[CardName, Card]) -> set[str]:
        """Change the cards in place. Return the names of those to try again next time."""

        def give(name: CardName) -> None:
            cards[name] = openings.titled(self._host.store, cards[name])

        poor = [n for n, card in cards.items() if card.summary.lacks_opening and not n.is_memory]
        return set(each(self._host, poor, give, lambda name: name.name, recorded=None).failed)

    def _sides(
        self, sessions: Sequence[lookup.Found], doubted: Sequence[bool] = ()
    ) -> list[list[Side]]:
        """``doubted`` says which sessions may have more cards than these."""
        doubts = dict(zip(map(signature_of, sessions), doubted, strict=False))
        names = [name for found in sessions if len(found) > 1 for name in found]
        cards = dict(zip(names, self.read_many(names), strict=True))
        forked_here = self._host.db.facts(FORK)
        known: dict[str, list[Side]] = self._use(_kept_sides, {})
        unknown = {}
        for found in filter(None, sessions):
            signature, own = signature_of(found), filter(None, map(cards.get, found))
            is_in_doubt = doubts.get(signature) or id_of(found[0].token) in forked_here
            if signature not in known and (is_in_doubt or forks.may_have_forked(own)):
                unknown[signature] = found[0]
        store = self._host.store
        new = self._look_at(
            {s: SessionObjects(store, id_of(name.token), name.scope) for s, name in unknown.items()}
        )
        rows = [
            (unknown[s].token, unknown[s].scope, s, packed(msgspec.msgpack.encode(sides)))
            for s, sides in new.items()
        ]
        self._keep("sides", rows)
        known |= new
        return [known.get(signature_of(found), []) for found in sessions]

    def _look_at(self, sessions: dict[str, SessionObjects]) -> dict[str, list[Side]]:
        """A session that can't be read is left out."""
        found: dict[str, list[Side]] = {}
        is_many = len(sessions) > _LISTED_ONE_BY_ONE
        listed = {o.prefix: o for o in all_objects(self._host.store)} if is_many else {}

        def look(key: str) -> None:
            objects = listed.get(sessions[key].prefix, sessions[key]).copy(sessions[key].scope)
            load_headers(self._host, objects)
            found[key] = forks.open_sides(objects)

        each(self._host, sessions, look, str, recorded=None).raise_outage()
        return found

    def _keep(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        query = f"REPLACE INTO {table} VALUES (?, ?, ?, ?)"
        if rows:
            self._use(lambda db: db.executemany(query, rows), None)

    def _use(self, job: Callable[[sqlite3.Connection], T], otherwise: T) -> T:
        try:
            return self._file.use(job)
        except CacheUnusableError as error:
            log.debug("the catalog's cache is not used", error=str(error))
            return otherwise


def signature_of(found: Iterable[CardName]) -> str:
    """Changes whenever a session gains or loses a card."""
    return hashlib.sha256(" ".join(sorted(map(_key, found))).encode()).hexdigest()[:32]


def _kept_sides(db: sqlite3.Connection) -> dict[str, list[Side]]:
    return {
        signature: msgspec.msgpack.decode(unpacked(frame), type=list[Side])
        for signature, frame in db.execute("SELECT signature, sides FROM sides")
    }


def _key(name: CardName) -> str:
    """The part of a name that a card's copies in the feed and on each shelf share."""
    return name.name.rpartition("/")[2].partition("-")[2]


def _kept(db: sqlite3.Connection, names: Iterable[CardName]) -> Iterator[tuple[CardName, Card]]:
    for name in names:
        for (frame,) in db.execute("SELECT card FROM cards WHERE name = ?", [_key(name)]):
            with contextlib.suppress(DamagedError):
                yield name, catalog.decode(unpacked(frame))


def _drop_unseen(db: sqlite3.Connection, seen: set[str], read_down_to: float) -> None:
    rows = db.execute("SELECT name FROM cards WHERE uploaded > ?", [read_down_to]).fetchall()
    if gone := [row for row in rows if row[0] not in seen]:
        db.executemany("DELETE FROM cards WHERE name = ?", gone)
        db.execute("DELETE FROM sides WHERE token NOT IN (SELECT token FROM cards)")
