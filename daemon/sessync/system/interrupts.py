"""Make one Ctrl-C enough to end a command."""

import signal
import threading
from types import FrameType

_REPEAT_SECONDS = 1


def repeat_ctrl_c() -> None:
    """From a Ctrl-C on, raise ``KeyboardInterrupt`` again each second.

    Leaving a thread pool waits for its requests, which may hang for minutes. Each repeat ends one
    such wait, and the clean-up around it still runs.
    """

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_SECONDS, _REPEAT_SECONDS)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def stop_repeating() -> bool:
    """Return whether a Ctrl-C was being repeated."""
    return (
        signal.getsignal(signal.SIGALRM) is signal.default_int_handler
        and signal.setitimer(signal.ITIMER_REAL, 0)[1] > 0
    )
