"""Threads that neither die of one failure nor keep the process from exiting."""

import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sessync import log
from sessync.errors import SessyncError
from sessync.sync.local.batch import catch_expected
from sessync.system.threads import Backoff, spawn

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def explained(job: Callable[[], T]) -> T:
    """Run a job, and turn any failure, a bug too, into an error that is fit for a log."""
    results: list[T] = []
    try:
        failure = catch_expected(lambda: results.append(job()))
    except Exception as error:
        # The exception's text is left out: it may quote a transcript.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        failure = SessyncError(f"sessync hit a bug ({where}). Please report it.")
    if failure:
        raise failure
    return results[0]


def catch_all(job: Callable[[], object]) -> SessyncError | None:
    """Like ``catch_expected``, for a process that must outlive a bug too."""
    return catch_expected(lambda: explained(job))


def in_thread(name: str, job: Callable[[], T]) -> "asyncio.Future[T]":
    import asyncio

    return asyncio.wrap_future(spawn(name, lambda: explained(job)))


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
