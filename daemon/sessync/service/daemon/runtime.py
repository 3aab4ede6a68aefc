"""The daemon's work under one set of settings. A reload replaces it whole."""

import contextlib
import threading
import time
from dataclasses import dataclass

from sessync import log
from sessync.errors import SessionLiveError, StoreUnavailableError
from sessync.ops.ref_job import RefJob
from sessync.service.loop.loop import Mirroring
from sessync.service.loop.sender import with_unsent
from sessync.service.threads import Backoff
from sessync.sync.local.batch import record
from sessync.sync.local.host import Host
from sessync.sync.local.scan import pending

_RETRY_SECONDS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    follow: bool = True
    listen: tuple[str, int] | None = None
    token: str | None = None
    ref: str | None = None
    cwd: str | None = None
    force: bool = False
    flush_deadline: float = 25


class Runtime:
    def __init__(self, host: Host, options: Options) -> None:
        self.host, self._options = host, options
        self.run = RefJob(host, options.ref, options.cwd) if options.ref else None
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

    def _restore(self, run: RefJob) -> None:
        retry = Backoff(_RETRY_SECONDS)
        while True:
            try:
                restored = run.start(force=self._options.force)
            except SessionLiveError:
                log.info("the agent is running, so its files are left alone", id=run.session_id)
            except StoreUnavailableError as error:
                if str(error) != str(self._restore_error):
                    log.warning("waiting for the store", error=str(error))
                    record(self.host, "", error)
                self._restore_error = error
                time.sleep(retry.next())
                continue
            else:
                if restored:  # Its warnings hold paths, which logs must not.
                    log.info("restored", id=restored.id, forks=len(restored.siblings))
                else:
                    log.info("the ref has no session yet")
            return
