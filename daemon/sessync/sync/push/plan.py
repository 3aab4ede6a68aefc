"""What a push has to do. Nothing here does I/O."""

import enum

import msgspec

from sessync.claude.files import TRANSCRIPT, Stats
from sessync.claude.summary import Summary
from sessync.store.objects import SessionObjects
from sessync.sync.local.file_state import Change, FileState
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.stale_cli import Continues
from sessync.sync.push.observe import Observed


class Mode(enum.Flag):
    """How thorough a push is."""

    LIVE = 0
    """The session is being written. Send whole lines in as few requests as possible."""
    FINAL = 1
    """It has gone quiet, or the caller is about to exit. Send all, check all, and tidy up."""
    CHECK_CHAIN = 2
    """Check the stored chain, even if nothing has changed."""
    COMPARE = 4
    """Compare the files with all that is stored, whatever the state says."""
    ONLY_NEWS = 8
    """Write nothing if the store has every byte: restoring needs only read access."""
    AGAIN = 16
    """Store the session though it was deleted from the store."""
    REPLACE_TIP = 32
    """The stored transcript is known to be wrong, so the local one is a rewrite of it."""

    VERIFY = FINAL | CHECK_CHAIN
    REPAIR = FINAL | COMPARE
    BEFORE_PULL = FINAL | ONLY_NEWS


class Check(enum.Enum):
    """How a push finds the commit to build on."""

    TRUST = enum.auto()
    LIST = enum.auto()
    COMPARE = enum.auto()


class ChangedMeanwhileError(Exception):
    """A file was replaced while it was read, so this try is thrown away."""


class Cut(msgspec.Struct, frozen=True):
    """A rewrite: the transcript keeps this many of the tip's lines, and goes on from there."""

    lines: int
    kept: FileState
    summary: Summary


class Base(msgspec.Struct, frozen=True):
    """Where a push starts. With a ``cut``, the state is true only once that is committed."""

    objects: SessionObjects
    state: SessionState
    files: Stats
    cut: Cut | None = None


class FileChange(msgspec.Struct, frozen=True):
    """Send a file from the end of ``start`` up to ``end``, after the record's ``keep``."""

    path: str
    start: FileState
    end: int
    keep: int | None


def how_to_check(
    state: SessionState, seen: Observed, mode: Mode, *, is_active: bool
) -> Check | None:
    """Decide how far the state can be trusted. ``None`` means that there is nothing to send."""
    stored, change = state.stored, seen.changes[TRANSCRIPT]
    if state.needs_compare or Mode.COMPARE in mode:
        return Check.COMPARE
    if stored.ends_mid_commit and (Mode.CHECK_CHAIN in mode or change is not Change.NONE):
        return Check.COMPARE
    if not seen.has_news and not (stored.header and stored.header.partial):
        return None
    if stored.deleted or change is Change.REWRITTEN or seen.continues is Continues.FROM_OLD_TIP:
        return Check.COMPARE
    return Check.TRUST if is_active else Check.LIST


def plan_upload(base: Base, seen: Observed) -> list[FileChange]:
    """The changes to send. The transcript goes last, since its lines cite the other files."""
    state, cut, changes = base.state, base.cut, list[FileChange]()
    for path in sorted(seen.changes, key=lambda path: (path == TRANSCRIPT, path)):
        known, size = state.files.get(path), seen.files[path].st_size
        if path == TRANSCRIPT and cut:
            # The first commit holds the cut, since the state that is saved with it assumes so.
            changes.insert(0, FileChange(path, cut.kept, cut.kept.size, cut.lines))
            known = cut.kept
        elif seen.changes[path] is Change.NONE:
            continue
        elif not known or known.source or seen.changes[path] is Change.REWRITTEN:
            known = None
        # Readers count a rewrite only in a commit that has both its `keep` and some lines.
        begins = not known or (not known.size and (cut or (state.header and state.header.partial)))
        changes.append(FileChange(path, known or FileState(), size, 0 if begins else None))
    return changes
