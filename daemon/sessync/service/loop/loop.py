"""Continuous mirroring in background threads, for the daemon and for ``sessync run``."""

import math
import threading
import time

from sessync import log
from sessync.claude.files import LocalSession
from sessync.errors import SessyncError, StoreUnavailableError
from sessync.ops.ref_job import Finished, RefJob
from sessync.service.loop.schedule import Timing
from sessync.service.loop.sender import Sender
from sessync.service.loop.store_health import StoreHealth
from sessync.service.loop.watcher import Watcher
from sessync.service.loop.workers import LivePushes
from sessync.service.threads import Backoff, PeriodicThread, catch_all, spawn
from sessync.sync.local.batch import record
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending
from sessync.sync.pull.follow import Follower

_SCAN_SHARE = 0.003
"""Of one core, for scans while events work."""
_BLIND_SCAN_SHARE = 0.05
_BACKLOG_BATCH = 500
_BULKY_BYTES = 32 << 20
_SLEPT_SECONDS = 5
_STALLED_SECONDS = 30
_LAST_TRIES = 3


class Mirroring:
    """With ``run``, which must have been started, only that job's sessions are mirrored."""

    def __init__(
        self,
        host: Host,
        *,
        run: RefJob | None = None,
        follow: bool = False,
        timing: Timing | None = None,
    ) -> None:
        self.host, self._timing = host, timing or Timing()
        self._stopping = stopping = threading.Event()
        self._sender = Sender(host, run)
        self.health = StoreHealth(host, self._catch_up, stopping)
        self._live = LivePushes(host, self._sender, self.health, self._timing, stopping)
        self._scanner = PeriodicThread("scan", self._scan, stopping)
        self._watcher = Watcher(host.claude, self._on_change, self._scanner.wake)
        self._catching_up = PeriodicThread("backlog", self._send_backlog, stopping)
        self._follower = Follower(host) if follow else None
        self._polling = PeriodicThread("follow", self._poll, stopping)
        self._ticking = PeriodicThread("tick", self._tick, stopping)
        self._found: dict[LocalSession, Pending] = {}
        self._backlog: list[Pending] = []
        self._backlog_since: float | None = None
        self._backlog_retry = Backoff(60)
        self._backlog_not_before = -math.inf
        self._ticked_at, self._clock_offset = time.monotonic(), self._wall_offset()

    def start(self) -> None:
        """Returns at once, also while the store is down."""
        _ = self.host.db  # Opened here, so that unusable state is the caller's error.
        self._ticked_at = self._live.turned_at = time.monotonic()
        for thread in self._threads:
            thread.start()

    def flush(self, session_id: str | None = None) -> Finished:
        """Return once one session, or all, is durable. Under a ref, the named session takes it."""
        try:
            return self._sender.flush(session_id)
        except SessyncError as error:
            self.health.doubt(error)
            record(self.host, "", error)
            raise

    def halt(self) -> None:
        """Start no more work. What is unsent stays so."""
        self._stopping.set()
        for thread in self._threads:
            thread.wake()
        self._watcher.close()

    def stop(
        self,
        deadline_seconds: float,
        session_id: str | None = None,
        *,
        follow_activity: bool = False,
    ) -> Finished:
        """Halt and flush, retrying until the deadline. An error then says what is unsent.

        The last two arguments are those of ``RefJob.finish``. A request may still hang when this
        returns, and Python would wait for it at exit, so end the process with ``exit_now``.
        """
        deadline, retry, other_failures = time.monotonic() + deadline_seconds, Backoff(2), 0
        self.halt()
        cause: SessyncError = self.health.error or StoreUnavailableError(
            "The store did not take everything before the deadline."
        )
        if self.health.error and self._sender.unsent_error(cause) is None:
            return Finished(session_id)
        while (left := deadline - time.monotonic()) > 0 and other_failures < _LAST_TRIES:
            flushing = spawn(
                "flush", lambda: self._sender.flush(session_id, follow_activity=follow_activity)
            )
            try:
                return flushing.result(min(left, threading.TIMEOUT_MAX))
            except TimeoutError:
                break
            except SessyncError as error:
                cause = error
            if not isinstance(cause, StoreUnavailableError):
                other_failures += 1
            elif self._sender.unsent_error(cause) is None:
                break
            time.sleep(max(0, min(retry.next(), deadline - time.monotonic())))
        if failure := self._sender.unsent_error(cause):
            catch_all(lambda: record(self.host, "", cause))
            raise failure
        return Finished(session_id)

    def is_alive(self) -> bool:
        """Whether the loop turns, or was halted. The store's health has no part in it."""
        still = time.monotonic() - min(self._ticked_at, self._live.turned_at)
        return still < _STALLED_SECONDS or self._stopping.is_set()

    def lag(self) -> float:
        """Seconds since the oldest unsent change was noticed."""
        times = (self._live.oldest_change(), self._backlog_since)
        return max((time.monotonic() - since for since in times if since is not None), default=0)

    def unsent(self, *, everywhere: bool = False) -> list[Pending]:
        """By default, looks only at the projects in which changes have been noticed."""
        if everywhere:
            return self._sender.pending()
        folders = self._live.folders() | {local.folder for local in self._found}
        return self._sender.pending(folders) if folders else []

    @property
    def _threads(self) -> list[PeriodicThread]:
        own = [self._scanner, self._catching_up, self._polling, self._ticking]
        return [self.health.probe, self._live.dispatcher, *own]

    def _on_change(self, local: LocalSession) -> None:
        if not self._live.changed(local):
            self._scanner.wake()

    def _catch_up(self) -> None:
        self._backlog_not_before = -math.inf
        self._live.retry_now()
        for thread in (self._scanner, self._catching_up, self._polling):
            thread.wake()

    def _tick(self) -> float:
        self._ticked_at = time.monotonic()
        # The monotonic clock stands still while the machine sleeps.
        before, self._clock_offset = self._clock_offset, self._wall_offset()
        if self._clock_offset - before > _SLEPT_SECONDS:
            log.debug("woke from sleep")
            if not self.health.is_up:
                self.health.probe.wake()
            self._catch_up()
        if self._watcher.is_stale():
            self._scanner.wake()
        self._live.stat_recent()
        return self._timing.tick

    def _wall_offset(self) -> float:
        return self.host.clock() - time.monotonic()

    def _scan(self) -> float:
        self._watcher.renew()
        if self._stopping.is_set():
            self._watcher.close()
            return 0
        began = time.thread_time()
        found, backlog = {item.local: item for item in self._sender.pending()}, []
        for local, item in found.items():
            if local in self._live:
                if item != self._found.get(local):
                    self._live.changed(local)
            elif not (self._is_recent(item) and self._live.changed(local)):
                backlog.append(item)
        for local in self._sender.changed_memory():
            if local not in self._live:
                self._live.changed(local)
        self._found, self._backlog = found, backlog
        has_news = any(item.has_news for item in backlog)
        self._backlog_since = (self._backlog_since or time.monotonic()) if has_news else None
        if backlog:
            self._catching_up.wake()
        cost = time.thread_time() - began
        self._stopping.wait(4 * cost)  # However often scans are asked for.
        if self._watcher.sees_all:
            return max(self._timing.scan, cost / _SCAN_SHARE)
        return max(self._timing.tick, cost / _BLIND_SCAN_SHARE)

    def _is_recent(self, item: Pending) -> bool:
        return abs(self.host.clock() - item.modified) < self._timing.quiet

    def _send_backlog(self) -> float:
        if (wait := self._backlog_not_before - time.monotonic()) > 0:
            return wait
        backlog, self._backlog = self._backlog, []
        backlog.sort(key=lambda item: (item.unsent_bytes > _BULKY_BYTES, -item.modified))
        for start in range(0, len(backlog), _BACKLOG_BATCH):
            if self._stopping.is_set() or not self.health.is_up:
                return math.inf
            batch = [
                i for i in backlog[start : start + _BACKLOG_BATCH] if i.local not in self._live
            ]
            if error := catch_all(lambda: self._send_batch(batch)):  # noqa: B023
                log.warning("can't send the backlog yet", error=str(error))
                self.health.doubt(error)
                self._backlog_not_before = time.monotonic() + self._backlog_retry.next()
                return 0
        if backlog:
            self._backlog_retry.reset()
            self._backlog, self._backlog_since = [], None  # Scans made meanwhile are out of date.
        return math.inf

    def _send_batch(self, batch: list[Pending]) -> None:
        outcome = self._sender.send(batch)
        if sent := sum(item.has_news and item.local.id not in outcome.failed for item in batch):
            log.info("sent a backlog", sessions=sent)
        if outcome.failed and len(outcome.failed) >= len(batch) > 1:
            outcome.raise_failure("sent")
        for item in batch:
            if item.local.id in outcome.failed:
                self._live.changed(item.local)  # There it backs off alone.

    def _poll(self) -> float:
        if not self._follower or not self.health.is_up:
            return math.inf
        if error := catch_all(self._follower.poll):
            log.warning("can't follow", error=str(error))
            self.health.doubt(error)
        return self.host.settings.poll_seconds
