"""Push sessions while they are being written."""

import contextlib
import functools
import math
import os
import threading
import time

from sessync import log
from sessync.claude.files import LocalSession
from sessync.errors import SessyncError
from sessync.service.loop.schedule import Pushed, Schedule, Timing
from sessync.service.loop.sender import Sender, subject_of
from sessync.service.loop.store_health import StoreHealth
from sessync.service.loop.watcher import MEMORY
from sessync.service.threads import PeriodicThread, catch_all, spawn
from sessync.sync.local.batch import record
from sessync.sync.local.file_state import Stamp, stamp_of
from sessync.sync.local.host import Host
from sessync.sync.push.session import Mode

SLOTS = 16
_SLOT_SECONDS = 1
"""A push that takes longer gives up its slot, so that huge uploads starve nobody."""
_MAX_PUSHES = 48
_RECENT_SESSIONS = 64
_RECORD_SECONDS = 5


class LivePushes:
    """Runs the schedule. Safe to share between threads."""

    def __init__(
        self,
        host: Host,
        sender: Sender,
        health: StoreHealth,
        timing: Timing,
        stopping: threading.Event,
    ) -> None:
        self._host, self._sender, self._health, self._timing = host, sender, health, timing
        self._lock = threading.Lock()
        self._schedule = Schedule(timing)
        self._running: dict[LocalSession, float] = {}
        self._recent: dict[LocalSession, Stamp | None] = {}
        self._recorded_at = -math.inf
        self.dispatcher = PeriodicThread("dispatch", self._dispatch, stopping)
        self.turned_at = time.monotonic()

    def __contains__(self, local: LocalSession) -> bool:
        return local in self._schedule

    def changed(self, local: LocalSession) -> bool:
        """Return false if there is no room, which leaves the session to the backlog."""
        with self._lock:
            due = self._schedule.next_due()
            accepted = self._schedule.changed(local, time.monotonic())
            if self._schedule.next_due() < due:
                self.dispatcher.wake()
        return accepted

    def retry_now(self) -> None:
        with self._lock:
            self._schedule.retry_all(time.monotonic())
        self.dispatcher.wake()

    def folders(self) -> set[str]:
        with self._lock:
            return self._schedule.folders()

    def oldest_change(self) -> float | None:
        with self._lock:
            return self._schedule.oldest_change()

    def stat_recent(self) -> None:
        """Keeps the sessions in use quick on file systems that give no events."""
        with self._lock:
            recent = list(self._recent.items())
        for local, known in recent:
            if (stamp := self._stamp(local)) not in (known, None):
                self._remember(local, stamp)
                self.changed(local)

    def _dispatch(self) -> float:
        now = self.turned_at = time.monotonic()
        with self._lock:
            while self._health.is_up and self._has_room(now):
                job = self._schedule.take(now)
                if job is None:
                    return min(self._schedule.next_due() - now, self._timing.tick)
                self._running[job[0]] = now
                spawn("push", functools.partial(self._push, *job))
        return self._timing.tick

    def _has_room(self, now: float) -> bool:
        quick = sum(now - began < _SLOT_SECONDS for began in self._running.values())
        return quick < SLOTS and len(self._running) < _MAX_PUSHES

    def _push(self, local: LocalSession, mode: Mode) -> None:
        pushed = Pushed()

        def send() -> None:
            nonlocal pushed
            if local.id != MEMORY:
                self._remember(local, self._stamp(local))
            self._health.before_writing()
            pushed = self._sender.push(local, mode)

        error = catch_all(send)
        with self._lock:
            was_failing = self._schedule.is_failing(local)
            del self._running[local]
            if error:
                self._schedule.failed(local, time.monotonic())
            else:
                self._schedule.succeeded(local, pushed, time.monotonic())
        self.dispatcher.wake()
        self._report(local, error, was_failing=was_failing, is_final=mode is Mode.FINAL)

    def _report(
        self, local: LocalSession, error: SessyncError | None, *, was_failing: bool, is_final: bool
    ) -> None:
        if error:
            self._health.doubt(error)
            if not was_failing:
                log.warning("can't mirror", id=local.id, error=str(error))
        now = time.monotonic()
        if error or was_failing or is_final or now - self._recorded_at > _RECORD_SECONDS:
            self._recorded_at = now
            record(self._host, subject_of(local), error)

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
