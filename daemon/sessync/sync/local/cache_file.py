"""A sqlite file beside the state that holds only what the store can give again."""

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import zstandard

from sessync import log
from sessync.errors import SessyncError

T = TypeVar("T")

_WAIT_SECONDS = 60
_NOT_THE_FILES_FAULT = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_CANTOPEN,
}


class CacheUnusableError(SessyncError):
    """The file can't be used even when made anew, as on a full or read-only disk."""


class _OtherSchemaError(Exception):
    """Another version of sessync made the file."""


class CacheFile:
    """Private, shared between processes, and safe to remove or damage at any time.

    What is deleted is overwritten. There is no write-ahead log, which would keep a copy of it.
    """

    def __init__(self, path: Path, schema: str) -> None:
        self.path, self._schema = path, schema
        self._version = zlib.crc32(schema.encode()) >> 1

    def use(self, job: Callable[[sqlite3.Connection], T]) -> T:
        """Run a job and commit. If the file proves damaged, run it again on an empty one."""
        damage = (sqlite3.Error, zstandard.ZstdError, msgspec.DecodeError, _OtherSchemaError)
        for is_last_try in (False, True):
            try:
                with self._connected() as db:
                    return job(db)
            except damage as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if is_last_try or code in _NOT_THE_FILES_FAULT:
                    raise self._unusable(error) from error
                log.debug("a cache is being rebuilt", file=self.path.name)
                self.remove()
        raise AssertionError

    def remove(self) -> bool:
        """Return whether there was a file."""
        existed = self.path.exists()
        try:
            for suffix in ("", "-journal"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        except OSError as error:
            raise self._unusable(error) from error
        return existed

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Never opened if it exists: closing a descriptor would drop sqlite's locks on the file.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise self._unusable(error) from error
        connection = sqlite3.connect(
            self.path, timeout=_WAIT_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False
        )
        with contextlib.closing(connection) as db, db:
            db.execute("PRAGMA secure_delete = ON")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if not version:
                set_version = f"PRAGMA user_version = {self._version}"
                db.executescript(f"BEGIN IMMEDIATE; {self._schema}; {set_version}; COMMIT")
            elif version != self._version:
                raise _OtherSchemaError
            yield db

    def _unusable(self, error: Exception) -> CacheUnusableError:
        return CacheUnusableError(
            f"{self.path} can't be used: {error}. Check its disk's free space and permissions. "
            "Removing the file is safe."
        )


def scrub(db: sqlite3.Connection) -> None:
    """Commit, and write the file anew, so that no page keeps a trace of deleted rows."""
    db.commit()
    db.execute("VACUUM")


def packed(data: bytes) -> bytes:
    """Compressed, and with a checksum: sqlite itself doesn't notice damage inside a value."""
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def unpacked(frame: object) -> bytes:
    if not isinstance(frame, bytes):
        raise zstandard.ZstdError("a value has the wrong type")
    return zstandard.decompress(frame)
