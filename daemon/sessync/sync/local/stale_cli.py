"""Notice a CLI that loaded its transcript just before a fast-forward replaced it."""

import os
from pathlib import Path

from sessync.claude.entries import MAX_LINE_BYTES, parse, read_entries
from sessync.sync.local.session_state import Pulled
from sessync.system.files import CHUNK_BYTES, chunks, open_own


def goes_on_from_old_leaf(transcript: Path, pulled: Pulled) -> bool | None:
    """``None`` until a line has been appended that says what it follows."""
    with open_own(transcript) as file:
        file.seek(pulled.size)
        parents = (entry.parent_uuid or entry.leaf_uuid for entry in read_entries(file))
        parent = next(filter(None, parents), None)
    return None if parent is None else parent in pulled.leaves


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
