"""Run a job in the background, or again until a deadline."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from sessync.errors import SessyncError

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


def spawn(name: str, job: Callable[[], T]) -> Future[T]:
    """Run a job in a thread that doesn't keep the process from exiting."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=f"sessync-{name}", daemon=True).start()
    return outcome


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
