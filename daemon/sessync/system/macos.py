"""The one switch for all that sessync does differently on macOS."""

import os
import sys

SWITCH = "SESSYNC_TEST_AS_MACOS"
"""Set to ``1``, it gives a process the macOS behaviours on another system. For tests only."""


def is_macos() -> bool:
    return sys.platform == "darwin" or os.environ.get(SWITCH) == "1"


def program_to_allow() -> str:
    """macOS grants access to a program's real file: here the interpreter, not a link to it."""
    return os.path.realpath(sys.executable)
