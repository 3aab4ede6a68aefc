"""The names in both stores, grouped by what they belong to, and kept out of memory."""

import enum
import sqlite3
import threading
from collections.abc import Iterable, Iterator

import msgspec

from sessync.errors import SessyncError

_BATCH = 500


class Side(enum.IntEnum):
    SOURCE = 0
    DEST = 1


class Part(msgspec.Struct, frozen=True):
    """Objects that are copied together, such as a session's commits and cards."""

    kind: str
    subject: str
    """What they belong to: a session's token, a memory's key, or a ref's hash."""
    sizes: dict[str, int]
    """The stored bytes of each, by name, in order."""


class Inventory:
    """Both stores as they were listed. Safe to share between threads."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # A file that has no name.
        self._lock = threading.Lock()
        self._ask(
            "CREATE TABLE names (side, kind, subject, name, size, "
            "PRIMARY KEY (side, kind, subject, name)) WITHOUT ROWID"
        )

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def add(self, side: Side, kind: str, subject: str, name: str, size: int) -> None:
        self._ask("REPLACE INTO names VALUES (?, ?, ?, ?, ?)", side, kind, subject, name, size)

    def drop(self, part: Part, names: Iterable[str]) -> None:
        """Forget objects that were removed from the destination."""
        where = "side = ? AND kind = ? AND subject = ? AND name = ?"
        for name in names:
            self._ask(f"DELETE FROM names WHERE {where}", Side.DEST, part.kind, part.subject, name)
            part.sizes.pop(name, None)

    def part(self, side: Side, kind: str, subject: str) -> Part:
        query = "SELECT name, size FROM names WHERE side = ? AND kind = ? AND subject = ?"
        rows = self._ask(f"{query} ORDER BY name", side, kind, subject)
        return Part(kind, subject, {str(name): int(size) for name, size in rows})

    def subjects(self, side: Side, kind: str) -> Iterator[list[str]]:
        """All of a kind, a few hundred at a time."""
        query = (
            "SELECT DISTINCT subject FROM names WHERE side = ? AND kind = ? AND subject > ? "
            f"ORDER BY subject LIMIT {_BATCH}"
        )
        batch = [""]
        while batch := [str(row[0]) for row in self._ask(query, side, kind, batch[-1])]:
            yield batch

    def parts(self, side: Side, kind: str) -> Iterator[Part]:
        return (self.part(side, kind, s) for batch in self.subjects(side, kind) for s in batch)

    def source_bytes(self) -> int:
        return int(self._ask("SELECT total(size) FROM names WHERE side = ?", Side.SOURCE)[0][0])

    def _ask(self, query: str, *values: object) -> list[tuple[str | int, ...]]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise SessyncError(
                f"Can't keep the list of objects in a temporary file: {error}. "
                "Set TMPDIR to a folder with free space."
            ) from error
