"""Run a job for many subjects side by side, and keep each result for ``status``."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from sessync import log
from sessync.errors import AccessDeniedError, SessyncError, StoreUnavailableError, local_file_error
from sessync.remap.origin import share_readings
from sessync.sync.local.facts import FAILURE, LAST_ERROR, LAST_SUCCESS, Fact
from sessync.sync.local.host import Host
from sessync.sync.local.quick_status import Failure
from sessync.text import first_few

T = TypeVar("T")

SESSIONS_AT_ONCE = 16
_SUCCESS_SECONDS = 0.5
"""How closely the last success is kept. Each write empties other processes' caches."""


class Outcome(msgspec.Struct):
    failed: dict[str, SessyncError] = msgspec.field(default_factory=dict)

    def raise_failure(self, verb: str) -> None:
        """Raise one error for all failures, of the gravest kind among them."""
        if len(self.failed) == 1 and verb == "restored":
            raise next(iter(self.failed.values()))
        if self.failed:
            worst = max(self.failed.values(), key=lambda error: error.exit_code)
            raise type(worst)(f"{worst}\nNot {verb}: {first_few(sorted(self.failed), 5)}.")

    def raise_outage(self) -> None:
        """Raise only a failure that says that the store is unavailable."""
        for error in self.failed.values():
            if isinstance(error, StoreUnavailableError):
                raise error


def each(
    host: Host,
    items: Iterable[T],
    job: Callable[[T], object],
    name: Callable[[T], str],
    *,
    recorded: Fact[Failure] | None = FAILURE,
    at_once: int = SESSIONS_AT_ONCE,
) -> Outcome:
    """Run a job for each item, side by side, and keep each result under ``recorded``.

    Once the store is down, the rest fail fast.
    """
    outcome = Outcome()
    causes: list[SessyncError] = []

    def attempt(item: T) -> None:
        is_down = len(causes) >= SESSIONS_AT_ONCE
        error = causes[0] if is_down else catch_expected(lambda: job(item))
        if isinstance(error, StoreUnavailableError) and not isinstance(error, AccessDeniedError):
            causes.append(error)
        if recorded:
            record(host, name(item), error, recorded)
        if error:
            outcome.failed[name(item)] = error

    items = list(items)
    if len(items) == 1:
        attempt(items[0])
        return outcome
    pool = ThreadPoolExecutor(at_once, "sessync-session", share_readings, ({},))
    try:
        list(pool.map(attempt, items))
    finally:
        pool.shutdown(cancel_futures=True)
    return outcome


def catch_expected(job: Callable[[], object]) -> SessyncError | None:
    """Run a job, and return the failure that a person should hear of, if any."""
    try:
        job()
    except SessyncError as error:
        return error
    except OSError as error:
        return local_file_error(error)
    except UnicodeError:
        return SessyncError("A file's name isn't valid UTF-8. Rename or remove the file.")
    return None


def record(
    host: Host, subject: str, error: SessyncError | None, topic: Fact[Failure] = FAILURE
) -> None:
    """Keep a session's result for ``status``. An empty subject stands for the store as a whole."""
    failure = None
    if error:
        now, before = host.clock(), host.db.get_fact(topic.of(subject))
        failure = Failure(now, str(error), (before.since or before.time) if before else now)
    host.db.update_fact(topic.of(subject), failure)
    if failure:
        log.debug("failed", id=subject, error=failure.message)
        host.db.set_fact(LAST_ERROR, failure)
    elif abs(host.clock() - (host.db.get_fact(LAST_SUCCESS) or 0)) >= _SUCCESS_SECONDS:
        host.db.set_fact(LAST_SUCCESS, float(host.clock()))
