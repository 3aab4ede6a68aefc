"""Bound the memory that threads hold in objects, whatever the objects' sizes."""

import contextlib
import threading
from collections.abc import Iterator

from sessync.store.commit import COMMIT_BYTES
from sessync.store.names import FULL, Segment

_BYTES = 3 * COMMIT_BYTES
"""Of content. Each byte of it is held several times: sealed, compressed, and under both keys."""
_USUAL_COMPRESSION = 8


class Budget:
    """First come, first served, so that small objects can't keep a large one waiting."""

    def __init__(self) -> None:
        self._room = _BYTES
        self._queue, self._changed = threading.Lock(), threading.Condition()

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Wait until there is room. What is larger than the whole budget has it alone."""
        size = min(size, _BYTES)
        with self._queue, self._changed:
            self._changed.wait_for(lambda: self._room >= size)
            self._room -= size
        try:
            yield
        finally:
            with self._changed:
                self._room += size
                self._changed.notify()


def content_size(segment: Segment, stored: int) -> int:
    """An estimate from a listing, since the true size is inside the object."""
    guess = (
        COMMIT_BYTES if segment.level == FULL else min(COMMIT_BYTES, stored * _USUAL_COMPRESSION)
    )
    return max(guess, stored)
