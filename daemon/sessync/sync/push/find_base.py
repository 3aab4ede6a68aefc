"""Find the commit that a push builds on, and the part of each file that it already holds.

One comparison serves a first sync, lost or cloned state, a lost reply, a rewritten transcript and a
damaged store alike. No state is saved here.
"""

import contextlib

from msgspec.structs import replace

from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import Summarizer, Summary
from sessync.store.cards import CardState, lacks_card
from sessync.store.deletion import deleted_marks
from sessync.store.names import Lineage, Segment, without_packed
from sessync.store.objects import Node, SessionObjects
from sessync.store.tree import around_damage, load_tree
from sessync.store.writer import can_extend
from sessync.sync.local.file_state import OUTDATED, Change, FileState, compare, measure, set_aside
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState, Stored
from sessync.sync.local.stale_cli import Continues
from sessync.sync.push.compare import ABSENT, UNKNOWN, Cursor, Cursors
from sessync.sync.push.observe import Observed
from sessync.sync.push.plan import Base, ChangedMeanwhileError, Check, Cut, Mode
from sessync.sync.push.rewrites import replaced_tip, summary_of_kept
from sessync.sync.push.survey import Survey


def find_base(
    host: Host,
    objects: SessionObjects,
    state: SessionState,
    seen: Observed,
    check: Check,
    mode: Mode,
) -> Base:
    """Check the state against the store as far as ``check`` says, going round damaged objects."""
    if check is Check.TRUST:
        return Base(objects, state, seen.files)

    def find() -> Base:
        is_known = state.header or objects.listing.items
        own = objects if is_known else _tenant(host, objects, state, seen)
        keeps_lineage = state.lineage.scope and own is objects
        lineage = state.lineage if keeps_lineage else Lineage(own.scope or "")
        return _Search(host, own, state.with_stored(lineage=lineage), seen).run(check, mode)

    base = objects.retry_if_listing_changed(lambda: around_damage(objects, find, whole=False))
    found = replace(base.state, needs_compare=False)
    if seen.continues is Continues.FROM_OLD_TIP or seen.changes[TRANSCRIPT] is Change.REWRITTEN:
        found = found.with_restored(pulled=None)
    return replace(base, state=found)


def _tenant(
    host: Host, objects: SessionObjects, state: SessionState, seen: Observed
) -> SessionObjects:
    """A session that began in the SDK adapter, and was restored here before state was lost."""
    for other in objects.sessions():
        survey = _survey_all(host, other, state, seen)
        if TRANSCRIPT in survey.stored or survey.cursors.get(TRANSCRIPT, UNKNOWN).offset:
            return other
        mark = survey.summarize(Summarizer()).take()[0].mark
        if mark and mark in deleted_marks(other, other.listing.deletions):
            return other
    return objects


def _survey_all(host: Host, objects: SessionObjects, state: SessionState, seen: Observed) -> Survey:
    segments = _open_segments(objects, *load_tree(objects).unreadable)
    return Survey(host, state, seen.files).run(objects, segments, None, {})


def _open_segments(objects: SessionObjects, *unreadable: Segment) -> list[Segment]:
    listing = objects.listing
    return without_packed(
        {s for s in listing.segments if listing.is_open(s.lineage)} - {*unreadable}
    )


