"""Run requests so that a connection that has gone silent costs seconds, and slowness costs nothing.

After a change of network, open connections neither answer nor fail. A timeout can't tell that from
a slow link or a slow server, so a silent request is never cut short. It is sent again beside
itself, once a new connection has proved quick, and the first answer counts.

A request begins in its caller's thread, since most are over before a hand-over would pay.
"""

import math
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any, Generic, TypeVar, cast

from sessync import __version__
from sessync.system.threads import Threads

T = TypeVar("T")
Steps = Generator[bool, None, T]
"""A request. Between its steps it yields whether the next may take longer than ``STEP_SECONDS``."""

USER_AGENT = f"sessync/{__version__}"
"""botocore's own is a tenth of a small commit."""
PIECE_BYTES = 64 << 10
STEP_SECONDS = 0.25
SILENCE_SECONDS = 4.0
_MAX_ATTEMPTS = 3
_REMEMBER_SLOWNESS_SECONDS = 60
_LOOKS_PER_SILENCE = 8
_running = threading.local()


class AbandonedError(Exception):
    """Ends an attempt that nobody waits for, so that it sends nothing late."""


def note_progress(**_: object) -> None:
    """Call from a request whenever bytes move. Raises ``AbandonedError`` if it should stop."""
    attempt: _Attempt[Any] | None = getattr(_running, "attempt", None)
    if attempt is None:  # A signer may read a body in a thread of its own.
        return
    if attempt.is_abandoned:
        raise AbandonedError
    attempt.moved_at = time.monotonic()


def as_one_step(request: Callable[[], T]) -> Steps[T]:
    yield True
    return request()


class _Attempt(Generic[T]):
    """One sending of a request, in a thread that doesn't keep the process from exiting."""

    def __init__(self, steps: Steps[T], threads: Threads) -> None:
        self.began_at = self.moved_at = time.monotonic()
        self.is_abandoned = False
        self.outcome = threads.submit(lambda: self._run(steps))

    def _run(self, steps: Steps[T]) -> T:
        _running.attempt = self
        try:
            while not self.is_abandoned:
                next(steps)
            steps.close()
            raise AbandonedError
        except StopIteration as end:
            return cast(T, end.value)
        finally:
            _running.attempt = None


class Requests:
    """Safe to share between threads. Every request must be safe to repeat.

    ``reconnect`` drops the idle connections and makes a small request. ``is_answer`` says whether
    an error is the server's considered reply, and so as good as a result.
    """

    def __init__(
        self, reconnect: Callable[[], Steps[object]], is_answer: Callable[[BaseException], bool]
    ) -> None:
        self._reconnect, self._is_answer = reconnect, is_answer
        self._lock, self._threads = threading.Lock(), Threads("s3-request")
        self._in_flight: set[_Attempt[Any]] = set()
        self._trial: _Attempt[object] | None = None
        """The latest try of a new connection, which all silent requests share."""
        self._slow_seconds, self._slow_until = 0.0, -math.inf

    def run(self, request: Callable[[], Steps[T]], *, give_up: Callable[[], bool]) -> T:
        """Return the first answer. Raise the first attempt's failure, or else ``TimeoutError``."""
        steps, until = request(), time.monotonic() + STEP_SECONDS
        try:
            while not next(steps) and time.monotonic() < until:
                pass
        except StopIteration as end:
            return cast(T, end.value)
        return self._await(steps, request, give_up)

    def close(self) -> None:
        """End the threads that are idle."""
        self._threads.close()

    def _await(
        self, begun: Steps[T], request: Callable[[], Steps[T]], give_up: Callable[[], bool]
    ) -> T:
        attempts = [self._begin(begun)]
        first, repeated_after = attempts[0], math.inf
        try:
            while not first.outcome.done():
                for repeat in filter(self._is_answered, attempts[1:]):
                    return repeat.outcome.result()
                if give_up():
                    raise TimeoutError
                if len(attempts) < _MAX_ATTEMPTS and self._should_repeat(attempts):
                    repeated_after = min(repeated_after, first.moved_at)
                    attempts.append(self._begin(request()))
                waiting = [attempt.outcome for attempt in attempts if not attempt.outcome.done()]
                wait(waiting, SILENCE_SECONDS / _LOOKS_PER_SILENCE, FIRST_COMPLETED)
            if len(attempts) > 1 and self._is_answered(first):
                self._note_slowness(time.monotonic() - repeated_after)
            return first.outcome.result()
        finally:
            with self._lock:
                self._in_flight.difference_update(attempts)
            for attempt in attempts:
                attempt.is_abandoned = True

    def _begin(self, steps: Steps[T]) -> _Attempt[T]:
        attempt = _Attempt(steps, self._threads)
        with self._lock:
            self._in_flight.add(attempt)
        return attempt

    def _is_answered(self, attempt: _Attempt[Any]) -> bool:
        if not attempt.outcome.done():
            return False
        error = attempt.outcome.exception()
        return error is None or self._is_answer(error)

    def _should_repeat(self, attempts: list[_Attempt[T]]) -> bool:
        now, silent_since = time.monotonic(), max(attempt.moved_at for attempt in attempts)
        with self._lock:
            patience = self._slow_seconds if now < self._slow_until else SILENCE_SECONDS
            if now - silent_since < patience * len(attempts):
                return False
            # A request that is as old and still moves shows a busy link, and the same network.
            for other in self._in_flight:
                if other.began_at <= silent_since and now - other.moved_at < SILENCE_SECONDS:
                    return False
            return self._new_connection_is_quick(silent_since, now)

    def _new_connection_is_quick(self, since: float, now: float) -> bool:
        """Doesn't wait: it begins a trial where one is needed, and a later call sees the result."""
        trial = self._trial
        if trial and trial.began_at > since and self._is_answered(trial):
            # On a link that is merely slow, the request ends about when the trial does.
            took = trial.moved_at - trial.began_at
            return now - trial.moved_at > 2 * took + SILENCE_SECONDS / 4
        if trial is None or now - trial.began_at > SILENCE_SECONDS:
            if trial:
                trial.is_abandoned = True
            self._trial = _Attempt(self._reconnect(), self._threads)
        return False

    def _note_slowness(self, seconds: float) -> None:
        """A request was repeated in vain. Spare a server that is this slow the next repeats."""
        with self._lock:
            self._slow_seconds = 1.5 * seconds
            self._slow_until = time.monotonic() + _REMEMBER_SLOWNESS_SECONDS
