"""The ``worktree-state`` lines, by which a resumed session enters its Claude worktree.

The last one counts. Claude Code clears it when the session leaves the worktree, and also on a host
that doesn't have the worktree.
"""

from pathlib import Path

import msgspec

from sessync.claude.entries import MAX_LINE_BYTES, encode, is_added, load, runs_of_lines
from sessync.system.files import open_own

_STATE = b'{"type":"worktree-state"'
_RELOCATED = b'{"type":"relocated"'
_EXIT_RESULT = b'"toolUseResult":{"action":'


class LostWorktree(msgspec.Struct, frozen=True):
    path: str
    entered_from: str
    line: bytes
    """Puts the session back in it."""


def lost_worktree(transcript: Path) -> LostWorktree | None:
    """The worktree that a session is out of only because some host lacked it."""
    with open_own(transcript) as file:
        if not any(_STATE in lines for lines in runs_of_lines(file)):
            return None
        file.seek(0)
        entered, is_cleared, is_inside, previous = None, False, False, b""
        while line := file.readline(MAX_LINE_BYTES):
            if line.startswith(_STATE):
                is_inside = (named := _worktree(line)) is not None
                if named and not is_added(line):
                    entered, is_cleared = named, False
                elif not named and not is_cleared:
                    # A session that leaves is relocated first.
                    entered = None if previous.startswith(_RELOCATED) else entered
                    is_cleared = True
            elif _EXIT_RESULT in line and b'"worktreePath":' in line:
                entered = None
            previous = line
    return None if is_inside else entered


def _worktree(line: bytes) -> LostWorktree | None:
    match entry := load(line) or {}:
        case {"worktreeSession": {"worktreePath": str(path), "originalCwd": str(start)}}:
            return LostWorktree(path, start, encode(entry))
    return None
