"""What sessync keeps about one checkout, outside it."""

import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from sessync.code.snapshot import Snapshot
from sessync.system.files import make_folder, write_file
from sessync.system.locks import locked

_Kept = TypeVar("_Kept")


class Last(msgspec.Struct, frozen=True):
    """The snapshot that this checkout took or applied last, which its next one follows."""

    snapshot: Snapshot
    taken_here: bool
    work: str
    """The checkout's ``work`` commit then. After applying it may differ from the snapshot's, as
    where this host ignores a file that the other one doesn't."""
    key: str
    """The checkout's ``State.key`` then. While it stays the same there is nothing to save."""


class Folders:
    """``cache`` may be lost at any time. ``records`` holds the undo records, and ``Last``."""

    def __init__(self, top: Path, cache_root: Path, records_root: Path, *private: Path) -> None:
        self.roots = tuple(path.absolute() for path in (cache_root, records_root, *private))
        """What no snapshot takes new files from, or writes to, if it is inside the checkout."""
        name = hashlib.sha256(bytes(top)).hexdigest()[:16]
        self.cache = self.roots[0] / f"{name}.cache"
        self.records = self.roots[1] / name
        self.scratch = self.cache / "scratch"
        self.blobs = self.cache / "blobs"
        """An object folder with the content of changed files."""
        self.last_objects = self.cache / "last"
        """An object folder with the rest of the last snapshot, for a delta to build on."""

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep other sessync processes from this checkout, and provide an empty ``scratch``."""
        make_folder(self.records)
        with locked(self.records / "lock"):
            self.empty(self.scratch)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def empty(self, folder: Path) -> None:
        """Remove all that is in the cache, or in a folder of it."""
        shutil.rmtree(folder, ignore_errors=True)
        make_folder(self.cache)
        self.scratch.mkdir(exist_ok=True)

    def last(self) -> Last | None:
        return read(self.records / "last", Last)

    def set_last(self, last: Last | None) -> None:
        write_file(self.records / "last", msgspec.msgpack.encode(last))

    def identity(self, clone: str) -> str:
        """A random id, which lasts while ``clone`` does. A new clone here has held no snapshot."""
        if (kept := read(self.records / "identity", tuple[str, str])) and kept[0] == clone:
            return kept[1]
        with self.in_use():
            kept = read(self.records / "identity", tuple[str, str])
            if not kept or kept[0] != clone:
                self.set_last(None)
                self.empty(self.cache)
                kept = clone, secrets.token_hex(8)
                write_file(self.records / "identity", msgspec.msgpack.encode(kept))
        return kept[1]

    def recall(self, name: str, kind: type[_Kept]) -> _Kept | None:
        return read(self.cache / name, kind)

    def remember(self, name: str, value: object) -> None:
        (self.cache / name).write_bytes(msgspec.msgpack.encode(value))

    def forget(self, name: str) -> None:
        (self.cache / name).unlink(missing_ok=True)


def read(path: Path, kind: type[_Kept]) -> _Kept | None:
    """What a file holds, unless it is missing or torn."""
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
