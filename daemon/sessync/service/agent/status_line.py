"""A session's state in a few words, for Claude's status line."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from sessync.errors import SessyncError
from sessync.service.agent.trouble import find_trouble
from sessync.settings import Settings
from sessync.sync.local.quick_status import quick_status
from sessync.text import plain


def line_for(stdin: TextIO, settings: Callable[[], Settings]) -> str | None:
    """What to print for Claude Code's JSON, or ``None`` if the input is something else."""
    try:
        match json.loads(b"" if stdin.isatty() else stdin.buffer.read()):
            case {"transcript_path": str(path)} if path.isprintable():
                transcript = Path(path)
            case _:
                return None
    except (ValueError, RecursionError):
        return None
    try:
        state = describe_session(settings(), transcript)
    except (SessyncError, OSError) as error:  # Claude shows nothing of a command that fails.
        state = str(error)
    return f"sessync: {plain(state)}"


def describe_session(settings: Settings, transcript: Path) -> str:
    """The gravest thing that is true of it."""
    seen = quick_status(settings, transcript)
    if trouble := find_trouble(settings, seen):
        return f"{trouble.name}, see `sessync doctor`"
    if seen.hold and seen.hold.can_reload:
        return f"behind, type /resume {transcript.stem}"
    if seen.hold:
        return f"behind, exit and run `sessync resume {transcript.stem}`"
    if seen.is_deleted:
        return "deleted from the store"
    if seen.is_forked:
        return "forked, see `sessync status`"
    if seen.wants_pull:
        return "changed elsewhere"
    try:
        size = transcript.stat().st_size
    except OSError:
        return "nothing to send"
    if seen.stored_bytes is None:
        return "not stored"
    return "stored" if size == seen.stored_bytes else "unsent changes"
