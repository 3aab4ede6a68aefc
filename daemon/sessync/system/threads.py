"""Run a job in the background, or again until a deadline."""

import functools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import msgspec

from sessync.errors import SessyncError

T = TypeVar("T")
_Task = tuple[Callable[[], Any], Future[Any]]
_Inbox = SimpleQueue[_Task | None]


class Backoff(msgspec.Struct):
    """Delays that double up to a limit, with jitter so that a fleet doesn't retry in step."""

    limit: float
    first: float = 0.5
    failures: int = 0

    def next(self) -> float:
        delay = min(self.limit, self.first * 2.0 ** min(self.failures, 30))
        self.failures += 1
        return random.uniform(delay / 2, delay)

    def reset(self) -> None:
        self.failures = 0


def spawn(name: str, job: Callable[[], T]) -> Future[T]:
    """Run a job in a thread of its own, which doesn't keep the process from exiting."""
    return Threads(name, idle_seconds=0).submit(job)


class Threads:
    """Runs each job at once, in an idle thread or a new one. None keeps the process alive."""

    def __init__(self, name: str, idle_seconds: float = 3) -> None:
        self._name, self._lock = f"sessync-{name}", threading.Lock()
        self._idle: dict[_Inbox, threading.Thread] = {}
        self._idle_seconds = idle_seconds

    def submit(self, job: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()
        with self._lock:
            inbox, thread = self._idle.popitem() if self._idle else (_Inbox(), None)
        inbox.put((job, outcome))
        if not (thread and thread.is_alive()):  # A fork leaves the threads behind.
            threading.Thread(target=self._serve, args=[inbox], name=self._name, daemon=True).start()
        return outcome

    def close(self) -> None:
        """End the idle threads now, rather than in a few seconds. Jobs may still be submitted."""
        with self._lock:
            idle, self._idle = self._idle, {}
        for inbox in idle:
            inbox.put(None)
        for thread in idle.values():
            thread.join()

    def _serve(self, inbox: _Inbox) -> None:
        while True:
            try:
                if not self._run(inbox.get(timeout=self._idle_seconds), inbox):
                    return
            except Empty:
                with self._lock:
                    if self._idle.pop(inbox, None):  # Otherwise a job is on its way.
                        return

    def _run(self, task: _Task | None, inbox: _Inbox) -> bool:
        if task is None:
            return False
        job, outcome = task
        try:
            finish = functools.partial(outcome.set_result, job())
        except Exception as error:
            finish = functools.partial(outcome.set_exception, error)
        with self._lock:  # First, so that whoever has the outcome finds this thread idle.
            self._idle[inbox] = threading.current_thread()
        finish()
        return True


def retry_until(
    deadline: float, job: Callable[[], T], goes_on: Callable[[SessyncError], bool], pause: float = 5
) -> T:
    """Repeat a job while ``goes_on`` accepts its failure, up to a monotonic deadline.

    ``pause`` is the longest wait between tries.
    """
    backoff = Backoff(pause)
    while True:
        try:
            return job()
        except SessyncError as error:
            if not goes_on(error) or (left := deadline - time.monotonic()) <= 0:
                raise
        time.sleep(min(backoff.next(), left))
