"""The local sqlite database. It is a cache: without it, files are compared with the store again."""

import contextlib
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from sessync import log
from sessync.claude.files import LocalSession
from sessync.errors import SessyncError, UsageError
from sessync.sync.local.facts import CARD_WAITING, MEMORY_CARD, Fact
from sessync.sync.local.session_state import SessionState
from sessync.system.locks import locked

T = TypeVar("T")

VERSION = 1
_LOCK_FILES = 1024
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""The last is what a missing table gives."""
_GENERATION = Fact("host", int, "generation")
_GENERATION_NOW = (
    "coalesce((SELECT value FROM facts WHERE topic = 'host' AND subject = 'generation'), x'00')"
)
_PARTS = ("stored", "restored", "card")
"""A row holds their fields side by side, as version 0.1 does, whose daemon may still be running."""
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS sessions (
    folder TEXT, id TEXT, session TEXT, cwd TEXT, signature INTEGER, slugs TEXT,
    unfinished INTEGER, wants_pull INTEGER, tracked BLOB, PRIMARY KEY (id, folder));
CREATE INDEX IF NOT EXISTS by_session ON sessions (session);
CREATE INDEX IF NOT EXISTS by_wants_pull ON sessions (wants_pull) WHERE wants_pull;
CREATE TABLE IF NOT EXISTS facts (
    topic TEXT, subject TEXT, value BLOB, PRIMARY KEY (topic, subject));
PRAGMA user_version = {VERSION};
"""


class ScanRow(msgspec.Struct, frozen=True):
    """Enough to tell, for thousands of sessions at once, which need work."""

    signature: int
    slugs: tuple[str, ...]
    unfinished: bool


