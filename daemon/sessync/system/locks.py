"""Locks between threads and processes. The kernel frees one however its holder ends."""

import contextlib
import fcntl
import threading
from collections.abc import Iterator
from pathlib import Path

_QUIET_SECONDS = 1
_WAITING = "waiting for a lock, while the daemon or another command finishes the same work"


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on a file, which is made if it is missing. A long wait for it is logged."""
    with open(path, "ab", buffering=0) as file:
        if not try_lock(file.fileno()):
            from sessync import log

            notice = threading.Timer(_QUIET_SECONDS, log.info, [_WAITING], {"lock": path.name})
            notice.daemon = True
            notice.start()
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            finally:
                notice.cancel()
        yield


def try_lock(descriptor: int) -> bool:
    """Lock an open file until it is closed. Return false at once if another holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
