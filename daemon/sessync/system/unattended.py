"""``python unattended.py SECONDS COMMAND...``: run a command that must not wait for a person.

It gets no input and no terminal, so a prompt there fails at once. One in a window runs into the
time limit, which ends the command and all that it started. Uses the standard library alone.
"""

import os
import signal
import subprocess
import sys


def command_for(seconds: float) -> list[str]:
    """The words to put before a command."""
    return [sys.executable, "-I", __file__, str(seconds)]


def main(seconds: str, *command: str) -> int:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as child:
        try:
            return child.wait(float(seconds))
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
