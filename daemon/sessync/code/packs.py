"""Write git packs, and measure one before git is let near it."""

import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from sessync.code.git import Git
from sessync.code.repository import ObjectFolder, as_lines

_OFFSET_DELTA, _ID_DELTA = 6, 7
_LEAST_OBJECT_BYTES = 1000
"""What an object counts for at least, so that a limit on their size bounds their number too."""
_READ_BYTES = 4096
_LEAN = {"pack.threads": "1", "pack.windowMemory": "64m", "pack.deltaCacheSize": "16m"}


class BadPackError(Exception):
    """A pack is torn, or expands past a limit."""


def list_objects(git: Git, wanted: Collection[str], had: Collection[str]) -> bytes:
    """The objects that ``wanted`` commits reach and ``had`` commits or trees don't."""
    revisions = as_lines([*wanted, *(f"^{name}" for name in had)])
    return git.run("rev-list", "--objects", "--missing=allow-promisor", "--stdin", stdin=revisions)


def write_pack(
    objects: ObjectFolder, listing: bytes, pack: Path, *, like: Collection[str] = ()
) -> None:
    """Pack listed objects. They may be deltas on the files of the ``like`` commits."""
    edges = as_lines([f"-{commit}" for commit in like])
    with pack.open("wb") as file:
        objects.bare.with_settings(_LEAN).run(
            "pack-objects", "--quiet", "--stdout", "--delta-base-offset",
            stdin=edges + listing, stdout=file,
        )  # fmt: skip


def add_pack(git: Git, pack: Path, *options: str) -> None:
    """Add a pack's objects to the object folder that ``git`` uses."""
    with pack.open("rb") as file:
        git.run("index-pack", "--stdin", *options, stdin=file)


def unpacked_size(pack: Path, id_bytes: int, max_object: int, max_total: int) -> int:
    """The size of all of a pack's objects. Git itself would expand any, whatever its size."""
    with pack.open("rb") as file:
        try:
            signature, _, count = struct.unpack(">4sII", file.read(12))
            if signature != b"PACK":
                raise BadPackError("it is no git pack")
            total: int = count * _LEAST_OBJECT_BYTES
            for _ in range(count):
                if total > max_total:
                    break
                total += max(_skip_object(file, id_bytes, max_object) - _LEAST_OBJECT_BYTES, 0)
        except (struct.error, zlib.error, StopIteration):
            raise BadPackError("its pack is torn") from None
    if total > max_total:
        raise BadPackError("it expands past the size limit")
    return total


def _skip_object(file: BinaryIO, id_bytes: int, max_object: int) -> int:
    """Read past one object, as gitformat-pack(5) lays it out, and return its size."""
    header = (byte[0] for byte in iter(lambda: file.read(1), b""))
    first = next(header)
    kind, size = first >> 4 & 7, first & 15
    if first & 128:
        size |= _number(header) << 4
    if kind == _OFFSET_DELTA:
        _number(header)
    elif kind == _ID_DELTA:
        file.read(id_bytes)
    if size <= max_object:
        start = iter(_inflate(file, size))
        if kind in (_OFFSET_DELTA, _ID_DELTA):
            _base_size, result_size = _number(start), _number(start)
            size = max(size, result_size)
    if size > max_object:
        raise BadPackError("it holds a file past the size limit")
    return size


def _number(data: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = next(data)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise BadPackError("its pack is torn")


def _inflate(file: BinaryIO, size: int) -> bytes:
    """Read past a zlib stream that should hold ``size`` bytes, and return its first few."""
    stream, start = zlib.decompressobj(), b""
    while not stream.eof:
        packed = file.read(_READ_BYTES)
        data = stream.decompress(packed)
        size -= len(data)
        if not packed or size < 0:
            raise BadPackError("its pack is torn")
        start += data[: 20 - len(start)]
    file.seek(-len(stream.unused_data), 1)
    return start
