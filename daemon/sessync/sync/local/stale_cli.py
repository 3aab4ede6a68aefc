"""Notice a CLI that goes on from the transcript as it was before a fast-forward replaced it."""

import enum
import itertools
from pathlib import Path

from sessync.claude.entries import MAX_LINE_BYTES, parse, read_entries
from sessync.sync.local.session_state import Pulled
from sessync.system.files import open_own

_MAX_LEAVES = 256


class Continues(enum.Enum):
    NOT_YET_KNOWN = enum.auto()
    FROM_PULLED_TIP = enum.auto()
    FROM_OLD_TIP = enum.auto()


def continuation(transcript: Path, pulled: Pulled) -> Continues:
    """Say which conversation the lines that were appended since a fast-forward go on from.

    Bookkeeping that hangs from the old one, such as a held prompt's line, decides nothing: the CLI
    may yet reload. A message decides, and so does a line that names it as the one to resume.
    """
    old = set(pulled.leaves)
    with open_own(transcript) as file:
        file.seek(pulled.size)
        for entry in read_entries(file):
            if not (parent := entry.parent_uuid or entry.logical_parent_uuid or entry.leaf_uuid):
                continue
            if parent in old and entry.uuid and not entry.is_message:
                old.add(entry.uuid)
            elif parent in old:
                return Continues.FROM_OLD_TIP
            elif entry.uuid:
                return Continues.FROM_PULLED_TIP
    return Continues.NOT_YET_KNOWN


def leaves_of(transcript: Path, message: str) -> dict[str, bytes]:
    """What a CLI whose last message has this uuid may go on from, as lines by their uuids.

    Those are the message, and the bookkeeping that hangs from it.
    """
    found: dict[str, bytes] = {}
    with open_own(transcript) as file:
        lines, name = iter(lambda: file.readline(MAX_LINE_BYTES), b""), message.encode()
        for line in itertools.dropwhile(lambda line: name not in line, lines):
            if (entry := parse(line)) and entry.uuid and len(found) < _MAX_LEAVES:
                parent = entry.parent_uuid or entry.logical_parent_uuid
                hangs_on = not entry.is_message and (parent in found or not parent)
                if entry.uuid == message or hangs_on:
                    found[entry.uuid] = line
    return found
