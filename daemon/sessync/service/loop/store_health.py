"""Whether the store answers. During an outage one probe asks it, and all other work waits."""

import math
import threading
import time
from collections.abc import Callable

from sessync import log
from sessync.errors import SessyncError, StoreUnavailableError, UsageError, WrongKeyError
from sessync.service.threads import PeriodicThread, catch_all
from sessync.sync.local.batch import record
from sessync.sync.local.host import Host
from sessync.system.threads import Backoff

_IDLE_SECONDS = 3600
_TRUST_SECONDS = 60
_RETRY_SECONDS = 10


class StoreHealth:
    def __init__(
        self, host: Host, on_recovery: Callable[[], None], stopping: threading.Event
    ) -> None:
        self._host, self._on_recovery = host, on_recovery
        self._retry = Backoff(_RETRY_SECONDS)
        self._checked_at = -math.inf
        self.probe = PeriodicThread("probe", self._probe, stopping)
        self.tried = threading.Event()
        self.is_up = self.has_been_up = False
        self.error: SessyncError | None = None

    @property
    def fatal(self) -> SessyncError | None:
        """An error that waiting won't cure."""
        return self.error if isinstance(self.error, UsageError | WrongKeyError) else None

    def doubt(self, error: SessyncError) -> None:
        """One session's failure proves no outage, so only a failed probe holds the others up."""
        if self.is_up and isinstance(error, StoreUnavailableError | UsageError | WrongKeyError):
            self.probe.wake()

    def before_writing(self) -> None:
        """Notice an emptied store. Tying this to writes keeps an idle daemon at no cost."""
        if time.monotonic() - self._checked_at > _TRUST_SECONDS:
            self._checked_at = time.monotonic()
            self._host.recheck_store()

    def _probe(self) -> float:
        was_up, before = self.is_up, self.error
        self._checked_at = time.monotonic()
        self.error = error = catch_all(self._host.recheck_store)
        self.is_up = error is None
        self.has_been_up |= self.is_up
        self.tried.set()
        if error:
            if str(error) != str(before):
                if not self.fatal:
                    log.warning("waiting for the store", error=str(error))
                record(self._host, "", error)
            return self._retry.next()
        if not was_up:
            if before:
                log.info("the store is back")
            self._retry.reset()
            self._on_recovery()
            record(self._host, "", None)
        return _IDLE_SECONDS
