"""What Claude Code chooses a session by, read from the two ends of its transcript."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from sessync.claude.entries import MAX_LINE_BYTES, Entry, Starter, names_a_team, parse
from sessync.system.files import open_own

_END_BYTES = 64 << 10
"""How much of each end the CLI searches for a title."""
_FIRST_ENTRIES = 1000


def starter_of(transcript: Path) -> Starter | None:
    """``None`` for a stub, which holds nothing to resume."""
    starter = None
    with open_own(transcript) as file:
        lines = iter(lambda: file.readline(MAX_LINE_BYTES), b"")
        for line in itertools.islice(lines, _FIRST_ENTRIES):
            entry = parse(line) or Entry()
            if starter and (entry.is_message or file.tell() > _END_BYTES):
                break
            if starter and names_a_team(line):
                return Starter.AGENT
            starter = starter or (entry.starter if entry.uuid else None)
    return starter


def name_of(transcript: Path) -> str:
    """The title that was set, or else the generated one."""
    with open_own(transcript) as file:
        start = file.read(_END_BYTES).splitlines()
    lines = [*_last_lines(transcript, _END_BYTES), *reversed(start)]
    titled = list(filter(None, (parse(line) for line in lines if b'Title":' in line)))
    titles = [*(e.custom_title for e in titled), *(e.ai_title for e in titled)]
    return next((title for title in titles if title is not None), "")


def spoken_at(transcript: Path) -> int:
    """The time of the last message in epoch milliseconds, or 0 if there is none."""
    return next((time for entry in _last_messages(transcript) if (time := entry.time_ms)), 0)


def last_prompt(transcript: Path) -> str:
    prompts = (entry.prompt for entry in _last_messages(transcript))
    return next((prompt for prompt in prompts if prompt is not None), "")


def _last_messages(transcript: Path) -> Iterator[Entry]:
    """Last first, and from the end again each time that more of the file has to be read."""
    for size in (_END_BYTES, 16 * _END_BYTES, MAX_LINE_BYTES):
        entries = map(parse, _last_lines(transcript, size))
        yield from (entry for entry in entries if entry and entry.is_message)


def _last_lines(transcript: Path, size: int) -> Iterator[bytes]:
    """Last first. The earliest may be cut short."""
    with open_own(transcript) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return reversed(file.read(size).splitlines())
