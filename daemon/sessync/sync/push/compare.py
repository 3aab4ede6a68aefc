"""Compare local files with stored commits, line by line, ignoring remapped fields."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from sessync.claude.entries import MAX_LINE_BYTES, is_added
from sessync.remap.lines import same_but_for_paths
from sessync.store.commit import ROOT, Commit, Record
from sessync.store.names import Segment
from sessync.store.objects import Node, SessionObjects
from sessync.system.files import open_own


class Cursor(msgspec.Struct, frozen=True):
    """How far a stored version of a file agrees with the local one."""

    lines: int = 0
    """Whole lines in the stored version."""
    matched: int = 0
    line_start: int = 0
    """The local offset after the matched lines."""
    offset: int = 0
    """The same, or further if the stored version ends in a torn line that the local one has too."""
    differs: bool = False
    covers: bool = False
    """They differ only in that the local file ends sooner."""
    torn: bytes = b""
    """The stored version's unfinished line, where only its end can show whether it matches."""

    @property
    def is_prefix(self) -> bool:
        return not self.differs and (not self.torn or self.offset > self.line_start)


UNKNOWN = Cursor(differs=True)
ABSENT = Cursor(differs=True)
"""For a stored file that this host lacks. Test for it by identity."""
Cursors = Mapping[str, Cursor]


def walk(
    objects: SessionObjects,
    segments: Sequence[Segment],
    start: tuple[str, Cursors],
    locate: Callable[[str], Path | None],
) -> Iterator[tuple[Node, Cursors]]:
    """Yield each descendant of the start commit, with a cursor for each of its files.

    ``segments`` come parents first. ``locate`` gives ``None`` for a file that isn't here.
    """
    at: dict[str, Cursors] = dict([start])
    unseen = Cursor() if start[0] == ROOT else UNKNOWN  # Before the root, every file is empty.
    branch_points = {segment.parent for segment in segments}
    for segment in objects.ahead(segments):
        cursors = at.get(segment.parent)
        for commit in objects.read(segment):
            if cursors is None:
                cursors = at.get(commit.id)
                continue
            cursors = _apply(commit, cursors, unseen, locate)
            if commit.id in branch_points:
                at[commit.id] = cursors
            yield Node(commit.id, commit.header, segment.lineage), cursors


def _apply(
    commit: Commit, before: Cursors, unseen: Cursor, locate: Callable[[str], Path | None]
) -> Cursors:
    cursors = dict(before)
    for record, data in commit.changes():
        if record.remove:
            cursors[record.path] = UNKNOWN
        elif (path := locate(record.path)) is None:
            cursors[record.path] = ABSENT
        else:
            try:
                with open_own(path) as file:
                    cursor = _cut(cursors.get(record.path, unseen), record, file)
                    cursors[record.path] = _advance(cursor, record.path, data, file)
            except (FileNotFoundError, PermissionError):
                cursors[record.path] = UNKNOWN
    return cursors


def _cut(cursor: Cursor, record: Record, file: BinaryIO) -> Cursor:
    if record.keep is None:
        return cursor
    if record.keep > cursor.matched:
        return replace(cursor, lines=record.keep, differs=True)
    for _ in range(record.keep):
        _next_line(file)
    return Cursor(record.keep, record.keep, file.tell(), file.tell())


def _advance(cursor: Cursor, path: str, data: bytes, file: BinaryIO) -> Cursor:
    count = data.count(b"\n")
    lines = cursor.lines + count
    if cursor.differs:
        return replace(cursor, lines=lines)
    if not cursor.torn and os.pread(file.fileno(), len(data), cursor.offset) == data:
        line_start = cursor.offset + data.rfind(b"\n") + 1 if count else cursor.line_start
        return Cursor(lines, cursor.matched + count, line_start, cursor.offset + len(data))

    matched, position = cursor.matched, cursor.line_start
    if cursor.offset - position + len(cursor.torn) > MAX_LINE_BYTES:
        return Cursor(lines, matched, position, position, differs=True)
    begun = cursor.torn or os.pread(file.fileno(), cursor.offset - position, position)
    file.seek(position)
    for stored in io.BytesIO(begun + data):
        local = _next_line(file)
        start = file.tell() - len(local)
        if stored.endswith(b"\n"):
            if not same_but_for_paths(path, stored, local):
                covers = stored.startswith(local) or same_but_for_paths(path, stored[:-1], local)
                return Cursor(lines, matched, position, position, differs=True, covers=covers)
            matched, position = matched + 1, file.tell()
        elif local.startswith(stored):
            return Cursor(lines, matched, start, start + len(stored))
        else:
            body = local.removesuffix(b"\n")
            end = start + len(body) if same_but_for_paths(path, stored, body) else start
            return Cursor(lines, matched, start, end, covers=stored.startswith(local), torn=stored)
    return Cursor(lines, matched, position, position)


def _next_line(file: BinaryIO) -> bytes:
    while (line := file.readline(MAX_LINE_BYTES)) and is_added(line):
        continue
    return line
