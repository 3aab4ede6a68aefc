"""What the loop sends: all of a host's sessions, or under a ref only the job's."""

import threading
from collections.abc import Callable, Iterable, Sequence

from sessync import log
from sessync.claude.files import LocalSession, is_session_id
from sessync.errors import NoSuchSessionError, SessyncError, StoreUnavailableError
from sessync.ops.ref_job import Finished, RefJob
from sessync.service.loop.schedule import MemoryWork, Progress, Work
from sessync.service.threads import explained
from sessync.sync.local import checkouts
from sessync.sync.local.batch import Outcome, each
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.folder import memory_subject
from sessync.sync.push.flush import Flushed, flush, flush_code
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push
from sessync.system.threads import spawn

_NAMED_AT_MOST = 10
_GIT_SECONDS = 3


class Sender:
    """Safe to share between threads."""

    def __init__(self, host: Host, run: RefJob | None) -> None:
        self._host, self._run = host, run
        self._ref = run.ref if run else ""
        self.is_job = run is not None
        self._moving_ref = threading.Lock()
        self.on_commit: Callable[[SessionState], None] = lambda _state: None
        """Told of each live push that made a commit."""
        self.on_batch: Callable[[], None] = lambda: None
        """Told after each ``send``."""

    def pending(self, folders: Iterable[str] | None = None) -> list[Pending]:
        return [item for item in pending(self._host, folders) if self._is_ours(item.local)]

    def changed_memory(self) -> list[MemoryWork]:
        return [MemoryWork(folder) for folder in memory.changed(self._host, ref=self._ref)]

    def push(self, work: Work, mode: Mode) -> Progress:
        host = self._host
        if isinstance(work, MemoryWork):
            if is_changed := bool(memory.changed(host, ref=self._ref, only=work.folder)):
                memory.push(host, work.folder)
            return Progress(committed=is_changed)
        if self._run:
            self._run.remember()
        is_ours = is_session_id(work.id) and host.claude.has(work) and self._is_ours(work)
        if not is_ours or (pushed := push(host, work, mode, ref=self._ref)) is None:
            return Progress()
        state = pushed.state
        if pushed.commits:
            self.on_commit(state)
        if self._run and not self._run.session_id and state.summary.messages:
            with self._moving_ref:
                for warning in () if self._run.session_id else self._run.keep_on(work.id):
                    log.warning(warning)
        return Progress(pushed.commits > 0, owes_more=state.card.is_owed or not state.signature)

    def send(self, work: Sequence[Pending] | None) -> Outcome:
        """Make final pushes of these sessions, or of all.

        A bug that one session sets off doesn't cost the others theirs.
        """
        if self._run is None:
            try:
                sent = flush(self._host, None if work is None else lambda: work, with_code=False)
                self.on_batch()
                return sent
            except SessyncError:
                raise
            except Exception:
                log.debug("sending the sessions one by one")

        def send_alone(one: Work) -> None:
            explained(lambda: self.push(one, Mode.FINAL))

        chosen = self.pending() if work is None else work
        # In order of age, since the first session to be pushed takes a ref that has none.
        sessions: list[Work] = [item.local for item in sorted(chosen, key=lambda i: i.modified)]
        return each(self._host, [*sessions, *self.changed_memory()], send_alone, subject_of)

    def flush(self, session_id: str | None = None, *, follow_activity: bool = False) -> Finished:
        if self._run:
            with self._moving_ref:
                return self._run.finish(session_id, follow_activity=follow_activity)
        flushed = self.send(self._named(session_id) if session_id else None)
        flushed = flushed if isinstance(flushed, Flushed) else Flushed(flushed.failed)
        flush_code(self._host, flushed, [session_id] if session_id else None)
        flushed.raise_failure("sent")
        if session_id:
            flushed.require_stored()
        return Finished(session_id, flushed=flushed)

    def unsent_error(self, cause: SessyncError) -> SessyncError | None:
        """Add what a failed flush left behind. An outage is no failure if that is nothing."""
        work, folders = self.pending(), len(self.changed_memory())
        code = self._unsent_code()
        if not work and not folders and not code:
            is_harmless = isinstance(cause, StoreUnavailableError) and not self._run
            return None if is_harmless else cause
        return with_unsent(cause, work, folders, code)

    def _unsent_code(self) -> bool:
        """Whether a checkout may have news. One that is still being saved has."""
        host = self._host
        if not host.settings.code or self._run:
            return False
        from sessync.sync.push.code import count_unsent

        uses = checkouts.by_place(checkouts.recent_uses(host))
        try:
            return spawn("code", lambda: count_unsent(host, uses)).result(_GIT_SECONDS) > 0
        except TimeoutError:
            return True

    def _is_ours(self, local: LocalSession) -> bool:
        return self._run is None or self._run.owns(local)

    def _named(self, session_id: str) -> list[Pending]:
        copies = self._host.claude.copies_of(session_id) if is_session_id(session_id) else []
        if not copies:
            raise NoSuchSessionError(f"No session {session_id!r} is on this host. Check the id.")
        return [Pending(local, False, 0, 0) for local in copies]


def subject_of(work: Work) -> str:
    """What ``status`` calls it."""
    return memory_subject(work.folder) if isinstance(work, MemoryWork) else work.id


def with_unsent(
    cause: SessyncError, work: list[Pending], folders: int, code: bool = False
) -> SessyncError:
    """``folders`` counts those of memory."""
    work.sort(key=lambda item: -item.unsent_bytes)
    parts = [
        f"{item.unsent_bytes} bytes of {item.local.id}"
        if item.unsent_bytes
        else f"the last edit or check of {item.local.id}"
        for item in work[:_NAMED_AT_MOST]
    ]
    parts += [f"{len(work) - len(parts)} more sessions"] if len(work) > len(parts) else []
    parts += [f"memory in {folders} project(s)"] if folders else []
    parts += ["a checkout's code"] if code else []
    reason = str(cause).partition("\nNot sent:")[0]
    return type(cause)(
        f"{reason}\nUnsent: {', '.join(parts)}. "
        "The files are untouched, and `sessync sync` sends them."
    )