class _Search:
    def __init__(
        self, host: Host, objects: SessionObjects, state: SessionState, seen: Observed
    ) -> None:
        self._host, self._objects, self._state, self._seen = host, objects, state, seen
        self._survey = Survey(host, state, seen.files)

    def run(self, check: Check, mode: Mode) -> Base:
        objects, state, listing = self._objects, self._state, self._objects.listing
        if check is Check.LIST and can_extend(objects, state.base):
            has_later = any(segment.depth > state.depth for segment in listing.segments)
            return self._base(self._catch_up() if has_later else state)
        if state.header and not listing.items:
            self._host.recheck_store()
        if listing.deletions and not (state.header and listing.is_open(state.lineage)):
            # Such as a commit that this host wrote before it had heard of the deletion.
            objects.store.delete_if_allowed([objects.prefix + i.name for i in listing.left_behind])
            mark = self._survey.summarize(Summarizer()).take()[0].mark
            was_deleted = Mode.AGAIN not in mode and mark in deleted_marks(
                objects, listing.deletions
            )
            if (
                was_deleted
                and TRANSCRIPT not in _survey_all(self._host, objects, state, self._seen).stored
            ):
                return self._base(self._staying_deleted())
            state = replace(state, stored=state.stored.at(None, state.files))
        lineage = Lineage(state.lineage.scope, max(listing.open_epoch, state.lineage.epoch))
        return self._compare(state.with_stored(lineage=lineage, deleted=False), mode)

    def _base(self, state: SessionState, cut: Cut | None = None) -> Base:
        return Base(self._objects, state, self._survey.files, cut)

    def _staying_deleted(self) -> SessionState:
        state, survey = self._state, self._survey
        self._objects.store.delete_if_allowed(state.card.objects)
        files = {path: measure(survey.path(path), i.st_size) for path, i in survey.files.items()}
        return replace(
            state.with_restored(pulled=None),
            stored=Stored(state.lineage, files=files, deleted=True),
            card=CardState(),
            needs_verify=False,
            wants_pull=False,
        )

    def _catch_up(self) -> SessionState:
        """Move past those of the tip's descendants that the local files already hold."""
        state, changes = replace(self._state, wants_pull=True), self._seen.changes
        intact = {
            path: Cursor(line_start=known.size - known.open_line, offset=known.size)
            for path, known in state.files.items()
            if changes.get(path, Change.REWRITTEN) is not Change.REWRITTEN and not known.source
        }
        later = [s for s in _open_segments(self._objects) if s.depth > state.depth]
        before = self._measure_all(later, intact)
        survey = self._survey.run(self._objects, later, state.node, intact)
        survey.stored |= {path for path, change in changes.items() if change is Change.NONE}
        if survey.cursors is not intact or changes[TRANSCRIPT] is not Change.NONE:
            state = self._adopt(state, unchanged=intact)
        self._require_steady(before)
        return state

    def _compare(self, state: SessionState, mode: Mode) -> Base:
        """Compare the files with every stored version."""
        tree, survey, pulled = load_tree(self._objects), self._survey, state.restored.pulled
        # The plans are found by slugs, which a copy with no state has yet to learn.
        slugs = {slug for node in tree.nodes.values() for slug in node.header.summary.slugs}
        if slugs - set(state.summary.slugs):
            survey.files = self._host.claude.files(state.local, slugs) | survey.files
        segments = _open_segments(self._objects, *tree.unreadable)
        before = self._measure_all(segments, {})
        at = survey.run(self._objects, segments, None, {}).transcript_at
        state = replace(state, wants_pull=bool(tree.nodes))
        rewritten = self._seen.changes[TRANSCRIPT] is Change.REWRITTEN and TRANSCRIPT in state.files
        has_left = replace(state.card, objects=())  # Its cards stay with the branch that it was on.

        is_stale = (
            self._seen.continues is Continues.FROM_OLD_TIP and TRANSCRIPT not in survey.stored
        )
        if is_stale and pulled and pulled.tip in at and (parted := tree.nodes.get(pulled.tip)):
            summary = replace(parted.header.summary, lines=at[parted.id].matched)
            base = self._cut(replace(state, card=has_left), parted, summary, pulled.size)
        else:
            if state.header and state.tip not in at and not rewritten:
                state = state.with_stored(replaces=(*state.stored.replaces, state.tip))
            wrong = (
                tree.nodes.get(state.tip) if Mode.REPLACE_TIP in mode and state.tip in at else None
            )
            if tip := wrong or (replaced_tip(tree, survey, state, rewritten) if at else None):
                base = self._cut(state, tip, summary_of_kept(survey, tip, at[tip.id].line_start))
            else:
                state = replace(state, card=has_left) if rewritten else state
                base = self._base(self._adopt(state, unchanged={}))
        self._require_steady(before)
        return base

    def _cut(self, state: SessionState, node: Node, summary: Summary, unloaded: int = 0) -> Base:
        survey, cursor = self._survey, self._survey.transcript_at[node.id]
        kept, files = measure(survey.path(TRANSCRIPT), cursor.line_start), state.files
        if node.id != state.tip or state.needs_compare:
            files = self._absent() | {path: self._elsewhere(path) for path in survey.stored}
        stored = state.stored.at(node, {**files, TRANSCRIPT: kept})
        stored = replace(stored, ends_mid_commit=False, unloaded_bytes=unloaded)
        state = self._following_project(replace(state, stored=stored), 0, kept.size)
        return self._base(state, Cut(cursor.matched, kept, summary))

    def _adopt(self, state: SessionState, unchanged: Cursors) -> SessionState:
        """Stand on the survey's base. ``unchanged`` are the cursors that it started from."""
        survey = self._survey
        deleted_here = {p: known for p, known in state.files.items() if p not in survey.files}
        files = (deleted_here if unchanged else {}) | self._absent()
        for path, info in survey.files.items():
            cursor = survey.cursors.get(path, UNKNOWN)
            if path in survey.stored and not survey.holds_all(path, cursor):
                files[path] = self._elsewhere(path)
            elif cursor is unchanged.get(path):
                files[path] = state.files[path]
            elif cursor.is_prefix:
                size = info.st_size if survey.holds_all(path, cursor) else cursor.offset
                files[path] = measure(survey.path(path), size)

        scanned = state.files[TRANSCRIPT].size if unchanged else 0
        transcript = files.get(TRANSCRIPT, FileState())
        held = survey.cursors.get(TRANSCRIPT, UNKNOWN).offset
        if not transcript.source and held < transcript.size:
            state = state.with_restored(added=b"".join(survey.read(held, transcript.size)))
        stored = state.stored.at(survey.base, files)
        stored = replace(stored, unloaded_bytes=0, ends_mid_commit=bool(transcript.source))
        is_owed = survey.base and lacks_card(self._objects, survey.base, self._host.settings.host)
        state = replace(state, stored=stored, card=state.card.owed(bool(is_owed)))
        return self._following_project(state, scanned, transcript.size)

    def _absent(self) -> dict[str, FileState]:
        paths = (path for path, cursor in self._survey.cursors.items() if cursor is ABSENT)
        return dict.fromkeys(paths, FileState(source=OUTDATED))

    def _elsewhere(self, path: str) -> FileState:
        return set_aside(self._survey.path(path), OUTDATED, self._survey.files[path].st_size)

    def _following_project(self, state: SessionState, start: int, end: int) -> SessionState:
        origin = state.origin
        follower = Summarizer(folder=state.folder, cwd=origin.cwd, dirs=origin.dirs)
        self._survey.summarize(follower, start, end)
        return replace(
            state, origin=replace(origin, cwd=follower.cwd or "", dirs=(*follower.dirs,))
        )

    def _measure_all(self, segments: list[Segment], intact: Cursors) -> dict[str, FileState]:
        """The files before a survey, for ``_require_steady``."""
        found = {}
        for path, info in self._survey.files.items() if segments else ():
            known = self._state.files[path] if path in intact else None
            with contextlib.suppress(OSError):  # Then it can't be adopted either.
                found[path] = measure(self._survey.path(path), info.st_size, known)
        return found

    def _require_steady(self, before: dict[str, FileState]) -> None:
        """Require that the files have only grown, or what is measured isn't what was compared."""
        for logical, known in before.items():
            path = self._survey.path(logical)
            if compare(path, path.lstat(), known, quick=False) is Change.REWRITTEN:
                raise ChangedMeanwhileError
