"""A job that works under a ref: restore its session, mirror only its own work, move the ref."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from sessync import log
from sessync.claude.files import LocalSession
from sessync.claude.liveness import liveness
from sessync.errors import NoSuchSessionError, UsageError
from sessync.remap import paths
from sessync.remap.origin import Origin, describe
from sessync.remap.placement import real
from sessync.store.branches import Branch
from sessync.store.objects import SessionObjects
from sessync.store.refs import RefEntry, clean_ref, move_ref, read_ref
from sessync.store.tree import settled_conversations, settled_tree
from sessync.sync.find import existing
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, as_pending, pending, unreadable_folders
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.bindings import JOB
from sessync.sync.pull.restore import Request, Restored, restore
from sessync.sync.push.flush import Flushed, deleted_notice, flush, flush_code


class _Progress(msgspec.Struct):
    """Kept in the local state, since a job may start and finish in separate commands."""

    cwd: str
    seen: list[RefEntry]
    session: str = ""
    leftovers: frozenset[str] = frozenset()
    """Sessions that were on this host before the job, such as another pull request's."""
    started_at_mark: bytes = b""
    """The restored conversation, to tell later whether the job went on with it."""
    sides_reported: int = 1
    """How many branches a warning has said to go on from that conversation."""


_PROGRESS = Fact(JOB.topic, _Progress)


class Finished(msgspec.Struct):
    id: str | None
    """The session that the ref names now, unless the job had none."""
    warnings: list[str] = msgspec.field(default_factory=list)
    flushed: Flushed = msgspec.field(default_factory=Flushed)


