"""A session's state in a few words, for Claude's status line."""

import contextlib
import json
from pathlib import Path

from sessync.errors import UsageError
from sessync.service.agent.trouble import find_trouble
from sessync.settings import Settings
from sessync.sync.local.quick_status import quick_status


def transcript_in(payload: bytes) -> Path:
    """The transcript that Claude Code's JSON names."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(payload):
            case {"transcript_path": str(path)} if path.isprintable():
                return Path(path)
    raise UsageError(
        "This command takes Claude Code's status line data on stdin. "
        "`sessync statusline install` sets that up."
    )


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
