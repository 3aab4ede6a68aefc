"""The copies of a stored session that this host has: finding, refreshing and removing them."""

import contextlib
import os
from collections.abc import Mapping, Sequence

import msgspec

from sessync.claude.files import LOAD_CACHE, TRANSCRIPT, LocalSession, is_backup, is_shared
from sessync.claude.liveness import liveness
from sessync.errors import UsageError
from sessync.store.objects import SessionObjects
from sessync.sync.local.file_state import Change, compare, stamp_of
from sessync.sync.local.host import Host
from sessync.sync.local.scan import stored_id
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.siblings import is_sibling_of
from sessync.sync.pull.install import save_stamped
from sessync.sync.push.session import Mode, push_locked
from sessync.system.processes import Liveness

Whereabouts = Mapping[str, Sequence[LocalSession]]


def index_sessions(host: Host) -> Whereabouts:
    """For a run over many sessions, which would otherwise look for each in every folder."""
    found: dict[str, list[LocalSession]] = {}
    for folder in host.claude.folders():
        for local in host.claude.sessions_in(folder):
            found.setdefault(local.id, []).append(local)
    return found


def local_copies(
    host: Host, session_id: str, *, index: Whereabouts | None = None, may_have_siblings: bool = True
) -> list[LocalSession]:
    """Every copy and sibling of a stored session, the last modified first."""
    claude, known = host.claude, {t.local for t in host.db.of_session(session_id)}
    found = set(known)
    for local_id in {session_id, *(local.id for local in known)}:
        found.update(claude.copies_of(local_id) if index is None else index.get(local_id, ()))
    for folder in {local.folder for local in found} if may_have_siblings else ():
        found |= {s for s in claude.sessions_in(folder) if is_sibling_of(s.id, session_id)}
    found = set(filter(claude.has, found))
    own = (local for local in found if stored_id(host, local) == session_id)
    return sorted(own, key=lambda local: (-claude.path(local).stat().st_mtime, local))


def pushed_copies(
    host: Host, objects: SessionObjects, found: list[LocalSession], *, dry_run: bool
) -> list[SessionState]:
    """Push these copies, and return their states."""
    copies, writes = [], host.backend.requests["put"]
    for local in found:
        if not dry_run and objects.listing.deletions:
            _doubt_if_deleted(host, objects, local)
        if dry_run:
            tracked = host.db.get(local)
        elif (tracked := push_locked(host, local, objects.id, Mode.BEFORE_PULL)) is None:
            raise UsageError(
                f"The copy of session {local.id} on this host is in a project that the config "
                "leaves out, so it can't be saved before it is replaced. Include the project, or "
                "move that copy away."
            )
        if tracked:
            copies.append(tracked)
    if copies and (host.backend.requests["put"] != writes or not _are_listed(objects, copies)):
        objects.refresh()
    scopes = {item.lineage.scope for item in objects.listing.items}
    return [copy for copy in copies if copy.lineage.scope in scopes or not copy.header]


def _are_listed(objects: SessionObjects, copies: list[SessionState]) -> bool:
    """Another process may have pushed since the listing, while this one waited for the lock."""
    tips = {segment.tip for segment in objects.listing.segments}
    return all(copy.tip in tips for copy in copies if copy.header)


def _doubt_if_deleted(host: Host, objects: SessionObjects, local: LocalSession) -> None:
    """A copy with nothing new never hears of a deletion, and would pass for stored."""
    tracked, stored = host.db.get(local), {s.lineage for s in objects.listing.segments}
    if tracked and tracked.header and tracked.lineage not in stored:
        host.db.save(msgspec.structs.replace(tracked, suspect=True))


def freshen(host: Host, tracked: SessionState, transcript_mtime: float | None) -> None:
    """Keep a session that was already here clear of the sweep, as if it had just been restored."""
    now = host.clock()
    for logical, known in tracked.files.items():
        path = host.claude.path(tracked.local, logical)
        mtime = transcript_mtime if logical == TRANSCRIPT else now
        with contextlib.suppress(FileNotFoundError):
            if is_backup(logical):
                os.utime(path.parent, (now, now))
            elif mtime is not None:
                unchanged = known.stamp == stamp_of(path.lstat())
                os.utime(path, (mtime, mtime), follow_symlinks=False)
                if unchanged and (info := path.lstat()).st_size == known.size:
                    tracked.files[logical] = msgspec.structs.replace(known, stamp=stamp_of(info))
    save_stamped(host, tracked)


def remove_copy(host: Host, copy: SessionState, *, keeping: LocalSession, force: bool) -> None:
    """Remove the files of a copy that the store holds in full, but for those ``keeping`` uses."""
    claude = host.claude
    may_be_open = liveness(claude.root, copy.id) > (Liveness.UNKNOWN if force else Liveness.CLOSED)
    if copy.deleted or may_be_open or copy.local == keeping:
        return
    for logical in sorted(copy.files, key=lambda logical: logical != TRANSCRIPT):
        path = claude.path(copy.local, logical)
        if path == claude.path(keeping, logical) or (is_shared(logical) and copy.is_sibling):
            continue
        with contextlib.suppress(FileNotFoundError):
            if compare(path, path.lstat(), copy.files[logical], quick=False) is Change.NONE:
                path.unlink()
            elif logical == TRANSCRIPT:
                return
    session_dir = claude.path(copy.local, "session/")
    (session_dir / LOAD_CACHE).unlink(missing_ok=True)
    for directory, _, _ in os.walk(session_dir, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    host.db.drop(copy.local)
