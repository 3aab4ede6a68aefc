"""Find the local sessions that need work, without reading them or asking the store."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sessync.claude.files import DirIndex, LocalSession, Stats
from sessync.errors import SessyncError, local_file_error
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, describe
from sessync.remap.worktrees import with_main_checkout
from sessync.store.names import Lineage
from sessync.sync.local.file_state import Change, FileState, compare, signature_of
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState, Stored
from sessync.sync.local.siblings import is_sibling_of
from sessync.sync.local.tenant_runs import has_notices, held_back


class Pending(msgspec.Struct, frozen=True):
    local: LocalSession
    is_new: bool
    unsent_bytes: int
    """A rewritten file counts whole. A session may also be pending for a card or a check."""
    modified: float

    @property
    def has_news(self) -> bool:
        return self.is_new or self.unsent_bytes > 0


def pending(host: Host, folders: Iterable[str] | None = None) -> Iterator[Pending]:
    """Sessions whose files differ from their state, leaving out excluded projects."""
    claude, scan_rows = host.claude, host.db.scan_rows()
    for folder in claude.folders() if folders is None else folders:
        index = DirIndex(claude)
        for local in claude.sessions_in(folder):
            row = scan_rows.get(local)
            try:
                shut: dict[str, OSError] = {}
                files = claude.files(local, row.slugs if row else (), index, shut)
                if shut or not row or row.unfinished or row.signature != signature_of(files):
                    yield from _describe(host, local, files)
            except (OSError, UnicodeError):
                yield Pending(local, row is None, 0, 0)


def as_pending(host: Host, sessions: list[LocalSession]) -> list[Pending]:
    """These sessions as work, whether or not a scan finds any."""
    unsent = {item.local: item for item in pending(host, {local.folder for local in sessions})}
    return [unsent.get(local, Pending(local, False, 0, 0)) for local in sessions]


def unreadable_folders(host: Host) -> dict[str, SessyncError]:
    """An error for each folder that hides files from a scan, by its place in the config dir."""
    root, projects = host.claude.root, host.claude.projects
    return {
        str(path.relative_to(root)): local_file_error(error, path)
        for path, error in host.claude.unreadable_folders().items()
        if path.parent != projects or is_synced(host.settings, Origin(folder=path.name))
    }


def unclaimed_warnings(host: Host) -> list[str]:
    """One for each session that has ended, and is held back since it may be a tenant's."""
    stored = host.db.scan_rows() if has_notices(host.claude) else None
    new = [] if stored is None else [s for s in host.claude.sessions() if s not in stored]
    found = ((local, held_back(host.claude, local)) for local in new)
    return [held.explained(local.id) for local, held in found if held and held.is_unclaimed]


def stored_id(host: Host, local: LocalSession) -> str:
    """The id under which a local session is stored: its own, unless it is a sibling."""
    for state in host.db.named(local.id):
        return state.session
    inner = host.claude.inner_id(local)
    return inner if inner and is_sibling_of(local.id, inner) else local.id


def begin_tracking(host: Host, local: LocalSession, session_id: str) -> SessionState:
    """State for a transcript not seen in this folder before. A moved one keeps what it had."""
    for old in host.db.named(local.id):
        if not host.claude.has(old.local) and host.claude.has(local):
            moved = replace(old, folder=local.folder, signature=0)
            host.db.save(moved)
            host.db.drop(old.local)
            return moved
    return _untracked(host, local, session_id)


def _untracked(host: Host, local: LocalSession, session_id: str) -> SessionState:
    cwd = host.claude.first_cwd(local) or ""
    origin = describe(host.settings, cwd, folder=local.folder, local_id=local.id)
    origin = with_main_checkout(host.settings, origin, host.claude.path(local))
    stored, generation = Stored(Lineage("")), host.db.generation()
    return SessionState(local.folder, local.id, session_id, origin, stored, generation=generation)


def _describe(host: Host, local: LocalSession, files: Stats) -> Iterator[Pending]:
    state, settings = host.db.get(local), host.settings
    if not (state and state.header) and held_back(host.claude, local):
        return
    if settings.include or settings.exclude:
        origin = (state or _untracked(host, local, local.id)).origin
        if not is_synced(settings, origin):
            return
    known = state.files if state and not state.needs_compare else {}
    unsent = sum(
        _unsent(host.claude.path(local, path), info, known.get(path))
        for path, info in files.items()
    )
    if files:
        yield Pending(local, state is None, unsent, max(i.st_mtime for i in files.values()))


def _unsent(path: Path, info: os.stat_result, known: FileState | None) -> int:
    if known and info.st_size > known.size:
        return info.st_size - known.size
    if known and info.st_size == known.size and not known.stamp:
        return 0  # Just written and sent. The next push makes sure.
    return 0 if compare(path, info, known, quick=True) is Change.NONE else info.st_size
