"""The local sqlite database. It is a cache: without it, files are compared with the store again."""

import contextlib
import enum
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sessync import log
from sessync.claude.files import LocalSession
from sessync.errors import SessyncError, UsageError
from sessync.sync.local.session_state import SessionState
from sessync.system.locks import locked

T = TypeVar("T")

VERSION = 1
_LOCK_FILES = 1024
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


class Topic(enum.StrEnum):
    """Kinds of small facts, each keyed by a subject such as a session's id."""

    HOST = "host"
    HEADERS = "headers"
    MEMORY = "memory"
    MEMORY_WAITING = "memory-waiting"
    CARD_SEEN = "card-seen"
    CARD_WAITING = "card-waiting"
    FAILURE = "failure"
    REF = "ref"
    FORK = "fork"
    WARNING = "warning"


@dataclass(frozen=True, slots=True)
class ScanRow:
    """Enough to tell, for thousands of sessions at once, which need work."""

    signature: int
    slugs: tuple[str, ...]
    unfinished: bool


class Database:
    """Safe to share between threads and, through ``locked``, between processes."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._guard = threading.RLock()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / "locks").mkdir(exist_ok=True)
        with self.locked("", "database"):
            self._db = self._open(directory / "state.db")

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def locked(self, subject: str, kind: str = "session") -> Iterator[None]:
        """Exclude other threads and processes. Subjects share files, so never nest one kind."""
        number = zlib.crc32(subject.encode(errors="replace")) % _LOCK_FILES
        with locked(self.directory / "locks" / f"{kind}-{number}"):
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

    def scan_rows(self) -> dict[LocalSession, ScanRow]:
        rows = self._run("SELECT folder, id, signature, slugs, unfinished FROM sessions")
        return {
            LocalSession(folder, name): ScanRow(signature, tuple(slugs.split()), bool(unfinished))
            for folder, name, signature, slugs, unfinished in rows
        }

    def save(self, tracked: SessionState) -> None:
        """A state that was read before the last ``distrust_all`` is distrusted too."""
        with self._transaction():
            if tracked.generation != self.generation():
                tracked = msgspec.structs.replace(tracked, suspect=True, card_objects=())
            self._save(tracked)

    def generation(self) -> int:
        return self.fact(Topic.HOST, "generation", int) or 0

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._guard, self._db:
            self._run("BEGIN IMMEDIATE")
            yield

    def _save(self, tracked: SessionState) -> None:
        self._run(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(tracked.folder, tracked.id, tracked.session, tracked.origin.cwd, tracked.signature),
            " ".join(tracked.summary.slugs),
            tracked.unsettled or tracked.card_owed or tracked.suspect,
            tracked.wants_pull,
            msgspec.msgpack.encode(tracked),
        )

    def drop(self, local: LocalSession) -> None:
        self._run("DELETE FROM sessions WHERE id = ? AND folder = ?", local.id, local.folder)

    def distrust_all(self) -> None:
        """For a store that was emptied or made anew: everything has to be compared with it."""
        with self._transaction():
            self.note(Topic.HOST, "generation", self.generation() + 1)
            for tracked in self._select("1"):
                self._save(msgspec.structs.replace(tracked, suspect=True, card_objects=()))

    def fact(self, topic: Topic, subject: str, kind: type[T]) -> T | None:
        rows = self._run("SELECT value FROM facts WHERE topic = ? AND subject = ?", topic, subject)
        return _decode(rows[0][0], kind) if rows else None

    def facts(self, topic: Topic, kind: type[T]) -> dict[str, T]:
        rows = self._run("SELECT subject, value FROM facts WHERE topic = ?", topic)
        values = ((subject, _decode(value, kind)) for subject, value in rows)
        return {subject: value for subject, value in values if value is not None}

    def note(self, topic: Topic, subject: str, value: object) -> None:
        """Set a fact, or clear it with ``None``."""
        if value is None:
            self._run("DELETE FROM facts WHERE topic = ? AND subject = ?", topic, subject)
        else:
            encoded = msgspec.msgpack.encode(value)
            self._run("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", topic, subject, encoded)

    def _select(self, condition: str, *values: object) -> list[SessionState]:
        generation = self.generation()
        rows = self._run(f"SELECT tracked FROM sessions WHERE {condition}", *values)
        found = filter(None, (_decode(row[0], SessionState) for row in rows))
        return [msgspec.structs.replace(tracked, generation=generation) for tracked in found]

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._guard:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._unusable(error) from error

    def _open(self, path: Path) -> sqlite3.Connection:
        try:
            db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise UsageError(f"{path} was written by a newer sessync. Upgrade sessync.")
            if version < VERSION:
                db.executescript(_SCHEMA)
            db.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.OperationalError as error:
            raise self._unusable(error) from error
        except sqlite3.DatabaseError:
            log.warning("the local state was damaged, so it is being rebuilt from the store")
            for part in path.parent.glob(f"{path.name}*"):
                part.unlink()
            return self._open(path)
        return db

    def _unusable(self, error: sqlite3.Error) -> SessyncError:
        return SessyncError(
            f"The local state in {self.directory} can't be used: {error}. Check its disk and "
            "permissions. Removing state.db there is safe."
        )


def _decode(value: bytes, kind: type[T]) -> T | None:
    """What can't be read counts as never stored."""
    try:
        return msgspec.msgpack.decode(value, type=kind)
    except ValueError:
        return None
