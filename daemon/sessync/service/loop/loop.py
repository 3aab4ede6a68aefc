"""Continuous mirroring in background threads, for the daemon and for ``sessync run``."""

import contextlib
import functools
import math
import threading
import time

from sessync import log
from sessync.claude.files import LocalSession
from sessync.errors import NoSuchSessionError, SessyncError, StoreUnavailableError, UsageError
from sessync.ops.ref_job import Finished, RefJob
from sessync.service.loop.dispatcher import Dispatcher
from sessync.service.loop.polling import Poller
from sessync.service.loop.schedule import Timing, Work
from sessync.service.loop.sender import Sender
from sessync.service.loop.store_health import StoreHealth
from sessync.service.loop.watcher import Watcher
from sessync.service.threads import PeriodicThread, catch_all, explained
from sessync.sync.local.batch import record
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import put_first
from sessync.sync.local.scan import Pending
from sessync.sync.memory.binding import bindings
from sessync.system.allocator import Trimmer
from sessync.system.threads import retry_until, spawn

_SCAN_SHARE = 0.003
"""Of one core, for scans while events work."""
_BLIND_SCAN_SHARE = 0.05
_SLEPT_SECONDS = 5
_STALLED_SECONDS = 30
_LAST_TRIES = 3


class Mirroring:
    """Mirrors in background threads, and follows if asked to.

    With ``run``, which must have been started, only that job's sessions are mirrored.
    """

    def __init__(
        self,
        host: Host,
        *,
        run: RefJob | None = None,
        follow: bool = False,
        timing: Timing | None = None,
    ) -> None:
        self.host, self._timing = host, timing or Timing()
        self.stopping = stopping = threading.Event()
        self._sender = Sender(host, run)
        self.health = StoreHealth(host, self._catch_up, stopping)
        self._dispatch_thread = PeriodicThread("dispatch", self._dispatch, stopping)
        self._dispatcher = Dispatcher(
            host, self._sender, self.health, self._timing, self._dispatch_thread.wake
        )
        self._scanner = PeriodicThread("scan", self._scan, stopping)
        self._watcher = Watcher(host.claude, self._on_change, self._scanner.wake)
        self._polling = PeriodicThread("follow", self._poll, stopping)
        self._poller = Poller(host, self._polling.wake) if follow else None
        self._threads = [self.health.probe, self._dispatch_thread, self._scanner, self._polling]
        self._trimmer = Trimmer()
        self._code = None
        if host.settings.code:
            from sessync.service.loop.code import CodeSaving

            self._code = CodeSaving(host, self._sender, self.health, stopping, self._timing.code)
            self._threads.append(self._code.thread)
        self._found: dict[LocalSession, Pending] = {}
        self._ticked_at, self._clock_offset = time.monotonic(), self._wall_offset()

    def start(self) -> None:
        """Start the threads. Returns at once, also while the store is down."""
        _ = self.host.db  # Opened here, so that unusable state is the caller's error.
        self._ticked_at = time.monotonic()
        for thread in self._threads:
            thread.start()

    def flush(self, session_id: str | None = None) -> Finished:
        """Return once one session, or all, is durable. Under a ref, the named session takes it."""
        try:
            return self._sender.flush(session_id)
        except SessyncError as error:
            self.health.doubt(error)
            if not isinstance(error, NoSuchSessionError | UsageError):  # Those are the caller's.
                record(self.host, "", error)
            raise

    def poll_now(self) -> None:
        """Have a follower poll at once. It returns before that poll does."""
        if self._poller:
            self._poller.poll_now()

    def halt(self) -> None:
        """Start no more work. What is unsent stays so."""
        self.stopping.set()
        for thread in self._threads:
            thread.wake()
        self._watcher.close()
        if self._code:
            self._code.close()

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
        deadline, failures = time.monotonic() + deadline_seconds, list[SessyncError]()
        self.halt()

        def flush() -> Finished:
            job = functools.partial(self._sender.flush, session_id, follow_activity=follow_activity)
            return spawn("flush", lambda: explained(job)).result(deadline - time.monotonic())

        def is_worth_another_try(error: SessyncError) -> bool:
            failures.append(error)
            if isinstance(error, StoreUnavailableError):
                return self._sender.unsent_error(error) is not None
            return sum(not isinstance(e, StoreUnavailableError) for e in failures) < _LAST_TRIES

        if not self.health.error or is_worth_another_try(self.health.error):
            with contextlib.suppress(SessyncError, TimeoutError):
                return retry_until(deadline, flush, is_worth_another_try, pause=2)
        too_slow = StoreUnavailableError("The store did not take everything before the deadline.")
        cause = failures[-1] if failures else too_slow
        if failure := self._sender.unsent_error(cause):
            catch_all(lambda: record(self.host, "", cause))
            raise failure
        return Finished(session_id)

    def is_alive(self) -> bool:
        """Whether the loop turns, or was halted. The store's health has no part in it."""
        return time.monotonic() - self._ticked_at < _STALLED_SECONDS or self.stopping.is_set()

    def lag(self) -> float:
        """Seconds since the oldest unsent change was noticed."""
        with self._dispatcher.schedule() as schedule:
            since = schedule.oldest_change()
        return 0 if since is None else time.monotonic() - since

    def unsent(self, *, everywhere: bool = False) -> list[Pending]:
        """The sessions that need work, by default only in projects where changes were noticed."""
        if everywhere:
            return self._sender.pending()
        with self._dispatcher.schedule() as schedule:
            folders = schedule.folders()
        return self._sender.pending(folders) if folders else []

    def _on_change(self, work: Work) -> None:
        if self._poller:
            self._poller.note_activity()
        if not self._dispatcher.changed(work):
            self._scanner.wake()

    def _catch_up(self) -> None:
        with self._dispatcher.schedule() as schedule:
            schedule.retry_all(time.monotonic())
        for thread in (self._dispatch_thread, self._scanner, self._polling):
            thread.wake()
        if self._code:
            self._code.thread.wake()

    def _dispatch(self) -> float:
        if time.monotonic() - self._ticked_at >= self._timing.tick:
            self._tick()
        return min(self._dispatcher.dispatch(), self._timing.tick)

    def _tick(self) -> None:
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
        self._dispatcher.stat_recent()
        self._trimmer.tick()
        if self._poller:
            self._poller.look_for_clones()

    def _wall_offset(self) -> float:
        return self.host.clock() - time.monotonic()

    def _scan(self) -> float:
        self._watcher.renew(bindings(self.host))
        if self.stopping.is_set():
            self._watcher.close()
            return 0
        began = time.thread_time()
        found, memories = self._sender.pending(), self._sender.changed_memory()
        with self._dispatcher.schedule() as schedule:
            now, backlog = time.monotonic(), []
            for item in found:
                if item.local in schedule:
                    if item != self._found.get(item.local):
                        schedule.changed(item.local, now)
                elif not (self._is_recent(item) and schedule.changed(item.local, now)):
                    backlog.append(item)
            for work in memories:
                if work not in schedule:
                    schedule.changed(work, now)
            schedule.set_backlog(backlog, now)
        if self._poller and not self.health.is_up:  # Otherwise each push sees to it.
            for folder in {i.local.folder for i in found if i != self._found.get(i.local)}:
                put_first(self.host, folder)
        self._found = {item.local: item for item in found}
        cost = time.thread_time() - began
        self.stopping.wait(4 * cost)  # However often scans are asked for.
        if self._watcher.sees_all:
            return max(self._timing.scan, cost / _SCAN_SHARE)
        return max(self._timing.tick, cost / _BLIND_SCAN_SHARE)

    def _is_recent(self, item: Pending) -> bool:
        return abs(self.host.clock() - item.modified) < self._timing.quiet

    def _poll(self) -> float:
        if not self._poller or not self.health.is_up:
            return math.inf
        if error := catch_all(self._poller.poll):
            log.warning("can't follow", error=str(error))
            self.health.doubt(error)
        return self._poller.rest()
