"""Save code in a thread of its own, so that git never delays a transcript."""

import functools
import math
import os
import threading
import time

import msgspec

from sessync import log
from sessync.code import Checkout, CodeError, Watch
from sessync.service.loop.sender import Sender
from sessync.service.loop.store_health import StoreHealth
from sessync.service.threads import PeriodicThread, catch_all
from sessync.sync.local import checkouts
from sessync.sync.local.batch import record
from sessync.sync.local.checkouts import Place, Use
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.push.code import SUBJECT, Saver, note_unsaved

_SURVEY_SECONDS = 3600
_FAILING_SHARE = 0.01
"""Of one core, for a checkout that can't be saved."""
_MAX_WATCHES = 32
"""Each takes one of a user's 128 inotify instances. Further checkouts are asked through git."""


class _Watched(msgspec.Struct):
    checkout: Checkout
    watch: Watch | None
    inode: int
    """Of the top. A folder that was replaced sends no events."""


class CodeSaving:
    """Saves a checkout when a turn ends in it, and looks for edits by hand every so many seconds.

    For a job, only the checkouts of its own sessions count.
    """

    def __init__(
        self,
        host: Host,
        sender: Sender,
        health: StoreHealth,
        stopping: threading.Event,
        seconds: float,
    ) -> None:
        self._host, self._health, self._stopping = host, health, stopping
        self._seconds, self._is_job = seconds, sender.is_job
        self.thread = PeriodicThread("code", self._step, stopping)
        self._lock = threading.Lock()
        self._at_work = threading.Lock()
        self._ended: set[str] = set()
        self._jobs_own: set[str] = set()
        self._watched: dict[str, _Watched] = {}
        self._rests_until: dict[Place, float] = {}
        self._surveyed_at = -math.inf
        self._is_failing = False
        sender.on_commit, sender.on_batch = self._on_commit, self._on_batch

    def _on_commit(self, state: SessionState) -> None:
        """Hear of a session's new commit. Returns at once."""
        checkouts.note_use(self._host, state)
        with self._lock:
            self._jobs_own.update([state.id] if self._is_job else [])
            self._ended.update([state.id] if state.summary.turn_ended else [])
        if state.summary.turn_ended:
            self.thread.wake()

    def _on_batch(self) -> None:
        """Hear that sessions were sent which no ``_on_commit`` has named."""
        self._surveyed_at = -math.inf
        self.thread.wake()

    def close(self) -> None:
        """Give up the watches, once ``stopping`` is set. A save under way does so at its end."""
        if self._stopping.is_set() and self._at_work.acquire(blocking=False):
            for top in list(self._watched):
                self._drop(top)
            self._at_work.release()

    def _step(self) -> float:
        try:
            with self._at_work:
                return self._save_what_is_due()
        finally:
            self.close()

    def _save_what_is_due(self) -> float:
        host, began = self._host, time.monotonic()
        if not self._health.is_up:
            return self._seconds
        if not self._is_job and began - self._surveyed_at >= _SURVEY_SECONDS:
            self._surveyed_at = began
            checkouts.survey(host)
        with self._lock:
            ended, self._ended, own = self._ended, set(), set(self._jobs_own)
        urgent = checkouts.uses_of(host, ended)
        others = checkouts.uses_of(host, own) if self._is_job else checkouts.recent_uses(host)
        uses = checkouts.by_place([*urgent, *others])
        after_turn = {Place(use.top, use.ref) for use in urgent}
        for top in self._watched.keys() - {place.top for place in uses}:
            self._drop(top)
        errors = [
            catch_all(functools.partial(self._save, place, own, after_turn=place in after_turn))
            for place, own in uses.items()
            if place in after_turn or self._rests_until.get(place, 0) <= began
        ]
        if error := next(filter(None, errors), None):
            with self._lock:
                self._ended |= ended
            self._health.doubt(error)
            if not self._is_failing:
                log.warning("can't save code", error=str(error))
        if error or self._is_failing:
            record(host, SUBJECT, error)
        self._is_failing = error is not None
        return self._seconds

    def _save(self, place: Place, uses: list[Use], *, after_turn: bool) -> None:
        if self._stopping.is_set():
            return
        began = time.monotonic()
        try:
            watched = self._open(place.top)
            has_changed = (watched.watch or watched.checkout).has_changed
            Saver(
                self._host,
                watched.checkout,
                uses,
                has_changed=(lambda: True) if after_turn else has_changed,
                before_writing=self._health.before_writing,
            ).save()
        except CodeError as error:
            if note_unsaved(self._host, place, error):
                log.warning("a checkout's code isn't saved; `sessync status` says why")
            self._rests_until[place] = began + (time.monotonic() - began) / _FAILING_SHARE

    def _open(self, top: str) -> _Watched:
        inode = os.stat(top).st_ino
        if top not in self._watched or self._watched[top].inode != inode:
            self._drop(top)
            checkout = checkouts.open_checkout(self._host, top)
            watch = checkout.watch() if len(self._watched) < _MAX_WATCHES else None
            self._watched[top] = _Watched(checkout, watch, inode)
        return self._watched[top]

    def _drop(self, top: str) -> None:
        if (watched := self._watched.pop(top, None)) and watched.watch:
            watched.watch.close()