class Database:
    """Sessions' states and small facts. Safe to share between threads and processes.

    If its file is removed or damaged, at any time, it starts again empty. ``claim_directory``
    makes its folder.
    """

    def __init__(self, claim_directory: Callable[[], Path]) -> None:
        self._claim_directory, self._guard = claim_directory, threading.RLock()
        self._inode: int | None = None
        self._open(discard=None)

    def close(self) -> None:
        self._db.close()

    def let_go(self) -> None:
        """Close the connection, which must not cross a fork. The next use opens another."""
        with self._guard:
            self._db.close()
            self._inode = None

    @contextlib.contextmanager
    def locked(self, subject: str, kind: str = "session") -> Iterator[None]:
        """Exclude other threads and processes. Subjects share files, so never nest one kind."""
        number = zlib.crc32(subject.encode(errors="replace")) % _LOCK_FILES
        if not (folder := self.directory / "locks").is_dir():
            (folder := self._claim_directory() / "locks").mkdir(exist_ok=True)
        with locked(folder / f"{kind}-{number}"):
            yield

    def get(self, local: LocalSession) -> SessionState | None:
        return next(iter(self._select("id = ? AND folder = ?", local.id, local.folder)), None)

    def named(self, local_id: str) -> list[SessionState]:
        return self._select("id = ?", local_id)

    def of_session(self, session_id: str) -> list[SessionState]:
        return self._select("session = ?", session_id)

    def at(self, cwd: str) -> list[SessionState]:
        return self._select("cwd = ?", cwd)

    def with_slug(self, slug: str) -> list[SessionState]:
        return self._select("instr(' ' || slugs || ' ', ?)", f" {slug} ")

    def siblings(self) -> list[SessionState]:
        return self._select("id != session")

    def wanting_pull(self) -> list[SessionState]:
        return self._select("wants_pull")

    def project_dirs(self) -> dict[str, str]:
        return dict(self._run("SELECT DISTINCT cwd, folder FROM sessions WHERE cwd != ''"))

    def count(self) -> int:
        return int(self._run("SELECT count(*) FROM sessions")[0][0])

    def scan_rows(self) -> dict[LocalSession, ScanRow]:
        rows = self._run("SELECT folder, id, signature, slugs, unfinished FROM sessions")
        return {
            LocalSession(folder, name): ScanRow(signature, tuple(slugs.split()), bool(unfinished))
            for folder, name, signature, slugs, unfinished in rows
        }

    def save(self, state: SessionState) -> SessionState:
        """Keep a state and return it. One read before the last ``distrust_all`` is distrusted."""
        if not self._write(state, state.generation):
            self._write(state := _distrusted(state), None)
        return state

    def drop(self, local: LocalSession) -> None:
        self._run("DELETE FROM sessions WHERE id = ? AND folder = ?", local.id, local.folder)

    def generation(self) -> int:
        return self.get_fact(_GENERATION) or 0

    def distrust_all(self) -> None:
        """Have every session compared with the store, which was emptied or made anew."""
        with self._guard:
            self._run("BEGIN IMMEDIATE")
            with self._db:
                self.set_fact(_GENERATION, self.generation() + 1)
                for awaited in (CARD_WAITING, MEMORY_CARD):
                    self._run("DELETE FROM facts WHERE topic = ?", awaited.topic)
                for state in self._select("1"):
                    self._write(_distrusted(state), None)

    def get_fact(self, fact: Fact[T]) -> T | None:
        query = "SELECT value FROM facts WHERE topic = ? AND subject = ?"
        rows = self._run(query, fact.topic, fact.subject)
        return _decode(rows[0][0], fact.kind) if rows else None

    def facts(self, fact: Fact[T]) -> dict[str, T]:
        """All of a topic's values, by subject."""
        rows = self._run("SELECT subject, value FROM facts WHERE topic = ?", fact.topic)
        values = ((subject, _decode(value, fact.kind)) for subject, value in rows)
        return {subject: value for subject, value in values if value is not None}

    def set_fact(self, fact: Fact[T], value: T | None) -> None:
        """Set a fact, or clear it with ``None``."""
        if value is None:
            self.clear_fact(fact)
        else:
            row = fact.topic, fact.subject, encode(value)
            self._run("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", *row)

    def update_fact(self, fact: Fact[T], value: T | None) -> bool:
        """As ``set_fact``, but write only if the value is news. Return whether it was."""
        if is_news := self.get_fact(fact) != value:
            self.set_fact(fact, value)
        return is_news

    def clear_fact(self, fact: Fact[Any]) -> None:
        self._run("DELETE FROM facts WHERE topic = ? AND subject = ?", fact.topic, fact.subject)

    def _write(self, state: SessionState, if_generation: int | None) -> bool:
        fields = msgspec.to_builtins(replace(state, generation=0), builtin_types=(bytes,))
        for part in _PARTS:
            fields |= fields.pop(part, {})
        rows = self._run(
            "INSERT OR REPLACE INTO sessions SELECT ?, ?, ?, ?, ?, ?, ?, ?, ? "
            f"WHERE ? OR ? = {_GENERATION_NOW}",
            *(state.folder, state.id, state.session, state.origin.cwd, state.signature),
            " ".join(state.summary.slugs),
            state.needs_verify or state.card.is_owed or state.needs_compare,
            *(state.wants_pull, encode(fields), if_generation is None, encode(if_generation)),
        )
        return bool(rows)

    def _select(self, condition: str, *values: object) -> list[SessionState]:
        query, states = f"SELECT tracked, {_GENERATION_NOW} FROM sessions WHERE {condition}", []
        for row, generation in self._run(query, *values):
            with contextlib.suppress(ValueError):  # What can't be read counts as never stored.
                fields = decode(row, type=dict) | {"generation": decode(generation)}
                states.append(msgspec.convert(fields | dict.fromkeys(_PARTS, fields), SessionState))
        return states

    def _run(self, statement: str, *values: object) -> list[Any]:
        """Return the rows that a statement selects, or a placeholder for each that it changes."""
        with self._guard:
            for is_last_try in (False, True):
                try:
                    if self._inode is None:
                        self._open(discard=None)
                    elif _inode(self._path) != self._inode:
                        log.warning("the local state was removed, so it is being rebuilt")
                        self._db.close()
                        self._open(discard=None)
                    cursor = self._db.execute(statement, values)
                    return cursor.fetchall() or [()] * cursor.rowcount
                except sqlite3.Error as error:
                    self._start_again(error, may_try=not is_last_try)
        raise AssertionError

    def _open(self, discard: int | None) -> None:
        """Connect. The file with the inode ``discard`` is removed, unless another process has."""
        self.directory = self._claim_directory()
        self._path = self.directory / "state.db"
        try:
            with self.locked("", "database"):
                if _inode(self._path) in (None, discard):  # A log without its file is damage too.
                    for part in self.directory.glob("state.db*"):
                        part.unlink()
                self._db = sqlite3.connect(
                    self._path, timeout=30, isolation_level=None, check_same_thread=False
                )
                self._inode = _inode(self._path)
                (version,) = self._db.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise UsageError(
                        f"{self._path} was written by a newer sessync. Upgrade sessync."
                    )
                if version < VERSION:
                    self._db.executescript(_SCHEMA)
                self._db.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            self._start_again(error, may_try=discard is None)

    def _start_again(self, error: sqlite3.Error, *, may_try: bool) -> None:
        """Discard a damaged file. Any other failure, such as a full disk, is raised."""
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if not may_try or code not in _DAMAGE or isinstance(error, sqlite3.ProgrammingError):
            raise SessyncError(
                f"The local state in {self.directory} can't be used: {error}. Check its disk and "
                "permissions. Removing state.db there is safe."
            ) from error
        log.warning("the local state was damaged, so it is being rebuilt from the store")
        self._db.close()
        self._open(discard=self._inode)


def _inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _distrusted(state: SessionState) -> SessionState:
    return replace(state, needs_compare=True, card=replace(state.card, objects=()))


def _decode(value: bytes, kind: type[T]) -> T | None:
    """What can't be read counts as never stored."""
    try:
        return decode(value, type=kind)
    except ValueError:
        return None
