"""The daemon's work under one set of settings. A reload replaces it whole."""

import contextlib
import math
import threading
import time

import msgspec

from sessync import log
from sessync.backends.metered import Traffic
from sessync.errors import SessionLiveError, SessyncError, StoreUnavailableError
from sessync.ops.ref_job import RefJob
from sessync.ops.status import Status, read_status
from sessync.service.loop.denied_folders import watch_denied_folders
from sessync.service.loop.loop import Mirroring
from sessync.service.loop.sender import with_unsent
from sessync.sync.local.batch import record
from sessync.sync.local.host import Host
from sessync.sync.local.scan import pending
from sessync.sync.pull.restore import Request
from sessync.system.threads import retry_until


class Options(msgspec.Struct, frozen=True, kw_only=True):
    follow: bool = True
    listen: tuple[str, int] | None = None
    token: str | None = None
    ref: str | None = None
    cwd: str | None = None
    force: bool = False
    flush_deadline: float = 25


class DaemonStatus(msgspec.Struct, frozen=True):
    """All that the HTTP API and the metrics report."""

    local: Status
    following: bool
    store_up: bool
    lag_seconds: float
    ref: str | None
    session_id: str | None
    traffic: Traffic


class Runtime:
    def __init__(self, host: Host, options: Options) -> None:
        self.host, self._options = host, options
        ref = options.ref
        self.run = RefJob(host, ref, options.cwd, agent_may_run=True) if ref else None
        self.follows = options.follow and host.settings.follow and not self.run
        self.mirroring = Mirroring(host, run=self.run, follow=self.follows)
        self.started = threading.Event()
        self._settled = threading.Event()
        self._restore_error = StoreUnavailableError("The ref's session is not restored yet.")

    def start(self, *, restore: bool) -> None:
        """Return when ready. Only a ref waits out an outage, since its agent needs the session."""
        try:
            if self.run and restore:
                self._restore(self.run)
            watch_denied_folders(self.host, self.mirroring.stopping)
            self.mirroring.start()
            self.started.set()
        finally:
            self._settled.set()
        self.mirroring.health.tried.wait()
        if fatal := self.mirroring.health.fatal:
            raise fatal

    def check_key(self) -> None:
        """Raise what would end the daemon after ``start``. An outage wouldn't."""
        with contextlib.suppress(StoreUnavailableError):
            self.host.recheck_store()

    def is_alive(self) -> bool:
        return not self.started.is_set() or self.mirroring.is_alive()

    def stop(self) -> None:
        seconds = self._options.flush_deadline
        deadline = time.monotonic() + seconds
        if not self.started.is_set():
            if not any(pending(self.host)):
                return
            # Until the ref has been read, the job's sessions can't be told from leftovers.
            self._settled.wait(seconds)
        if not self.started.is_set():
            raise with_unsent(self._restore_error, list(pending(self.host)), 0)
        for warning in self.mirroring.stop(deadline - time.monotonic()).warnings:
            log.warning(warning)

    def status(self, *, everywhere: bool) -> DaemonStatus:
        """Take a snapshot. ``everywhere`` also looks at the projects that seem idle."""
        mirroring, is_started = self.mirroring, self.started.is_set()
        unsent = mirroring.unsent(everywhere=everywhere) if is_started else []
        return DaemonStatus(
            read_status(self.host, unsent, brief=not everywhere),
            following=self.follows,
            store_up=mirroring.health.is_up,
            lag_seconds=round(mirroring.lag(), 3),
            ref=self.run.ref if self.run else None,
            session_id=self.run.session_id if self.run and is_started else None,
            traffic=self.host.backend.traffic(),
        )

    def _restore(self, run: RefJob) -> None:
        def is_outage(error: SessyncError) -> bool:
            if isinstance(error, StoreUnavailableError) and str(error) != str(self._restore_error):
                log.warning("waiting for the store", error=str(error))
                record(self.host, "", error)
                self._restore_error = error
            return isinstance(error, StoreUnavailableError)

        request = Request(self.host.locator(), force=self._options.force)
        try:
            restored = retry_until(math.inf, lambda: run.start(request), is_outage)
        except SessionLiveError:
            log.info("the agent is running, so its files are left alone", id=run.session_id)
            return
        if restored:  # Its warnings hold paths, which logs must not.
            log.info("restored", id=restored.id, forks=len(restored.siblings))
        else:
            log.info("the ref has no session yet")
