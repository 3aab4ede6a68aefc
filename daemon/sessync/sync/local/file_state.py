"""The part of a local file that is stored, and how the file compares with it now."""

import enum
import os
import zlib
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from sessync.claude.files import Stats
from sessync.system.files import CHUNK_BYTES, chunks, open_own

TAIL_BYTES = 64 << 10
OUTDATED = "outdated"
"""The file is absent or equals some other version, so a pull has to replace it."""
KEPT = "kept"
"""The file is left over from another version, and the tip has none in its place."""

Stamp = tuple[int, int, int, int]


def stamp_of(info: os.stat_result) -> Stamp:
    """Identify a version of a file. Any write changes it: no program can set ``ctime`` back."""
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def signature_of(files: Stats) -> int:
    return signature_of_stamps({path: stamp_of(info) for path, info in files.items()})


def signature_of_stamps(stamps: dict[str, Stamp]) -> int:
    return zlib.crc32(repr(sorted(stamps.items())).encode())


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


class Change(enum.Enum):
    NONE = enum.auto()
    APPENDED = enum.auto()
    REWRITTEN = enum.auto()


def compare(path: Path, info: os.stat_result, known: FileState | None, *, quick: bool) -> Change:
    """How a file differs from its stored part. ``quick`` checks only that part's end, if large."""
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


def measure(path: Path, size: int, known: FileState | None = None) -> FileState:
    """The state of a file's first ``size`` bytes. Those that are ``known`` aren't read again."""
    state = known or FileState()
    with open_own(path) as file:
        for chunk in chunks(file, state.size, size):
            state = state.extended(chunk)
    return state


def set_aside(path: Path, source: str, size: int | None = None) -> FileState:
    """The state of a file that is not the tip's version, and that needn't be sent as it is."""
    state = measure(path, path.lstat().st_size if size is None else size)
    return replace(state, source=source)


def _crc(file: BinaryIO, start: int, end: int) -> int:
    crc = 0
    for chunk in chunks(file, start, end):
        crc = zlib.crc32(chunk, crc)
    return crc
