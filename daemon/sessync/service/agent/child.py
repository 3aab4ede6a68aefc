"""Run a command as if nothing stood between it and whoever started this process."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from types import FrameType

from sessync.errors import SessyncError

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class CantStartError(SessyncError):
    """With the status that a shell would give."""

    exit_code = 126


class Child:
    """From ``run`` until the block ends signals go to the child, so none cuts a flush short."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def run(self, command: Sequence[str], env: Mapping[str, str]) -> int:
        """Return its exit status, which is 128 and the number if a signal ended it."""
        for number in _FORWARDED:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                self._undo.callback(signal.signal, number, signal.signal(number, self._forward))
        try:
            # Only descriptors that this process inherited are inheritable, such as <(...)'s.
            self._process = subprocess.Popen(command, env=env, close_fds=False)
        except OSError as error:
            raise CantStartError(f"Can't run {command[0]}: {error.strerror}.") from None
        for early in self._early:
            self._process.send_signal(early)
        status = self._process.wait()
        return status if status >= 0 else 128 - status

    def _forward(self, number: int, _frame: FrameType | None) -> None:
        if self._process is None:
            self._early.append(number)
        elif not (number in _FROM_THE_KEYBOARD and _is_in_the_foreground()):
            self._process.send_signal(number)


def _is_in_the_foreground() -> bool:
    """Then the terminal has signalled the child as well, and a second Ctrl-C would end Claude."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
