"""Where the ``sessync`` script begins.

Claude Code runs ``sessync statusline`` after every message. With no options it has nothing to
parse, so it starts without click, whose import would be a sixth of its time.
"""

import gc
import sys


def main() -> None:
    gc.disable()  # Imports allocate much and free nothing. A command turns it on again.
    if sys.argv[1:] == ["statusline"]:
        from sessync.config import load_settings
        from sessync.service.agent.status_line import line_for

        if line := line_for(sys.stdin, load_settings):
            sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
            gc.freeze()
            return
    from sessync.cli import main as commands

    commands.main()
