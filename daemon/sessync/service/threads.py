"""Threads that neither die of one failure nor keep the process from exiting."""

import contextlib
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

from sessync import log
from sessync.errors import SessyncError
from sessync.sync.local.batch import catch_expected

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


@dataclass(slots=True)
class Backoff:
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


def catch_all(job: Callable[[], object]) -> SessyncError | None:
    """Like ``catch_expected``, for a process that must outlive a bug too."""
    try:
        return catch_expected(job)
    except Exception as error:
        # The exception's text is left out: it may quote a transcript.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        return SessyncError(f"sessync hit a bug ({where}). Please report it.")


def spawn(name: str, job: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        if error := catch_all(lambda: outcome.set_result(job())):
            outcome.set_exception(error)

    threading.Thread(target=run, name=f"sessync-{name}", daemon=True).start()
    return outcome


def in_thread(name: str, job: Callable[[], T]) -> "asyncio.Future[T]":
    import asyncio

    return asyncio.wrap_future(spawn(name, job))


class PeriodicThread:
    """Repeats a step in its own thread. The step returns how long to rest unless woken."""

    def __init__(self, name: str, step: Callable[[], float], stopping: threading.Event) -> None:
        self._name, self._step, self._stopping = name, step, stopping
        self._woken = threading.Event()
        self._retry = Backoff(60)

    def start(self) -> None:
        spawn(self._name, self._run)

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            if error := catch_all(self._step_and_rest):
                log.warning(f"{self._name} failed", error=str(error))
                self._rest(self._retry.next())

    def _step_and_rest(self) -> None:
        seconds = self._step()
        self._retry.reset()
        self._rest(seconds)

    def _rest(self, seconds: float) -> None:
        self._woken.wait(min(seconds, threading.TIMEOUT_MAX))
        self._woken.clear()


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for thread pools, in which a request may hang for minutes."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
