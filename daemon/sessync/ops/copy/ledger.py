"""What earlier runs found old ids to become under a new key. It spares a later run the reading."""

import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from sessync import log
from sessync.sync.local.cache_file import CacheFile, CacheUnusableError

T = TypeVar("T")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS renamed (
    subject TEXT, old TEXT, new TEXT, PRIMARY KEY (subject, old)) WITHOUT ROWID
"""
_SAVE_SECONDS = 1


class Ledger:
    """A cache: an id from it counts only once the destination is seen to hold that id.

    With no ``path`` it remembers only for this run. Safe to share between threads.
    """

    def __init__(self, path: Path | None) -> None:
        self._file = path and CacheFile(path, _SCHEMA)
        self._unsaved: dict[str, dict[str, str]] = {}
        self._saved_at = time.monotonic()
        self._lock = threading.RLock()

    def recall(self, subject: str) -> dict[str, str]:
        query = "SELECT old, new FROM renamed WHERE subject = ?"
        with self._lock:
            saved = self._use(lambda db: db.execute(query, (subject,)).fetchall())
            return dict(saved or ()) | self._unsaved.get(subject, {})

    def note(self, subject: str, renamed: Mapping[str, str]) -> None:
        with self._lock:
            self._unsaved.setdefault(subject, {}).update(renamed)
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self.save()

    def save(self) -> None:
        with self._lock:
            rows = [(s, *pair) for s, own in self._unsaved.items() for pair in own.items()]
            query = "REPLACE INTO renamed VALUES (?, ?, ?)"
            if self._file and rows and self._use(lambda db: db.executemany(query, rows)):
                self._unsaved.clear()
            self._saved_at = time.monotonic()

    def _use(self, job: Callable[[sqlite3.Connection], T]) -> T | None:
        try:
            return self._file.use(job) if self._file else None
        except CacheUnusableError as error:
            log.warning("the next copy will read the whole source again", error=str(error))
            self._file = None
            return None
