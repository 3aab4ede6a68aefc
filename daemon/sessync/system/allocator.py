"""Keep glibc from holding on to the most memory that a process ever needed."""

import contextlib
import gc
import time

_EVERY_SECONDS = 20
_AFTER_CPU_SECONDS = 0.2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_REUSED_BYTES = 32 << 20
_libc = None
with contextlib.suppress(ImportError):  # A Python that was built without libffi lacks it.
    import ctypes

    _libc = found if hasattr(found := ctypes.CDLL(None), "malloc_trim") else None


def use_one_heap() -> None:
    """Call before threads start. It holds for the whole process, so it is not for a library.

    glibc makes eight heaps a core for threads. Each keeps its own peak, and none but the first is
    ever trimmed at its end. The thresholds have a commit's buffers reused, and not mapped anew.
    """
    if _libc:
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, _REUSED_BYTES)


class Trimmer:
    """For a process that lives long. Call ``tick`` often: it acts only after real work."""

    def __init__(self) -> None:
        self._at, self._cpu = time.monotonic(), 0.0

    def tick(self) -> None:
        if time.monotonic() - self._at < _EVERY_SECONDS:
            return
        if time.process_time() - self._cpu > _AFTER_CPU_SECONDS:
            gc.collect()
            if _libc:
                _libc.malloc_trim(0)
        self._at, self._cpu = time.monotonic(), time.process_time()
