"""The copies of a stored session that this host has: finding, refreshing and removing them."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from sessync.claude.files import LOAD_CACHE, TRANSCRIPT, LocalSession, is_backup, is_shared
from sessync.claude.folders import folder_name
from sessync.claude.liveness import liveness
from sessync.errors import UsageError
from sessync.store.objects import SessionObjects
from sessync.sync.local.file_state import Change, compare, stamp_of
from sessync.sync.local.host import Host
from sessync.sync.local.scan import stored_id
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.siblings import is_sibling_of
from sessync.sync.pull.install import save_stamped
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push_locked
from sessync.system.processes import Liveness

Whereabouts = Mapping[str, Sequence[LocalSession]]


def index_sessions(host: Host) -> Whereabouts:
    """Index the local copies, so that a run over many needn't seek each in every folder."""
    found: dict[str, list[LocalSession]] = {}
    for local in host.claude.sessions():
        found.setdefault(local.id, []).append(local)
    return found


def local_copies(
    host: Host, session_id: str, *, index: Whereabouts | None = None, may_have_siblings: bool = True
) -> list[LocalSession]:
    """Every copy and sibling of a stored session.

    Those in their own project's folder come before spare copies, and then the last modified first.
    """
    claude, known = host.claude, {t.local for t in host.db.of_session(session_id)}
    found = set(known)
    for local_id in {session_id, *(local.id for local in known)}:
        found.update(claude.copies_of(local_id) if index is None else index.get(local_id, ()))
    for folder in {local.folder for local in found} if may_have_siblings else ():
        found |= {s for s in claude.sessions_in(folder) if is_sibling_of(s.id, session_id)}
    found = set(filter(claude.has, found))
    own = (local for local in found if stored_id(host, local) == session_id)
    return sorted(own, key=lambda c: (_is_spare(host, c), -claude.path(c).stat().st_mtime, c))


def _is_spare(host: Host, local: LocalSession) -> bool:
    state = host.db.get(local)
    cwd = state.origin.cwd if state and state.header else host.claude.first_cwd(local)
    own_folder = host.settings.project_dir_name or folder_name(cwd or "-")
    return host.claude.real_folder(own_folder) != local.folder


def pushed_copies(
    host: Host, objects: SessionObjects, found: list[LocalSession], *, dry_run: bool
) -> list[SessionState]:
    """Push these copies, and return their states."""
    copies, commits = [], 0
    for local in found:
        state = host.db.get(local)
        if not dry_run:
            # A copy with nothing new never hears of a deletion, and would pass for stored.
            stored = {segment.lineage for segment in objects.listing.segments}
            is_gone = (
                objects.listing.deletions and state and state.header and state.lineage not in stored
            )
            mode = Mode.BEFORE_PULL | Mode.COMPARE if is_gone else Mode.BEFORE_PULL
            if (pushed := push_locked(host, local, objects.id, mode)) is None:
                raise UsageError(
                    f"The copy of session {local.id} on this host is in a project that the config "
                    "leaves out, so it can't be saved before it is replaced. Include the project, "
                    "or move that copy away."
                )
            state, commits = pushed.state, commits + pushed.commits
        copies += [state] if state else []
    # Another process may also have pushed since the listing, while this one waited for the lock.
    tips = {segment.tip for segment in objects.listing.segments}
    if commits or any(copy.header and copy.tip not in tips for copy in copies):
        objects.refresh()
    scopes = {item.lineage.scope for item in objects.listing.items}
    return [copy for copy in copies if copy.lineage.scope in scopes or not copy.header]


def freshen(host: Host, state: SessionState, transcript_mtime: float | None) -> None:
    """Keep a session that was already here clear of the sweep, as if it had just been restored."""
    now, files = host.clock(), dict(state.files)
    for logical, known in state.files.items():
        path = host.claude.path(state.local, logical)
        mtime = transcript_mtime if logical == TRANSCRIPT else now
        with contextlib.suppress(FileNotFoundError):
            if is_backup(logical):
                os.utime(path.parent, (now, now))
            elif mtime is not None:
                unchanged = known.stamp == stamp_of(path.lstat())
                os.utime(path, (mtime, mtime), follow_symlinks=False)
                if unchanged and (info := path.lstat()).st_size == known.size:
                    files[logical] = replace(known, stamp=stamp_of(info))
    save_stamped(host, state.with_stored(files=files))


def remove_copy(host: Host, copy: SessionState, *, keeping: LocalSession, force: bool) -> None:
    """Remove the files of a copy that the store holds in full, but for those ``keeping`` uses."""
    claude = host.claude
    may_be_open = liveness(claude.root, copy.id) > (Liveness.UNKNOWN if force else Liveness.CLOSED)
    if copy.stored.deleted or may_be_open:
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
