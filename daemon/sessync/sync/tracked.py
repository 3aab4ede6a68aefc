"""What this host remembers about a local session, and how its files compare with that."""

import enum
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from sessync.claude.files import LocalSession, Stats, open_own
from sessync.claude.summary import Summary
from sessync.remap.origin import Origin
from sessync.store.commit import ROOT, Header
from sessync.store.names import Lineage
from sessync.store.stream import Node

CHUNK_BYTES = 1 << 20
TAIL_BYTES = 64 << 10
OUTDATED = "outdated"
"""The file is absent or equals some other version, so a pull has to replace it."""
KEPT = "kept"
"""The file is left over from another version, and the tip has none in its place."""

Stamp = tuple[int, int, int, int]


def stamp_of(info: os.stat_result) -> Stamp:
    """Changes with any write, since no program can set ``ctime`` back."""
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def signature_of(files: Stats) -> int:
    return zlib.crc32(repr(sorted((p, stamp_of(info)) for p, info in files.items())).encode())


class FileState(msgspec.Struct, frozen=True, omit_defaults=True):
    """The part of a local file that the store holds."""

    size: int = 0
    crc: int = 0
    tail_size: int = 0
    tail_crc: int = 0
    """Of the last ``tail_size`` bytes, for a quick check while a large file grows."""
    open_line: int = 0
    """The length of an unfinished last line."""
    stamp: Stamp | None = None
    """The file's stamp when all of it was last known to be stored."""
    source: str = ""
    """Set if the stored bytes are not the tip's version of the file, so that appending to the tip
    would be wrong: the absorbed tip that they came from, ``OUTDATED`` or ``KEPT``."""

    def extended(self, data: bytes) -> "FileState":
        if not data:
            return self
        tail = data[-TAIL_BYTES:]
        grows = self.tail_size + len(data) <= TAIL_BYTES
        newline = data.rfind(b"\n")
        return FileState(
            size=self.size + len(data),
            crc=zlib.crc32(data, self.crc),
            tail_size=len(tail) + (self.tail_size if grows else 0),
            tail_crc=zlib.crc32(tail, self.tail_crc if grows else 0),
            open_line=len(data) - newline - 1 if newline >= 0 else self.open_line + len(data),
        )


class Pulled(msgspec.Struct, frozen=True):
    """The state before the last fast-forward, which a CLI that started just then still has."""

    tip: str
    leaves: tuple[str, ...]
    size: int
    """Of the transcript after the fast-forward."""


class Tracked(msgspec.Struct, omit_defaults=True):
    folder: str
    id: str
    session: str
    """The id in the store. It differs from ``id`` for a sibling."""
    lineage: Lineage
    origin: Origin
    tip: str = ROOT
    header: Header | None = None
    """The tip's, without its records and marks."""
    files: dict[str, FileState] = {}
    signature: int = 0
    ref: str = ""
    added: bytes = b""
    """Title and tag lines that the last restore put at the transcript's end."""
    absorbed: tuple[str, ...] = ()
    """The tips whose side files the last restore united with this one's."""
    rules: tuple[tuple[str, str], ...] = ()
    """The remap rules of the last restore."""
    pulled: Pulled | None = None
    unheard: int = 0
    """The transcript before this offset holds lines that the running CLI never loaded."""
    replaces: tuple[str, ...] = ()
    """Lost commits that the upload under way makes up for."""
    suspect: bool = False
    """The files must be compared with the store before anything builds on them."""
    behind: bool = False
    """The transcript ends inside a later commit than the tip."""
    deleted: bool = False
    """The session was deleted from the store, and this copy hasn't gone on since."""
    pinned: bool = False
    """An old version that was asked for, and so is not fast-forwarded."""
    wants_pull: bool = False
    unsettled: bool = False
    """Commits were made since the files and the chain were last checked in full."""
    loose: int = 0
    labels: Summary | None = None
    """A title or tag from an absorbed branch, for cards."""
    card_owed: bool = False
    card_owed_at: float = 0
    card_at: float = 0
    card_objects: tuple[str, ...] = ()
    generation: int = 0
    """How often the store had been made anew when this was read."""

    @property
    def local(self) -> LocalSession:
        return LocalSession(self.folder, self.id)

    @property
    def is_sibling(self) -> bool:
        return self.id != self.session

    @property
    def depth(self) -> int:
        return self.header.depth if self.header else 0

    @property
    def summary(self) -> Summary:
        return self.header.summary if self.header else Summary()

    @property
    def node(self) -> Node | None:
        return Node(self.tip, self.header, self.lineage) if self.header else None

    def copy(self) -> "Tracked":
        return msgspec.structs.replace(self, files=dict(self.files))

    def reset_to(self, earlier: "Tracked") -> None:
        for name, value in msgspec.structs.asdict(earlier.copy()).items():
            setattr(self, name, value)

    def move_to(self, node: Node | None) -> None:
        self.tip, self.header = ROOT, None
        if node:
            self.tip, self.lineage = node.id, node.lineage
            self.header = msgspec.structs.replace(node.header, records=(), marks=b"")


class Change(enum.Enum):
    NONE = enum.auto()
    APPENDED = enum.auto()
    REWRITTEN = enum.auto()


def compare(path: Path, info: os.stat_result, known: FileState | None, *, quick: bool) -> Change:
    """With ``quick``, a large file that has grown is checked only where its stored part ends."""
    if known is None or info.st_size < known.size:
        return Change.REWRITTEN
    if known.stamp == stamp_of(info):
        return Change.NONE
    grew = info.st_size > known.size
    if grew and not known.size:
        return Change.APPENDED
    with open_own(path) as file:
        if quick and grew and known.size > CHUNK_BYTES:
            intact = _crc(file, known.size - known.tail_size, known.size) == known.tail_crc
        else:
            intact = _crc(file, 0, known.size) == known.crc
    if not intact:
        return Change.REWRITTEN
    return Change.APPENDED if grew else Change.NONE


def measure(path: Path, size: int) -> FileState:
    state = FileState()
    with open_own(path) as file:
        for chunk in chunks(file, 0, size):
            state = state.extended(chunk)
    return state


def set_aside(path: Path, source: str) -> FileState:
    """The state of a file that is not the tip's version, and that needn't be sent as it is."""
    return msgspec.structs.replace(measure(path, path.lstat().st_size), source=source)


def chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    while start < end and (data := os.pread(file.fileno(), min(CHUNK_BYTES, end - start), start)):
        start += len(data)
        yield data


def _crc(file: BinaryIO, start: int, end: int) -> int:
    crc = 0
    for chunk in chunks(file, start, end):
        crc = zlib.crc32(chunk, crc)
    return crc
