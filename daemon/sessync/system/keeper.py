"""The script that stands between ``ProcessTree`` and its command, and adopts the command's orphans.

The keeper starts nothing else, so its descendants are exactly the command's processes. sessync
can't adopt them itself: it couldn't tell them from those of a credential helper, of a script that
became sessync through ``exec``, or, as pid 1, of the whole container.

It is run as ``keeper.py DESCRIPTOR COMMAND...`` with every signal blocked, imports only the
standard library, and exits 0 once it has no descendant. It writes these lines to the descriptor:

    started PID     or, if the command can't be started,     failed ERRNO
    ended STATUS    as a shell would give it
"""

import contextlib
import os
import signal
import sys

CAN_ADOPT = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36


def _keep(descriptor: int, command: list[str]) -> None:
    def report(word: str, number: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(descriptor, f"{word} {number}\n".encode())

    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.
    if CAN_ADOPT:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    for early in signal.sigpending() & {signal.SIGINT, signal.SIGQUIT}:
        if signal.getsignal(early) is not signal.SIG_IGN:  # A key that the command would miss.
            report("ended", 128 + early)
            return
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        first = os.posix_spawn(
            command[0], command, os.environ, setsigmask=(), setsigdef=ignored_by_python
        )
    except OSError as error:
        report("failed", error.errno or 0)
        return
    report("started", first)
    os.closerange(0, 3)  # Whoever reads the command's output must not wait for the keeper.
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, ending = os.wait()
            if pid == first:
                status = os.waitstatus_to_exitcode(ending)
                report("ended", status if status >= 0 else 128 - status)
                first = 0  # The pid may be used again.


if __name__ == "__main__":
    _keep(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)
