"""Spread a command's large batch of sessions over the cores."""

import contextlib
import gc
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from sessync import log
from sessync.remap.origin import Readings, share_readings
from sessync.sync.local.host import Host
from sessync.system.machine import cores_for_workers

T = TypeVar("T")
R = TypeVar("R")

_SESSIONS_FOR_A_WORKER = 16
"""Fewer don't pay for its start."""
_MOST_WORKERS = 4
_PROGRESS_BYTES = 2 << 20


def workers_for(sessions: int) -> int:
    """How many workers a batch is worth. 0 if it is better done in this process."""
    count = min(cores_for_workers(), _MOST_WORKERS, sessions // _SESSIONS_FOR_A_WORKER)
    return count if count > 1 else 0


@contextlib.contextmanager
def spread(
    host: Host, job: Callable[[T], R], items: Sequence[T], count: int, at_once: int
) -> Iterator[Callable[[T], R]]:
    """Give a stand-in for ``job`` that runs it in one of ``count`` workers, for one of ``items``.

    Only the job's result, progress and log events come back, and what it writes to the disk. Where
    there can be no workers, this gives the job itself. It forks, so it is not for a library.
    """
    if not count:
        yield job
        return
    from sessync.system.workers import Workers

    readings: Readings = {}

    def run(number: int) -> R:
        share_readings(readings)
        return job(items[number])

    workers = Workers(run)
    on_progress, on_event = workers.relayed(host.on_progress), workers.relayed(log.emit)

    def prepare() -> None:
        host.on_progress = _in_steps(on_progress)
        log.divert(on_event)

    with contextlib.closing(workers):
        has_started = False
        with host.without_progress(), contextlib.suppress(OSError, EOFError):
            host.let_go()
            if threading.active_count() == 1:
                gc.freeze()  # Or a worker's first collection would copy every page.
                workers.start(count, math.ceil(at_once / count), prepare)
                has_started = True
        if not has_started:
            workers.close()  # Or those that did start would use up a limit on processes.
        numbers = {id(item): number for number, item in enumerate(items)}
        yield (lambda item: workers.call(numbers[id(item)])) if has_started else job


def _in_steps(on_progress: Callable[[int], None]) -> Callable[[int], None]:
    """Report in large steps, since a session may have thousands of commits."""
    lock, untold = threading.Lock(), 0

    def add(size: int) -> None:
        nonlocal untold
        with lock:
            step, untold = divmod(untold + size, _PROGRESS_BYTES)
        if step:
            on_progress(step * _PROGRESS_BYTES)

    return add