class RefJob:
    """A job under a ref: restore its session, mirror only its own work, and move the ref.

    Without ``cwd``, the job is in the directory where it started, or else the current one. With
    ``agent_may_run``, as for a sidecar that restarts, a session that is open there is the job's.
    """

    def __init__(
        self, host: Host, ref: str, cwd: str | None = None, *, agent_may_run: bool = False
    ) -> None:
        if host.settings.store_is_default:
            raise UsageError("--ref needs an explicit store. Pass --store or set SESSYNC_STORE.")
        self._host, self.ref, self._agent_may_run = host, clean_ref(ref), agent_may_run
        self._saved = host.db.get_fact(_PROGRESS.of(self.ref))
        self.cwd = real(cwd or (self._saved.cwd if self._saved else "."))

    @property
    def session_id(self) -> str | None:
        return self._progress.session or None

    def start(self, request: Request | None = None, *, fresh: bool = False) -> Restored | None:
        """Restore the ref's session, or return ``None`` if it has none or is to be ``fresh``.

        After a ``SessionLiveError``, a job whose agent may run can go on.
        """
        host = self._host
        request = replace(request or Request(host.locator()), cwd=self.cwd, ref=self.ref)
        dry_run = request.dry_run
        seen = read_ref(host.store, self.ref)
        entry = seen[0] if seen and not fresh else None
        leftovers = self._leftovers(fresh=fresh)
        progress = _Progress(self.cwd, seen, entry.session_id if entry else "", leftovers)
        if not dry_run:
            self._save(progress)
            self._set_strangers_memory_aside()
        if entry is None:
            if not dry_run and memory.restore_memory(host, "", Origin(), self.cwd, self.ref):
                log.warning("the project's memory isn't kept with this ref")
            return None
        objects = existing(SessionObjects(host.store, entry.session_id, entry.scope))
        try:
            result = restore(host, objects, request)
        except NoSuchSessionError:  # Deleted by a run that stopped before it removed the ref.
            return self.start(request, fresh=True)
        result.warnings.extend(_raced(seen[1:]))
        if not dry_run:
            progress.started_at_mark = host.db.named(result.id)[0].summary.mark
            self._save(progress)
        return result

    def remember(self) -> None:
        """Save the job again if the state was lost, or else its memory would leave the ref."""
        if self._saved and self._host.db.get_fact(_PROGRESS.of(self.ref)) is None:
            self._save(self._saved)

    def owns(self, local: LocalSession) -> bool:
        """Whether a local session is the ref's, or was started in the job's directory."""
        host, progress = self._host, self._progress
        if local.id == progress.session:
            return True
        if local.id in progress.leftovers:
            return False
        state = host.db.named(local.id)
        if any(copy.ref not in ("", self.ref) or copy.is_sibling for copy in state):
            return False
        if (cwd := host.claude.first_cwd(local)) is None:
            return local.folder == describe(host.settings, self.cwd).folder
        return paths.relative(cwd, self.cwd) is not None

    def pending(self) -> list[Pending]:
        return [item for item in pending(self._host) if self.owns(item.local)]

    def keep_on(self, session_id: str) -> list[str]:
        """Point the ref at a session that has been pushed. Returns warnings."""
        host, progress = self._host, self._progress
        copies = [copy for copy in host.db.named(session_id) if copy.header]
        if not copies:
            raise _not_written(session_id)
        session, scope = copies[0].session, copies[0].lineage.scope
        others = move_ref(host.store, self.ref, session, scope, progress.seen)
        known = {entry.session_id for entry in progress.seen}
        progress.session, progress.seen = session_id, read_ref(host.store, self.ref)
        self._save(progress)
        return _raced(entry for entry in others if entry.session_id not in known)

    def finish(self, session_id: str | None = None, *, follow_activity: bool = False) -> Finished:
        """Flush the job's sessions, and leave the ref on the named one, its own or the first new.

        With ``follow_activity``, the newest session takes the ref from one that stood still.
        """
        host, progress = self._host, self._progress
        if session_id and host.claude.copies_of(session_id):
            progress.leftovers -= {session_id}
        mine = [
            local for local in host.claude.sessions() if self.owns(local) or local.id == session_id
        ]
        self._save(progress)
        # One with nothing unsent still needs a new card, if it was mirrored before it had the ref.
        flushed = flush(host, lambda: as_pending(host, mine), ref=self.ref, with_code=False)
        flushed.raise_failure("sent")
        if shut := unreadable_folders(host).get(
            f"projects/{describe(host.settings, self.cwd).folder}"
        ):
            raise shut

        stored = [t for local in mine if (t := host.db.get(local)) and t.header]
        own = self._holder(stored, session_id, follow_activity=follow_activity)
        if own is None:
            return Finished(None, [], flushed)
        objects, restored = host.objects_of(own), progress.session
        try:
            forks = settled_conversations(objects)
        except NoSuchSessionError:  # The ref must not come back for it.
            return Finished(None, [deleted_notice(own.id)], flushed)
        is_unasked = restored not in ("", own.id) and not session_id
        warnings = self._dropped_history(objects, restored) if is_unasked else []
        warnings += self._overlap(own.id, forks) + self.keep_on(own.id)
        flush_code(host, flushed, [copy.id for copy in stored])  # Last, as it may take longest.
        flushed.raise_failure("sent")
        return Finished(own.id, warnings, flushed)

    def _dropped_history(self, new: SessionObjects, restored: str) -> list[str]:
        """A warning, unless the new session began as a copy of the restored one."""
        if settled_tree(new).has_held(self._progress.started_at_mark):
            return []
        warning = (
            f"The job started session {new.id} and did not resume {restored}, so the model heard "
            "none of the earlier conversation. The ref moves to the new session, and the old one "
            'is kept. Under `sessync run`, give claude `--resume "$SESSYNC_SESSION_ID"` when '
            "SESSYNC_RESUMED is 1. Otherwise resume the id that `sessync restore --ref` prints."
        )
        return [warning]

    def _overlap(self, session_id: str, forks: list[Branch]) -> list[str]:
        """A warning, once, if another run has gone on from where this one began."""
        progress = self._progress
        sides = sum(fork.contains(progress.started_at_mark) for fork in forks)
        if sides <= progress.sides_reported:
            return []
        progress.sides_reported = sides
        warning = (
            f"Runs have continued session {session_id} side by side. All {len(forks)} branches "
            "are kept, and the next run takes the one with the latest prompt."
        )
        return [warning]

    def _holder(
        self, stored: list[SessionState], named: str | None, *, follow_activity: bool
    ) -> SessionState | None:
        """Which of the job's sessions is to have the ref."""
        progress = self._progress
        own = next((t for t in stored if t.id == (named or progress.session)), None)
        if named and not own:
            raise _not_written(named)
        stood_still = own and own.summary.mark == progress.started_at_mark
        if own and (named or not (follow_activity and stood_still)):
            return own
        new = [t for t in stored if t.id != progress.session and t.summary.messages]
        pick = max if follow_activity else min
        return pick(new, key=lambda t: self._host.claude.started_at(t.local), default=own)

    @property
    def _progress(self) -> _Progress:
        if self._saved is None:
            seen = read_ref(self._host.store, self.ref)
            self._saved = _Progress(self.cwd, seen, seen[0].session_id if seen else "")
        return self._saved

    def _save(self, progress: _Progress) -> None:
        self._saved = progress
        self._host.db.set_fact(_PROGRESS.of(self.ref), progress)

    def _leftovers(self, *, fresh: bool) -> frozenset[str]:
        host = self._host
        own_folder = describe(host.settings, self.cwd).folder

        def is_the_jobs(local: LocalSession) -> bool:
            is_here = self._agent_may_run and local.folder == own_folder
            if is_here and liveness(host.settings.claude_dir, local.id):
                return True
            cut_short = (c for c in host.db.named(local.id) if c.ref == self.ref and c.needs_verify)
            return not fresh and any(not was_deleted(copy) for copy in cut_short)

        def was_deleted(copy: SessionState) -> bool:
            return not host.objects_of(copy).listing.is_open(copy.lineage)

        return frozenset(local.id for local in host.claude.sessions() if not is_the_jobs(local))

    def _set_strangers_memory_aside(self) -> None:
        """Memory that other jobs left, and the state doesn't know, must not become this ref's."""
        host, progress = self._host, self._progress
        here = describe(host.settings, self.cwd)
        folder = memory.folder_of(host, here)
        ids = {local.id for local in host.claude.sessions_in(here.folder)}
        only_strangers = ids and ids <= progress.leftovers - {progress.session}
        if only_strangers and memory.is_unclaimed(host, folder):
            path = host.claude.memory_dir(folder)
            aside = path.rename(path.with_name(f"memory.before-{host.now_ms()}"))
            log.warning("memory from outside this ref was moved aside", to=aside.name)


def _not_written(session_id: str) -> NoSuchSessionError:
    return NoSuchSessionError(f"Session {session_id} has not been written on this host.")


def _raced(entries: Iterable[RefEntry]) -> list[str]:
    return [
        f"Another run moved this ref at the same time. Its session, {entry.session_id}, is kept."
        for entry in entries
    ]
