"""Signals as a queue that the main thread can sleep on."""

import contextlib
import signal
import socket
from collections.abc import Iterable


class SignalQueue:
    """Catches some signals for the rest of the process's life. Make it in the main thread.

    A Python handler won't do in a process with threads. The kernel may give a signal to any of
    them, and the handler then waits until the main thread wakes for some other reason. Python's
    wake-up descriptor is written at once, by whichever thread has the signal.

    A signal that was being ignored, as under ``nohup``, stays ignored.
    """

    def __init__(self, numbers: Iterable[signal.Signals]) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        for number in numbers:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def take(self, seconds: float | None = None) -> list[signal.Signals]:
        """Return the signals that have come. If none has, first wait for one or for ``wake``."""
        self._reader.settimeout(seconds)
        try:
            return [signal.Signals(number) for number in self._reader.recv(256) if number]
        except (TimeoutError, BlockingIOError):
            return []

    def wake(self) -> None:
        """End the current or the next wait in ``take``, from any thread."""
        with contextlib.suppress(BlockingIOError):
            self._writer.send(b"\0")
