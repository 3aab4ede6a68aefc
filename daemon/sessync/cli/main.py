"""Where the ``sessync`` script begins.

Claude Code runs ``sessync statusline`` after every message. With no options it has nothing to
parse, so it starts without click, whose import would be a sixth of its time.
"""

import gc
import os
import sys


def main() -> None:
    gc.disable()  # Imports allocate much and free nothing. A command turns it on again.
    if sys.argv[1:] == ["statusline"]:
        from sessync.config import load_settings
        from sessync.service.agent.status_line import line_for

        if line := line_for(sys.stdin, load_settings):
            sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
            sys.stdout.flush()
            os._exit(0)  # It has written no file, so there is nothing to wind up.
    from sessync.cli import commands

    commands.main()


def __getattr__(name: str) -> object:
    """Version 0.1 had the group of commands here."""
    if name != "cli":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sessync.cli.commands import cli

    return cli
