"""Notice a daemon that was started before sessync was upgraded."""

import contextlib

from sessync import __version__
from sessync.settings import Settings
from sessync.sync.local.state_dir import DAEMON_LOCK, daemon_answers, state_directory

DAEMON_VERSION = "daemon.version"
"""Holds a daemon's pid and version. Version 0.1 writes none."""


def restart_advice(settings: Settings) -> str | None:
    """What to tell a person, if the daemon that runs is of another version than this command."""
    folder, stated = state_directory(settings), None
    with contextlib.suppress(OSError):
        stated = (folder / DAEMON_VERSION).read_text(errors="replace")
    with contextlib.suppress(OSError):
        pid = (folder / DAEMON_LOCK).read_text(errors="replace")
        if stated != f"{pid} {__version__}" and daemon_answers(folder):
            return (
                f"The daemon (pid {pid}) still runs another version of sessync. Restart it, as "
                "with `sessync service install`."
            )
    return None
