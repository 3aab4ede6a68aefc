"""The index's file: each session's passages in compressed chunks, which a search scans.

There is no word or trigram table. A scan finds any text, down to one character, and what was said
is a few hundredths of a transcript, so it is quick.
"""

import sqlite3
from collections.abc import Collection, Iterator

import msgspec
from msgspec.msgpack import decode, encode

from sessync.fulltext.passages import Passage, Source, fold
from sessync.fulltext.trail import Trail
from sessync.store.catalog import Card
from sessync.sync.local.cache_file import CacheFile, packed, scrub, unpacked
from sessync.sync.local.host import Host

_SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (name TEXT PRIMARY KEY, entry BLOB);
CREATE TABLE IF NOT EXISTS trails (name TEXT PRIMARY KEY, trail BLOB);
CREATE TABLE IF NOT EXISTS chunks (
    name TEXT, is_results INTEGER, newest INTEGER, folded BLOB, passages BLOB);
CREATE INDEX IF NOT EXISTS chunks_by_session ON chunks (name);
CREATE INDEX IF NOT EXISTS chunks_by_time ON chunks (newest, is_results, name);
CREATE TABLE IF NOT EXISTS current (only INTEGER PRIMARY KEY, time REAL)
"""
_CHUNK_CHARS = 256 << 10
_BETWEEN = b"\0"
"""No cleaned text holds it."""
_LATEST_TIME = 10**13


class Title(msgspec.Struct, frozen=True):
    text: str
    host: str
    time_ms: int
    version: str | None
    """The tip of its side, if the session has forked."""


class Entry(msgspec.Struct, frozen=True):
    """A session in the index."""

    card: Card
    cards: str
    objects: str
    """Both are hashes of the names that it had in the store when it was read."""
    titles: list[Title]
    problem: str
    """Damage that kept part of it out."""
    is_behind: bool
    """More of it may arrive with no new card."""


class Chunk(msgspec.Struct, frozen=True):
    is_results: bool
    newest: int
    folded: bytes
    passages: bytes


class Chunker:
    """Gathers passages into chunks, results apart from the rest."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._waiting: dict[bool, list[Passage]] = {False: [], True: []}
        self._chars = {False: 0, True: 0}

    def add(self, passage: Passage) -> None:
        is_results = passage.source is Source.RESULT
        self._waiting[is_results].append(passage)
        self._chars[is_results] += len(passage.text)
        if self._chars[is_results] >= _CHUNK_CHARS:
            self._close(is_results=is_results)

    def finish(self) -> list[Chunk]:
        for is_results in self._waiting:
            self._close(is_results=is_results)
        return self._chunks

    def _close(self, *, is_results: bool) -> None:
        if passages := self._waiting[is_results]:
            folded = _BETWEEN.join(fold(passage.text).encode() for passage in passages)
            newest = min(max(passage.time_ms for passage in passages), _LATEST_TIME)
            self._chunks.append(Chunk(is_results, newest, packed(folded), packed(encode(passages))))
            self._waiting[is_results], self._chars[is_results] = [], 0


class Index:
    """An open index. A session's name is its token, and for a tenant's also ``@`` and its scope."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def entries(self) -> dict[str, Entry]:
        rows = self._db.execute("SELECT name, entry FROM sessions").fetchall()
        return {name: decode(unpacked(entry), type=Entry) for name, entry in rows}

    def trail(self, name: str) -> Trail:
        row = self._db.execute("SELECT trail FROM trails WHERE name = ?", [name]).fetchone()
        return decode(unpacked(row[0]), type=Trail) if row else Trail()

    def current_at(self) -> float | None:
        """When it last held all that the store had."""
        row = self._db.execute("SELECT time FROM current").fetchone()
        return float(row[0]) if row else None

    def chunks(self, *, results: bool) -> list[tuple[int, str, int]]:
        """The number, session and latest time of each chunk, the latest first."""
        query = "SELECT rowid, name, newest FROM chunks WHERE is_results <= ? ORDER BY newest DESC"
        return self._db.execute(query, [results]).fetchall()

    def matches(self, chunk: int, needle: bytes) -> Iterator[Passage]:
        """A chunk's passages that hold a folded text."""
        folded = self._column("folded", chunk)
        if needle in folded:
            passages = decode(self._column("passages", chunk), type=list[Passage])
            for passage, text in zip(passages, folded.split(_BETWEEN), strict=True):
                if needle in text:
                    yield passage

    def put(self, name: str, entry: Entry, trail: Trail, chunks: list[Chunk]) -> None:
        """Replace a session's entry and trail, and add chunks to those that it has."""
        db = self._db
        db.execute("REPLACE INTO sessions VALUES (?, ?)", (name, packed(encode(entry))))
        db.execute("REPLACE INTO trails VALUES (?, ?)", (name, packed(encode(trail))))
        rows = ((name, c.is_results, c.newest, c.folded, c.passages) for c in chunks)
        db.executemany("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", rows)

    def remove(self, names: Collection[str]) -> None:
        """Follow with ``scrub``."""
        for table in ("sessions", "trails", "chunks"):
            self._db.executemany(f"DELETE FROM {table} WHERE name = ?", zip(names))

    def scrub(self) -> None:
        scrub(self._db)

    def commit(self) -> None:
        self._db.commit()

    def hold_still(self) -> None:
        """Keep other processes' changes out of all that is read from now on."""
        self._db.commit()
        self._db.execute("BEGIN")

    def mark_current(self, time: float) -> None:
        """Every search does this, so it doesn't wait for the disk."""
        self._db.commit()
        self._db.execute("PRAGMA synchronous = OFF")
        self._db.execute("REPLACE INTO current VALUES (1, ?)", [time])
        self._db.commit()

    def names_of(self, tokens: Collection[str]) -> list[str]:
        rows = self._db.execute("SELECT name FROM sessions")
        return [name for (name,) in rows if name.partition("@")[0] in tokens]

    def _column(self, column: str, chunk: int) -> bytes:
        row = self._db.execute(f"SELECT {column} FROM chunks WHERE rowid = ?", [chunk]).fetchone()
        return unpacked(row[0] if row else None)


def file_of(host: Host) -> CacheFile:
    return CacheFile(host.db.directory / "search.db", _SCHEMA)


def forget(host: Host, tokens: Collection[str]) -> None:
    """Leave nothing of these sessions in the index, if there is one."""

    def remove(db: sqlite3.Connection) -> None:
        index = Index(db)
        if names := index.names_of(tokens):
            index.remove(names)
            index.scrub()

    if (file := file_of(host)).path.exists():
        file.use(remove)
