"""Commits, and the zstd frame that holds a run of them. docs/format.md describes the bytes."""

import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated

import msgspec
import zstandard

from sessync.claude.files import is_logical_path
from sessync.claude.summary import MARK_BYTES, Summary
from sessync.errors import DamagedError, NewerDataError
from sessync.remap.origin import Origin

FORMAT = 1
ROOT = "root"
"""The parent of a first commit."""
COMMIT_BYTES = 4 << 20
COMMIT_RECORDS = 2000
MAX_HEADER_BYTES = 4 << 20
MAX_FRAME_BYTES = 16 << 20

_BULK_BYTES = 256 << 10
_FOR_BULK = zstandard.ZstdCompressionParameters.from_level(
    1, window_log=22, min_match=6, write_content_size=True
)
"""On transcripts, about the speed of level 1 and the size of level 2."""
_LENGTH = struct.Struct(">I")
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """One change to one file. Its ``size`` bytes follow the header, in the records' order."""

    path: str
    size: _Count = 0
    keep: _Count | None = None
    """Lines to keep before appending: ``None`` keeps everything, and 0 replaces the file."""
    remove: bool = False
    mtime_ns: _Count = 0
    mode: _Count = 0
    """With ``mtime_ns``, set for rewind's backups only."""


class Left(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a conversation was last spoken in, and how it left the checkout there.

    A header has one only where its origin doesn't say the same.
    """

    mark: bytes = b""
    """The conversation that this is true of. A writer that adds to it may have kept the field."""
    host: str = ""
    config_dir: str = ""
    branch: str = ""
    head: str = ""
    edits: dict[str, str] = {}
    """A digest of each uncommitted file, by its path in the checkout. Empty for a deleted one."""

    def is_on(self, origin: Origin) -> bool:
        return (self.host, self.config_dir) == (origin.host, origin.config_dir)


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    session: str
    parent: str
    depth: _Count
    time: _Count
    origin: Origin
    summary: Summary
    records: tuple[Record, ...] = ()
    marks: bytes = b""
    """The marks of the messages that this commit adds."""
    replaces: tuple[str, ...] = ()
    """Other tips that this commit makes obsolete: merged memory, or history that was lost."""
    partial: bool = False
    """A rewrite goes on in the next commit, so this one is no version to restore."""
    ref: str = ""
    memory: str = ""
    """The memory that the session used."""
    left: Left | None = None


class Commit(msgspec.Struct, frozen=True):
    id: str
    header: Header
    encoded: bytes
    """The header's length, the header and the records' bytes: what the id is a hash of."""
    unknown_paths: frozenset[str] = frozenset()
    """Files that this version has no place for, which a newer one stored."""

    @property
    def payload(self) -> bytes:
        """All of its records' bytes."""
        return self.encoded[len(self.encoded) - sum(r.size for r in self.header.records) :]

    def changes(self) -> Iterator[tuple[Record, bytes]]:
        """Each record and its bytes, but for those of ``unknown_paths``."""
        start = len(self.encoded) - sum(record.size for record in self.header.records)
        for record in self.header.records:
            if record.path not in self.unknown_paths:
                yield record, self.encoded[start : start + record.size]
            start += record.size


Hasher = Callable[[bytes], str]
_header_decoder = msgspec.msgpack.Decoder(Header)


def left_by(header: Header) -> Left:
    origin, mark = header.origin, header.summary.mark
    if header.left and header.left.mark == mark:
        return header.left
    return Left(mark, origin.host, origin.config_dir, origin.branch, origin.head)


def build(header: Header, payloads: Sequence[bytes], hasher: Hasher) -> Commit:
    head = msgspec.msgpack.encode(header)
    encoded = b"".join([_LENGTH.pack(len(head)), head, *payloads])
    return Commit(hasher(encoded), header, encoded)


def rewritten(commit: Commit, fields: Mapping[str, object], hasher: Hasher) -> Commit:
    """The commit with other values in some of its header's fields, and so with another id."""
    body = _LENGTH.size + _LENGTH.unpack_from(commit.encoded)[0]
    head = with_values(commit.encoded[_LENGTH.size : body], fields)
    encoded = b"".join([_LENGTH.pack(len(head)), head, memoryview(commit.encoded)[body:]])
    return Commit(hasher(encoded), _header_decoder.decode(head), encoded, commit.unknown_paths)


def with_values(packed: bytes, fields: Mapping[str, object]) -> bytes:
    """Change those of the fields that a MessagePack map has. Unknown ones keep their bytes."""
    old = msgspec.msgpack.decode(packed, type=dict[str, msgspec.Raw])
    return msgspec.msgpack.encode({name: fields.get(name, raw) for name, raw in old.items()})


def pack(commits: Sequence[Commit]) -> bytes:
    """A commit is waited for, so it is compressed quickly. A pack is kept and downloaded."""
    if len(commits) > 1:
        return zstandard.compress(b"".join(commit.encoded for commit in commits), 9)
    if len(commits[0].encoded) < _BULK_BYTES:
        return zstandard.compress(commits[0].encoded, 3)
    return zstandard.ZstdCompressor(compression_params=_FOR_BULK).compress(commits[0].encoded)


def unpack(frame: bytes, hasher: Hasher, tip: str = "") -> list[Commit]:
    """Read untrusted bytes. Anything but an unbroken run of sound commits is ``DamagedError``.

    That is a ``NewerDataError`` if they end in the commit ``tip``, but are of a later version.
    """
    try:
        if not 0 < zstandard.frame_content_size(frame) <= MAX_FRAME_BYTES:
            raise DamagedError(f"it doesn't declare a size within {MAX_FRAME_BYTES >> 20} MiB")
        data = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
        try:
            commits = list(_split(data, hasher))
        except (DamagedError, ValueError):
            if _is_newer(data, hasher, tip):
                raise NewerDataError("a newer sessync wrote it") from None
            raise
    except (zstandard.ZstdError, struct.error, ValueError, RecursionError) as error:
        raise DamagedError("it can't be decoded") from error
    for parent, child in itertools.pairwise(commits):
        if (child.header.parent, child.header.depth) != (parent.id, parent.header.depth + 1):
            raise DamagedError("its commits don't form a chain")
    return commits


def _split(data: bytes, hasher: Hasher) -> Iterator[Commit]:
    start = 0
    while start < len(data):
        (length,) = _LENGTH.unpack_from(data, start)
        if length > MAX_HEADER_BYTES:
            raise DamagedError(f"a header is over {MAX_HEADER_BYTES >> 20} MiB")
        body = start + _LENGTH.size + length
        header = _header_decoder.decode(data[start + _LENGTH.size : body])
        end = body + sum(record.size for record in header.records)
        if header.version != FORMAT or end > len(data) or len(header.marks) % MARK_BYTES:
            raise DamagedError("a header doesn't fit its commit")
        unknown = frozenset(r.path for r in header.records if not is_logical_path(r.path))
        if any("\0" in path or {"", ".", ".."} & set(path.split("/")) for path in unknown):
            raise DamagedError("it names a file outside the session's own places")
        encoded = data[start:end]
        yield Commit(hasher(encoded), header, encoded, unknown)
        start = end


class _Part(msgspec.Struct):
    size: _Count = 0


class _Outline(msgspec.Struct):
    """The fields of a header that every version keeps."""

    version: int
    parent: str = ""
    records: tuple[_Part, ...] = ()


def _is_newer(data: bytes, hasher: Hasher, tip: str) -> bool:
    """Whether the commits are an unbroken run up to ``tip``, and one has a later version."""
    start, last, is_newer = 0, None, False
    while start < len(data):
        body = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
        try:
            outline = msgspec.msgpack.decode(data[start + _LENGTH.size : body], type=_Outline)
        except ValueError:
            return False
        is_newer |= outline.version > FORMAT
        if last not in (None, outline.parent):
            return False
        end = body + sum(part.size for part in outline.records)
        start, last = end, hasher(data[start:end])
    return is_newer and last == tip
