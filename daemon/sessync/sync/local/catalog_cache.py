"""The catalog's cards, kept on this host so that a list costs only the listing of their names.

Names are always asked of the store, so a deletion or a backdated card is never missed. A card that
changes gets a new name, so what is kept under a name is never stale.
"""

import contextlib
import hashlib
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from sessync import log
from sessync.errors import DamagedError, StoreUnavailableError
from sessync.store import catalog, forks, lookup, openings
from sessync.store.catalog import Card, CardName
from sessync.store.names import id_of
from sessync.store.objects import SessionObjects, all_objects
from sessync.sync.local.batch import each
from sessync.sync.local.cache_file import CacheFile, CacheUnusableError, packed, scrub, unpacked
from sessync.sync.local.facts import FORK
from sessync.sync.local.host import Host

T = TypeVar("T")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS cards (name TEXT PRIMARY KEY, token TEXT, uploaded INTEGER, card BLOB);
CREATE TABLE IF NOT EXISTS sides (
    token TEXT, scope TEXT, signature TEXT, count INTEGER, PRIMARY KEY (token, scope))
"""
_LISTED_ONE_BY_ONE = 32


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
        by_token: dict[str, list[CardName]] = {}
        for name in names:
            by_token.setdefault(name.token, []).append(name)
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
        if rows:
            self._use(
                lambda db: db.executemany("REPLACE INTO cards VALUES (?, ?, ?, ?)", rows), None
            )
        return [kept.get(name) or new.get(name) for name in names]

    def count_sides(self, sessions: Sequence[lookup.Found]) -> list[int]:
        """How many conversations each session has. More than one means a fork.

        Give all of each one's cards, as ``sessions`` does. The store is asked only about those that
        may have forked, and once for each set of cards.
        """
        names = [name for found in sessions for name in found]
        cards = dict(zip(names, self.read_many(names), strict=True))
        forked_here = self._host.db.facts(FORK)
        query = "SELECT signature, count FROM sides"
        counts: dict[str, int] = self._use(lambda db: dict(db.execute(query)), {})
        unknown = {}
        for found in sessions:
            own = [card for name in found if (card := cards[name])]
            is_in_doubt = own and (forks.may_have_forked(own) or own[0].id in forked_here)
            if is_in_doubt and signature_of(found) not in counts:
                unknown[signature_of(found)] = found[0]
        counts |= self._look_at(unknown)
        return [counts.get(signature_of(found), 1) for found in sessions]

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
        if not poor:
            return set()
        return set(each(self._host, poor, give, lambda name: name.name, recorded=None).failed)

    def _look_at(self, sessions: dict[str, CardName]) -> dict[str, int]:
        store, counts = self._host.store, {}
        is_many = len(sessions) > _LISTED_ONE_BY_ONE
        listed = {objects.prefix: objects for objects in all_objects(store)} if is_many else {}

        def count(signature: str) -> None:
            name = sessions[signature]
            objects = SessionObjects(store, id_of(name.token), name.scope)
            objects = listed.get(objects.prefix, objects).copy(name.scope)
            counts[signature] = forks.count_sides(objects)

        if sessions:
            outcome = each(self._host, sessions, count, str, recorded=None)
            for error in outcome.failed.values():
                if isinstance(error, StoreUnavailableError):
                    raise error
            rows = [(sessions[s].token, sessions[s].scope, s, n) for s, n in counts.items()]
            self._use(
                lambda db: db.executemany("REPLACE INTO sides VALUES (?, ?, ?, ?)", rows), None
            )
        return counts

    def _use(self, job: Callable[[sqlite3.Connection], T], otherwise: T) -> T:
        try:
            return self._file.use(job)
        except CacheUnusableError as error:
            log.debug("the catalog's cache is not used", error=str(error))
            return otherwise


def signature_of(found: Iterable[CardName]) -> str:
    """Changes whenever a session gains or loses a card."""
    return hashlib.sha256(" ".join(sorted(map(_key, found))).encode()).hexdigest()[:32]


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
