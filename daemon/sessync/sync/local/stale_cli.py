"""Notice a CLI that loaded its transcript just before a fast-forward replaced it."""

import enum
import os
from pathlib import Path

from sessync.claude.entries import MAX_LINE_BYTES, parse, read_entries
from sessync.sync.local.session_state import Pulled
from sessync.system.files import CHUNK_BYTES, chunks, open_own


class Continues(enum.Enum):
    NOT_YET_KNOWN = enum.auto()
    FROM_PULLED_TIP = enum.auto()
    FROM_OLD_TIP = enum.auto()


def continuation(transcript: Path, pulled: Pulled) -> Continues:
    """Say which conversation the lines that were appended since a fast-forward go on from."""
    with open_own(transcript) as file:
        file.seek(pulled.size)
        parents = (entry.parent_uuid or entry.leaf_uuid for entry in read_entries(file))
        if (parent := next(filter(None, parents), None)) is None:
            return Continues.NOT_YET_KNOWN
    return Continues.FROM_OLD_TIP if parent in pulled.leaves else Continues.FROM_PULLED_TIP


def leaves_of(transcript: Path) -> tuple[str, ...]:
    """What a CLI that has loaded this file may go on from: its last message and later entries."""
    found: list[str] = []
    with open_own(transcript) as file:
        size = file.seek(0, os.SEEK_END)
        for window in (CHUNK_BYTES, MAX_LINE_BYTES):
            found.clear()
            for line in reversed(b"".join(chunks(file, max(0, size - window), size)).split(b"\n")):
                if (entry := parse(line)) and entry.uuid:
                    found.append(entry.uuid)
                    if entry.is_message:
                        return tuple(found[:32] + found[-1:])
    return tuple(found[:32])
