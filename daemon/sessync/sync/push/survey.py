"""Which stored commits the local files agree with, and what the local transcript amounts to."""

from collections.abc import Iterator
from pathlib import Path

from sessync.claude.entries import without_added
from sessync.claude.files import TRANSCRIPT, Stats
from sessync.claude.summary import Summarizer
from sessync.store.commit import ROOT
from sessync.store.names import Segment, ends_of
from sessync.store.objects import Node, SessionObjects
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.push.compare import Cursor, Cursors, walk
from sessync.system.files import chunks, open_own

_ADDED_BYTES = 4096


class Survey:
    """Compares a session's ``files`` with stored commits. It only reads."""

    def __init__(self, host: Host, state: SessionState, files: Stats) -> None:
        self._host, self._state, self.files = host, state, files
        self.base: Node | None = None
        """The commit whose transcript is the longest prefix of the local one."""
        self.cursors: Cursors = {}
        """At ``base``."""
        self.transcript_at: dict[str, Cursor] = {}
        self.stored: set[str] = set()
        """Files whose every local byte is in some version."""

    def run(
        self, objects: SessionObjects, segments: list[Segment], start: Node | None, cursors: Cursors
    ) -> "Survey":
        """Go through the descendants of ``start``, whose files agree as far as ``cursors`` say."""
        self.base, self.cursors = start, cursors
        best = (cursors.get(TRANSCRIPT, Cursor()).offset, True, start.header.depth if start else 0)
        ends = ends_of(segments)
        for node, at in walk(
            objects, segments, (start.id if start else ROOT, cursors), self.locate
        ):
            transcript = self.transcript_at[node.id] = at.get(TRANSCRIPT, Cursor())
            for path in {record.path for record in node.header.records} & self.files.keys():
                if at[path].covers or self.holds_all(path, at[path]):
                    self.stored.add(path)
            # A partial commit is no version, so one that is, and holds as much, is the better base.
            is_apt = not node.header.partial or (node.id in ends and self._is_own(node))
            reach = transcript.offset, is_apt, node.header.depth
            if reach > best and self._can_build_on(node, transcript):
                best, self.base, self.cursors = reach, node, at
        return self

    def holds_all(self, path: str, cursor: Cursor, size: int | None = None) -> bool:
        """Whether a stored version is the local file, or its first ``size`` bytes."""
        size = self.files[path].st_size if size is None else size
        if not cursor.is_prefix or cursor.offset >= size:
            return cursor.is_prefix
        is_near_end = path == TRANSCRIPT and size - cursor.offset < _ADDED_BYTES
        return is_near_end and not without_added(b"".join(self.read(cursor.offset, size)))

    def summarize(
        self, summarizer: Summarizer, start: int = 0, end: int | None = None
    ) -> Summarizer:
        """Feed it a range of the transcript."""
        for chunk in self.read(start, self.files[TRANSCRIPT].st_size if end is None else end):
            summarizer.feed(chunk)
        return summarizer

    def read(self, start: int, end: int) -> Iterator[bytes]:
        with open_own(self.path(TRANSCRIPT)) as file:
            yield from chunks(file, start, end)

    def path(self, logical: str) -> Path:
        return self._host.claude.path(self._state.local, logical)

    def locate(self, logical: str) -> Path | None:
        return self.path(logical) if logical in self.files else None

    def _is_own(self, node: Node) -> bool:
        origin = node.header.origin
        return (origin.host, origin.local_id) == (self._host.settings.host, self._state.id)

    def _can_build_on(self, node: Node, cursor: Cursor) -> bool:
        """A line is remapped from the origin that began it, so no other place may finish it."""
        is_own = node.header.origin.cwd in self._state.origin.dirs
        whole_lines = cursor.offset == cursor.line_start
        return cursor.is_prefix and (whole_lines or is_own or self.holds_all(TRANSCRIPT, cursor))
