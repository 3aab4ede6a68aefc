"""Locks between threads and processes. The kernel frees one however its holder ends."""

import contextlib
import fcntl
import threading
from collections.abc import Iterator
from pathlib import Path

_QUIET_SECONDS = 1
_QUIET_SECONDS_FOR_OWN = 10
"""The threads of a batch often wait a second or two for each other, which is no news."""
_WAITING = "waiting for a lock, while the daemon or another command finishes the same work"
_held: set[Path] = set()
_is_one_of_many = False


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on a file, which is made if it is missing. A long wait for it is logged."""
    with open(path, "ab", buffering=0) as file:
        if not try_lock(file.fileno()):
            from sessync import log

            is_own = _is_one_of_many or path in _held
            seconds = _QUIET_SECONDS_FOR_OWN if is_own else _QUIET_SECONDS
            notice = threading.Timer(seconds, log.info, [_WAITING], {"lock": path.name})
            notice.daemon = True
            notice.start()
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            finally:
                notice.cancel()
        _held.add(path)
        try:
            yield
        finally:
            _held.discard(path)


def expect_to_wait() -> None:
    """Say that this process shares a batch with others, so that a short wait is not logged."""
    global _is_one_of_many
    _is_one_of_many = True


def try_lock(descriptor: int) -> bool:
    """Lock an open file until it is closed. Return false at once if another holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
