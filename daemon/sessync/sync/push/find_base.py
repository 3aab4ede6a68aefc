"""Find where local files stand in the commit tree, when local state can't say.

This serves a first sync, lost or cloned state, a lost reply, a rewritten transcript and a damaged
store alike. The result is a commit to build on, and the part of each file that it already holds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from sessync.claude.entries import read_entries, without_added
from sessync.claude.files import TRANSCRIPT, Stats
from sessync.claude.summary import Summarizer, Summary, split_marks
from sessync.store.commit import ROOT
from sessync.store.names import Segment, without_packed
from sessync.store.objects import Node, SessionObjects
from sessync.store.tree import Tree, load_tree
from sessync.sync.local.file_state import OUTDATED, Change, FileState, measure
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.push.compare import ABSENT, UNKNOWN, Cursor, Cursors, walk
from sessync.system.files import chunks, open_own

_ADDED_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Rewrite:
    """The next commit keeps this many of the tip's lines, and goes on from this summary."""

    keep: int
    summary: Summary


@dataclass(slots=True)
class _Survey:
    base: Node | None
    """The commit whose transcript is the longest prefix of the local one."""
    cursors: Cursors
    transcript_at: dict[str, Cursor] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    """Files whose every local byte is in some version."""


class Reconciler:
    def __init__(
        self, host: Host, objects: SessionObjects, tracked: SessionState, files: Stats
    ) -> None:
        self._host, self._objects, self._tracked, self._files = host, objects, tracked, files
        self._transcript = host.claude.path(tracked.local)

    def catch_up(self, changes: dict[str, Change]) -> None:
        """Move past those of the tip's descendants that the local files already hold."""
        tracked = self._tracked
        intact = {
            path: Cursor(line_start=known.size - known.open_line, offset=known.size)
            for path, known in tracked.files.items()
            if changes.get(path, Change.REWRITTEN) is not Change.REWRITTEN and not known.source
        }
        later = [s for s in self._open_segments(Tree()) if s.depth > tracked.depth]
        survey = self._survey(later, tracked.node, intact)
        survey.stored |= {path for path, change in changes.items() if change is Change.NONE}
        if survey.cursors is not intact or changes[TRANSCRIPT] is not Change.NONE:
            self._adopt(survey, unchanged=intact)
        tracked.wants_pull = True

    def from_scratch(self, *, rewritten: bool, stale_cli: bool) -> Rewrite | None:
        """Compare with every stored version.

        ``rewritten`` says that the transcript no longer starts with what the tip holds.
        ``stale_cli`` says that its new lines go on from where it stood before the last pull.
        """
        tracked, tree = self._tracked, load_tree(self._objects)
        # The plans are found by slugs, which a copy with no state has yet to learn.
        slugs = {slug for node in tree.nodes.values() for slug in node.header.summary.slugs}
        if slugs - set(tracked.summary.slugs):
            self._files.update(self._host.claude.files(tracked.local, slugs) | self._files)
        survey = self._survey(self._open_segments(tree), None, {})
        old, old_cursor = tracked.node, survey.transcript_at.get(tracked.tip)
        is_there = TRANSCRIPT in survey.stored
        tracked.wants_pull = bool(tree.nodes)

        if stale_cli and tracked.pulled and not is_there:
            fork_point = tree.nodes.get(tracked.pulled.tip)
            if fork_point and fork_point.id in survey.transcript_at:
                return self._branch_off(fork_point, survey, tracked.pulled.size)
        if old and old_cursor is None and not rewritten and not tracked.deleted:
            tracked.replaces = (*tracked.replaces, old.id)
        if survey.transcript_at and (replaced := self._replaced(tree, survey, rewritten)):
            return self._rewrite(replaced, survey)
        if rewritten:
            tracked.card_objects = ()  # They stay with the branch that this copy has left.
        self._adopt(survey, unchanged={})
        return None

    def shares_history(self) -> bool:
        survey = self._survey(self._open_segments(load_tree(self._objects)), None, {})
        return TRANSCRIPT in survey.stored or survey.cursors.get(TRANSCRIPT, UNKNOWN).offset > 0

    def conversation(self) -> tuple[Summary, set[bytes]]:
        summarizer = Summarizer()
        for chunk in self._read(0, self._files[TRANSCRIPT].st_size):
            summarizer.feed(chunk)
        summary, marks = summarizer.take()
        return summary, set(split_marks(marks))

    def _open_segments(self, tree: Tree) -> list[Segment]:
        listing = self._objects.listing
        return without_packed(
            s for s in listing.segments if listing.is_open(s.lineage) and s not in tree.unreadable
        )

    def _survey(self, segments: list[Segment], start: Node | None, cursors: Cursors) -> _Survey:
        survey = _Survey(start, cursors)
        best = (cursors.get(TRANSCRIPT, Cursor()).offset, start.header.depth if start else 0)
        origin = (start.id if start else ROOT, cursors)
        for node, at in walk(self._objects, segments, origin, self._locate):
            transcript = survey.transcript_at[node.id] = at.get(TRANSCRIPT, Cursor())
            for path in {record.path for record in node.header.records} & self._files.keys():
                if at[path].covers or self._holds_all(path, at[path]):
                    survey.stored.add(path)
            if (
                self._can_build_on(node, transcript)
                and (transcript.offset, node.header.depth) > best
            ):
                best = (transcript.offset, node.header.depth)
                survey.base, survey.cursors = node, at
        return survey

    def _can_build_on(self, node: Node, cursor: Cursor) -> bool:
        """A line is remapped from the origin that began it, so no other place may finish it."""
        is_own = node.header.origin.cwd in self._tracked.origin.dirs
        whole_lines = cursor.offset == cursor.line_start
        return cursor.is_prefix and (whole_lines or is_own or self._holds_all(TRANSCRIPT, cursor))

    def _holds_all(self, path: str, cursor: Cursor) -> bool:
        size = self._files[path].st_size
        if not cursor.is_prefix or cursor.offset >= size:
            return cursor.is_prefix
        is_near_end = path == TRANSCRIPT and size - cursor.offset < _ADDED_BYTES
        return is_near_end and not without_added(b"".join(self._read(cursor.offset, size)))

    def _replaced(self, tree: Tree, survey: _Survey, rewritten: bool) -> Node | None:
        """The tip that the local transcript is a new version of, rather than a branch beside."""
        tracked, at = self._tracked, survey.transcript_at
        shared = survey.cursors.get(TRANSCRIPT, Cursor()).offset
        own = tree.nodes.get(tracked.tip) if rewritten and not tracked.behind else None
        candidates = [
            node
            for node in ([own] if own else [fork.tip for fork in tree.conversations])
            if node.id in at and not at[node.id].is_prefix and at[node.id].offset >= shared
        ]
        if not candidates or (TRANSCRIPT in survey.stored and not own):
            return None
        summary, marks = self.conversation()
        for node in candidates:
            cursor, stored = at[node.id], node.header.summary
            if not summary.messages and stored.messages:
                continue
            if own and self._lacks_only_last_line(stored, cursor, TRANSCRIPT in survey.stored):
                return node
            if TRANSCRIPT in survey.stored or not stored.messages:
                continue
            if (own or stored.mark not in marks) and self._descends_from(stored, cursor, own):
                return node
        return None

    def _lacks_only_last_line(self, stored: Summary, cursor: Cursor, ends_there: bool) -> bool:
        """If a prompt is gone and other lines follow, an older copy was more likely continued."""
        missing = cursor.lines - cursor.matched + bool(self._tracked.files[TRANSCRIPT].open_line)
        ended_in_prompt = stored.messages and stored.prompt_mark == stored.mark
        return missing <= 1 and cursor.matched > 0 and (ends_there or not ended_in_prompt)

    def _descends_from(self, stored: Summary, cursor: Cursor, own: Node | None) -> bool:
        """An edit or a compaction keeps the last message, or names it. An older copy does not."""
        with open_own(self._transcript) as file:
            for entry in read_entries(file):
                if stored.leaf in (entry.uuid, entry.logical_parent_uuid):
                    return True
                is_new = file.tell() > cursor.line_start
                if own and is_new and entry.subtype == "compact_boundary":
                    return True
        return False

    def _rewrite(self, tip: Node, survey: _Survey) -> Rewrite:
        cursor, old = survey.transcript_at[tip.id], tip.header.summary
        # Seeded so that a title which is merely written again keeps the time it was set.
        kept = ("title", "title_at", "tag", "tag_at", "prompt_mark", "prompt_at", "first_prompt")
        summarizer = Summarizer(Summary(**{name: getattr(old, name) for name in kept}))
        for chunk in self._read(0, cursor.line_start):
            summarizer.feed(chunk)
        self._restart_from(tip, cursor, survey)
        return Rewrite(cursor.matched, summarizer.take()[0])

    def _branch_off(self, fork_point: Node, survey: _Survey, unheard: int) -> Rewrite:
        cursor = survey.transcript_at[fork_point.id]
        self._restart_from(fork_point, cursor, survey)
        self._tracked.unheard, self._tracked.card_objects = unheard, ()
        summary = msgspec.structs.replace(fork_point.header.summary, lines=cursor.matched)
        return Rewrite(cursor.matched, summary)

    def _restart_from(self, node: Node, cursor: Cursor, survey: _Survey) -> None:
        tracked = self._tracked
        if node.id != tracked.tip or tracked.suspect:
            tracked.files = _absent(survey) | {
                path: self._elsewhere(path) for path in survey.stored
            }
        tracked.files[TRANSCRIPT] = measure(self._transcript, cursor.line_start)
        tracked.move_to(node)
        tracked.behind, tracked.unheard = False, 0
        self._follow_project(0, cursor.line_start)

    def _adopt(self, survey: _Survey, unchanged: Cursors) -> None:
        tracked = self._tracked
        deleted_here = {p: known for p, known in tracked.files.items() if p not in self._files}
        files = (deleted_here if unchanged else {}) | _absent(survey)
        scanned = tracked.files[TRANSCRIPT].size if unchanged else 0
        for path in self._files:
            cursor = survey.cursors.get(path, UNKNOWN)
            if path in survey.stored and not self._holds_all(path, cursor):
                files[path] = self._elsewhere(path)
            elif cursor is unchanged.get(path):
                files[path] = tracked.files[path]
            elif cursor.is_prefix:
                size = self._files[path].st_size if self._holds_all(path, cursor) else cursor.offset
                files[path] = measure(self._host.claude.path(tracked.local, path), size)
        tracked.files, tracked.unheard = files, 0
        tracked.behind = bool(files.get(TRANSCRIPT, FileState()).source)
        end = files.get(TRANSCRIPT, FileState()).size
        if not tracked.behind and (held := survey.cursors.get(TRANSCRIPT, UNKNOWN).offset) < end:
            tracked.added = b"".join(self._read(held, end))
        tracked.move_to(survey.base)
        self._follow_project(scanned, end)
        if survey.base and survey.base.header.origin.host == self._host.settings.host:
            # This host may have died between the commit and its card.
            listing = self._objects.listing
            is_last = all(s.depth <= tracked.depth for s in listing.segments)
            witnessed = any(witness.commit == tracked.tip for witness in listing.witnesses)
            tracked.card_owed |= is_last and not witnessed

    def _elsewhere(self, path: str) -> FileState:
        local = self._host.claude.path(self._tracked.local, path)
        return msgspec.structs.replace(measure(local, self._files[path].st_size), source=OUTDATED)

    def _follow_project(self, start: int, end: int) -> None:
        tracked, origin = self._tracked, self._tracked.origin
        summarizer = Summarizer(folder=tracked.folder, cwd=origin.cwd, dirs=origin.dirs)
        for chunk in self._read(start, end):
            summarizer.feed(chunk)
        cwd, dirs = summarizer.cwd or "", tuple(summarizer.dirs)
        tracked.origin = msgspec.structs.replace(origin, cwd=cwd, dirs=dirs)

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        with open_own(self._transcript) as file:
            yield from chunks(file, start, end)

    def _locate(self, path: str) -> Path | None:
        return self._host.claude.path(self._tracked.local, path) if path in self._files else None


def _absent(survey: _Survey) -> dict[str, FileState]:
    paths = (path for path, cursor in survey.cursors.items() if cursor is ABSENT)
    return dict.fromkeys(paths, FileState(source=OUTDATED))
