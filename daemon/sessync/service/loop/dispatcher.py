"""Run the schedule's jobs."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator

from sessync import log
from sessync.claude.files import LocalSession
from sessync.service.loop.schedule import Backlog, Live, Progress, Schedule, Timing, Work
from sessync.service.loop.sender import Sender, subject_of
from sessync.service.loop.store_health import StoreHealth
from sessync.service.threads import catch_all
from sessync.sync.local.batch import record
from sessync.sync.local.file_state import Stamp, stamp_of
from sessync.sync.local.host import Host
from sessync.sync.push.plan import Mode
from sessync.system.threads import spawn

SLOTS = 16
_SLOT_SECONDS = 1
"""A push that takes longer gives up its slot, so that huge uploads starve nobody."""
_MAX_PUSHES = 48
_RECENT_SESSIONS = 64
_RECORD_SECONDS = 5


class Dispatcher:
    """Takes what is due from the schedule, and runs each job in a thread. Safe between threads.

    ``on_due`` asks for a call of ``dispatch``.
    """

    def __init__(
        self,
        host: Host,
        sender: Sender,
        health: StoreHealth,
        timing: Timing,
        on_due: Callable[[], None],
    ) -> None:
        self._host, self._sender, self._health, self._on_due = host, sender, health, on_due
        self._lock = threading.Lock()
        self._schedule = Schedule(timing)
        self._running: dict[Work, float] = {}
        self._recent: dict[LocalSession, Stamp | None] = {}
        self._recorded_at = -math.inf

    @contextlib.contextmanager
    def schedule(self) -> Iterator[Schedule]:
        """Hold the schedule. Work that becomes due sooner meanwhile is dispatched."""
        with self._lock:
            due = self._schedule.next_due()
            yield self._schedule
            if self._schedule.next_due() < due:
                self._on_due()

    def changed(self, work: Work) -> bool:
        with self.schedule() as schedule:
            return schedule.changed(work, time.monotonic())

    def stat_recent(self) -> None:
        """Look at the transcripts in use, which keeps them quick where a disk gives no events."""
        with self._lock:
            recent = list(self._recent.items())
        for local, known in recent:
            if (stamp := self._stamp(local)) not in (known, None):
                self._remember(local, stamp)
                self.changed(local)

    def dispatch(self) -> float:
        """Start the jobs that are due and have room. Return the seconds until the next."""
        now = time.monotonic()
        with self._lock:
            while self._health.is_up and self._has_room(now):
                if (job := self._schedule.take(now)) is None:
                    return self._schedule.next_due() - now
                if isinstance(job, Live):
                    self._running[job.work] = now
                    spawn("push", functools.partial(self._push, job))
                else:
                    spawn("backlog", functools.partial(self._send_backlog, job))
        return math.inf

    def _has_room(self, now: float) -> bool:
        quick = sum(now - began < _SLOT_SECONDS for began in self._running.values())
        return quick < SLOTS and len(self._running) < _MAX_PUSHES

    def _push(self, job: Live) -> None:
        work, progress = job.work, None

        def send() -> None:
            nonlocal progress
            if isinstance(work, LocalSession):
                self._remember(work, self._stamp(work))
            self._health.before_writing()
            progress = self._sender.push(work, job.mode)

        error, now = catch_all(send), time.monotonic()
        with self._lock:
            was_failing = self._schedule.is_failing(work)
            del self._running[work]
            self._schedule.finished(job, progress, now)
        self._on_due()
        if error:
            self._health.doubt(error)
            if not was_failing:
                log.warning("can't mirror", id=getattr(work, "id", "memory"), error=str(error))
        is_routine = not (error or was_failing or job.mode is Mode.FINAL)
        if not is_routine or now - self._recorded_at > _RECORD_SECONDS:
            self._recorded_at = now
            record(self._host, subject_of(work), error)

    def _send_backlog(self, job: Backlog) -> None:
        def send() -> None:
            outcome = self._sender.send(job.sessions)
            failed = [item.local for item in job.sessions if item.local.id in outcome.failed]
            if sent := sum(item.has_news and item.local not in failed for item in job.sessions):
                log.info("sent a backlog", sessions=sent)
            if len(failed) == len(job.sessions) > 1:
                outcome.raise_failure("sent")
            for local in failed:
                self.changed(local)  # As live work it backs off alone.

        if error := catch_all(send):
            log.warning("can't send the backlog yet", error=str(error))
            self._health.doubt(error)
        with self.schedule() as schedule:
            schedule.finished(job, None if error else Progress(), time.monotonic())

    def _stamp(self, local: LocalSession) -> Stamp | None:
        with contextlib.suppress(OSError):
            return stamp_of(
                os.lstat(f"{self._host.claude.projects}/{local.folder}/{local.id}.jsonl")
            )
        return None

    def _remember(self, local: LocalSession, stamp: Stamp | None) -> None:
        with self._lock:
            self._recent.pop(local, None)
            self._recent[local] = stamp
            if len(self._recent) > _RECENT_SESSIONS:
                del self._recent[next(iter(self._recent))]
