"""Return freed memory to the system. glibc otherwise keeps the most that a process ever needed."""

import ctypes
import gc
import time

_EVERY_SECONDS = 20
_AFTER_CPU_SECONDS = 0.2
_M_ARENA_MAX = -8


class Trimmer:
    """For a process that lives long. Make it before the threads start, and call ``tick`` often."""

    def __init__(self) -> None:
        libc = ctypes.CDLL(None)
        self._trim = getattr(libc, "malloc_trim", None)  # Only glibc has it.
        if self._trim:
            # It makes eight heaps a core for threads, and trims the end of none but the first.
            libc.mallopt(_M_ARENA_MAX, 1)
        self._at, self._cpu = time.monotonic(), 0.0

    def tick(self) -> None:
        """Acts only after real work."""
        if time.monotonic() - self._at < _EVERY_SECONDS:
            return
        if time.process_time() - self._cpu > _AFTER_CPU_SECONDS:
            gc.collect()
            if self._trim:
                self._trim(0)
        self._at, self._cpu = time.monotonic(), time.process_time()
