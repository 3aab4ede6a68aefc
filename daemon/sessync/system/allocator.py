"""Return freed memory to the system. glibc otherwise keeps the most that a process ever needed."""

import ctypes
import gc
import time

_EVERY_SECONDS = 20
_AFTER_CPU_SECONDS = 0.2


class Trimmer:
    """For a process that lives long. Call ``tick`` often: it acts only after real work."""

    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
        self._at, self._cpu = time.monotonic(), 0.0

    def tick(self) -> None:
        if time.monotonic() - self._at < _EVERY_SECONDS:
            return
        if time.process_time() - self._cpu > _AFTER_CPU_SECONDS:
            gc.collect()
            if self._trim:
                self._trim(0)
        self._at, self._cpu = time.monotonic(), time.process_time()
