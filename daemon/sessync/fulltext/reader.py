"""Turn commits into passages, going on from those that were read before."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from sessync.claude.entries import MAX_LINE_BYTES
from sessync.claude.files import TRANSCRIPT
from sessync.claude.messages import fields_of, is_shown, read_message
from sessync.claude.side_files import SAVED, agent_id_of
from sessync.fulltext.passages import Passage, Source, clean, texts_of
from sessync.fulltext.trail import Change, Footprint, Trail
from sessync.remap.origin import Origin
from sessync.store.commit import ROOT, Commit, Header

_OVERLAP_BYTES = 256
"""Of a saved output, read again with its next part, so that a match may span the two."""


class _File(msgspec.Struct):
    lines: int = 0
    tail: bytearray = msgspec.field(default_factory=bytearray)


class Reader:
    """Adds to the trail that it is given."""

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._numbers = {commit.id: number for number, commit in enumerate(trail.commits)}
        self._at: int | None = None
        self._files: dict[str, _File] = {}

    def has_read(self, commit_id: str) -> bool:
        return commit_id in self._numbers

    def can_read(self, commit: Commit) -> bool:
        parent = commit.header.parent
        return not self.has_read(commit.id) and (parent == ROOT or self.has_read(parent))

    def read(self, commit: Commit) -> Iterator[Passage]:
        """The caller must take every passage."""
        header, parent = commit.header, self._numbers.get(commit.header.parent)
        self._go_to(parent)
        self._at = self._numbers[commit.id] = len(self._trail.commits)
        changes: dict[str, Change] = {}
        self._trail.commits.append(Footprint(commit.id, parent, _trimmed(header), changes))
        time_ms = header.summary.activity or header.time
        for record, data in commit.changes():
            path, is_saved = record.path, record.path.startswith(SAVED)
            if not (is_saved or path == TRANSCRIPT or agent_id_of(path)):
                continue
            keep = 0 if record.remove else record.keep
            if keep is not None:
                self._files[path] = _File(keep)
            file = self._files.setdefault(path, _File())
            host = header.origin.host
            blank = Passage(self._at, path, file.lines, "", time_ms, host, Source.RESULT, "", "")
            yield from _saved(blank, file, data) if is_saved else self._lines(blank, file, data)
            change = _change(keep, file.lines, data, is_saved=is_saved)
            _apply(change, file)
            changes[path] = _joined(changes.get(path), change)

    def _go_to(self, number: int | None) -> None:
        """Take up the files as they were after a commit."""
        if number != self._at:
            self._files = {}
            for earlier in reversed(list(self._trail.back_from(number))):
                for path, change in self._trail.commits[earlier].changes.items():
                    _apply(change, self._files.setdefault(path, _File()))

    def _lines(self, blank: Passage, file: _File, data: bytes) -> Iterator[Passage]:
        """A last line with no newline is read now if it can be, and again when that comes."""
        lines = data.split(b"\n")
        if file.tail and (len(lines) > 1 or data.rstrip().endswith(b"}")):
            lines[0] = bytes(file.tail) + lines[0]
        for number, line in enumerate(lines, file.lines):
            fields = fields_of(line) if 0 < len(line) < MAX_LINE_BYTES else None
            if fields and is_shown(fields):
                message = read_message(fields)
                time_ms = message.time_ms or blank.time_ms
                place = replace(blank, line=number, uuid=clean(message.uuid), time_ms=time_ms)
                for part in message.parts:
                    if part.saved:
                        self._trail.citations.setdefault(SAVED + part.saved.name, place)
                for source, tool, text in texts_of(message):
                    if text:
                        yield replace(place, source=source, tool=clean(tool), text=clean(text))


def _saved(blank: Passage, file: _File, data: bytes) -> Iterator[Passage]:
    if data and b"\0" not in data:  # Images and PDFs are saved there too.
        yield replace(blank, text=clean((file.tail + data).decode(errors="replace")))


def _change(keep: int | None, lines_before: int, data: bytes, *, is_saved: bool) -> Change:
    added = data.count(b"\n")
    if is_saved:
        return Change(keep, lines_before + added, data[-_OVERLAP_BYTES:])
    tail = data[data.rfind(b"\n") + 1 :]
    return Change(keep, lines_before + added, tail, extends_tail=keep is None and not added)


def _joined(first: Change | None, second: Change) -> Change:
    """Two records for one file in one commit, as one change."""
    if first is None:
        return second
    keep = min((one.keep for one in (first, second) if one.keep is not None), default=None)
    if second.extends_tail:
        return Change(keep, second.lines, first.tail + second.tail, first.extends_tail)
    return replace(second, keep=keep)


def _apply(change: Change, file: _File) -> None:
    file.lines = change.lines
    if not change.extends_tail:
        file.tail.clear()
    if len(file.tail) < MAX_LINE_BYTES:
        file.tail += change.tail


def _trimmed(header: Header) -> Header:
    cuts = (r for r in header.records if r.path == TRANSCRIPT and r.keep is not None)
    origin = Origin(host=header.origin.host, from_sdk=header.origin.from_sdk)
    return replace(header, origin=origin, records=tuple(cuts))
