"""This process's notice, to any mirror of its config dir, that it serves tenants."""

import atexit
import contextlib
import functools
import os
import secrets
from pathlib import Path

from sessync import log
from sessync.sync.local.tenant_runs import post_notice


def post(claude_dir: Path) -> None:
    """It stays until the process exits in good order, when every run has been claimed."""
    _post_once(claude_dir, os.getpid())


@functools.cache
def _post_once(claude_dir: Path, pid: int) -> None:
    try:
        atexit.register(_take_down, post_notice(claude_dir, f"{pid}-{secrets.token_hex(4)}"), pid)
    except OSError as error:  # Then Claude Code can write no transcript there either.
        log.debug("no notice of tenants could be left", error=error.strerror)


def _take_down(path: Path, pid: int) -> None:
    if pid == os.getpid():  # A forked child inherits this call.
        with contextlib.suppress(OSError):
            path.unlink()
