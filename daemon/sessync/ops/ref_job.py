"""A job that works under a ref: restore its session, mirror only its own work, move the ref."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from sessync import log
from sessync.claude.files import LocalSession
from sessync.claude.liveness import liveness
from sessync.errors import NoSuchSessionError, UsageError
from sessync.remap import paths
from sessync.remap.origin import Origin, describe
from sessync.remap.placement import real
from sessync.store.lookup import missing_data
from sessync.store.objects import SessionObjects
from sessync.store.refs import RefEntry, move_ref, read_ref
from sessync.store.tree import load_conversations
from sessync.sync.local.database import Topic
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.pull.restore import Request, Restored, restore
from sessync.sync.push.flush import flush

_MAX_REF_CHARS = 1000


class _Progress(msgspec.Struct):
    """Kept in the local state, since a job may start and finish in separate commands."""

    cwd: str
    seen: list[RefEntry]
    session: str = ""
    leftovers: frozenset[str] = frozenset()
    """Sessions that were on this host before the job, such as another pull request's."""
    started_at_mark: bytes = b""
    """The restored conversation, to tell later whether the job went on with it."""


@dataclass(slots=True)
class Finished:
    id: str | None
    """The session that the ref names now, unless the job had none."""
    warnings: list[str] = field(default_factory=list)


class RefJob:
    """Without ``cwd``, the job is in the directory where it started, or else the current one."""

    def __init__(self, host: Host, ref: str, cwd: str | None = None) -> None:
        if host.settings.store_is_default:
            raise UsageError("--ref needs an explicit store. Pass --store or set SESSYNC_STORE.")
        self._host, self.ref = host, clean_ref(ref)
        self._saved = host.db.fact(Topic.REF, self.ref, _Progress)
        self.cwd = real(cwd or (self._saved.cwd if self._saved else "."))

    @property
    def session_id(self) -> str | None:
        return self._progress.session or None

    def start(
        self,
        *,
        fresh: bool = False,
        agent_may_run: bool = True,
        force: bool = False,
        dry_run: bool = False,
        rules: Iterable[tuple[str, str]] = (),
    ) -> Restored | None:
        """Restore the ref's session, or return ``None`` if it has none.

        With ``agent_may_run``, as for a sidecar that restarts, a session that is open in the job's
        directory is the job's. After a ``SessionLiveError`` such a job can go on.
        """
        host = self._host
        seen = read_ref(host.store, self.ref)
        entry = seen[0] if seen and not fresh else None
        leftovers = self._leftovers(fresh=fresh, agent_may_run=agent_may_run)
        progress = _Progress(self.cwd, seen, entry.session_id if entry else "", leftovers)
        if not dry_run:
            self._save(progress)
            self._set_strangers_memory_aside()
        if entry is None:
            if not dry_run:
                memory.restore_memory(host, "", Origin(), self.cwd, self.ref)
            return None
        objects = SessionObjects(host.store, entry.session_id, entry.scope)
        if not objects.all_items:
            raise missing_data(entry.session_id)
        request = Request(
            host.locator(rules=rules), self.cwd, ref=self.ref, force=force, dry_run=dry_run
        )
        try:
            result = restore(host, objects, request)
        except NoSuchSessionError:  # Deleted by a run that stopped before it removed the ref.
            return self.start(fresh=True, agent_may_run=agent_may_run, dry_run=dry_run)
        result.warnings.extend(_raced(seen[1:]))
        if not dry_run:
            progress.started_at_mark = host.db.named(result.id)[0].summary.mark
            self._save(progress)
        return result

    def owns(self, local: LocalSession) -> bool:
        """Whether a local session is the ref's, or was started in the job's directory."""
        host, progress = self._host, self._progress
        if local.id == progress.session:
            return True
        if local.id in progress.leftovers:
            return False
        tracked = host.db.named(local.id)
        if any(copy.ref not in ("", self.ref) or copy.is_sibling for copy in tracked):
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
            local for local in _all_sessions(host) if self.owns(local) or local.id == session_id
        ]
        unsent = {item.local: item for item in pending(host, {local.folder for local in mine})}
        # One with nothing unsent still needs a new card, if it was mirrored before it had the ref.
        work = [unsent.get(local, Pending(local, False, 0, 0)) for local in mine]
        self._save(progress)
        flush(host, work, ref=self.ref).raise_failure("sent")

        stored = [t for local in mine if (t := host.db.get(local)) and t.header]
        own = self._holder(stored, session_id, follow_activity=follow_activity)
        if own is None:
            return Finished(None)
        warnings = self.keep_on(own.id)
        objects = SessionObjects(host.store, own.session, own.lineage.scope)
        if len(forks := objects.retry_if_listing_changed(lambda: load_conversations(objects))) > 1:
            warnings.append(
                f"Runs have continued session {own.id} side by side. All {len(forks)} branches "
                "are kept, and the next run takes the one with the latest prompt."
            )
        return Finished(own.id, warnings)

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
        self._host.db.note(Topic.REF, self.ref, progress)

    def _leftovers(self, *, fresh: bool, agent_may_run: bool) -> frozenset[str]:
        host = self._host
        own_folder = describe(host.settings, self.cwd).folder

        def is_the_jobs(local: LocalSession) -> bool:
            is_here = agent_may_run and local.folder == own_folder
            if is_here and liveness(host.settings.claude_dir, local.id):
                return True
            cut_short = (c.ref == self.ref and c.unsettled for c in host.db.named(local.id))
            return not fresh and any(cut_short)

        return frozenset(local.id for local in _all_sessions(host) if not is_the_jobs(local))

    def _set_strangers_memory_aside(self) -> None:
        """Memory that other jobs left, and the state doesn't know, must not become this ref's."""
        host, progress = self._host, self._progress
        here = describe(host.settings, self.cwd)
        folder = memory.folder_of(host, here)
        ids = {local.id for local in host.claude.sessions_in(here.folder)}
        only_strangers = ids and ids <= progress.leftovers - {progress.session}
        if (
            only_strangers
            and folder not in memory.bindings(host)
            and host.claude.memory_files(folder)
        ):
            path = host.claude.projects / folder / "memory"
            aside = path.rename(path.with_name(f"memory.before-{host.now_ms()}"))
            log.warning("memory from outside this ref was moved aside", to=aside.name)


def clean_ref(ref: str) -> str:
    """A name from a variable may end in a stray space or line break, which means nothing."""
    ref = ref.strip()
    if not 0 < len(ref) <= _MAX_REF_CHARS or re.search(r"[\x00-\x1f\ud800-\udfff]", ref):
        raise UsageError(
            f"A ref's name must be one line of UTF-8 text, of 1 to {_MAX_REF_CHARS} characters. "
            "Check the variable that it comes from."
        )
    return ref


def _all_sessions(host: Host) -> list[LocalSession]:
    return [local for folder in host.claude.folders() for local in host.claude.sessions_in(folder)]


def _not_written(session_id: str) -> NoSuchSessionError:
    return NoSuchSessionError(f"Session {session_id} has not been written on this host.")


def _raced(entries: Iterable[RefEntry]) -> list[str]:
    return [
        f"Another run moved this ref at the same time. Its session, {entry.session_id}, is kept."
        for entry in entries
    ]
