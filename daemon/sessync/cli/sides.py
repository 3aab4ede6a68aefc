"""A fork's sides, as ``list``, the picker, ``status`` and ``settle`` show them."""

import shlex
import shutil
import sys
from collections.abc import Sequence

from sessync.store.forks import Side
from sessync.text import age, clip, plain

_SHORTEST_PROMPT = 24


def side_lines(sides: Sequence[Side], *, indent: int = 0) -> list[str]:
    """Each side's name, time and last prompt. On a terminal they fit it, after ``indent``."""
    names = _padded(list(map(plain, _names(sides))))
    times = _padded([age(side.updated.timestamp()) for side in sides])
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = []
    for name, time, side in zip(names, times, sides, strict=True):
        start, prompt = f"{name}  {time}  ", plain(side.last_prompt)
        room = max(width - indent - len(start) - 2, _SHORTEST_PROMPT)
        lines.append(start + (f'"{clip(prompt, room)}"' if prompt else "(no prompt)"))
    return lines


def settle_command(session_id: str, sides: Sequence[Side]) -> str:
    placeholder = "HOST" if _hosts_differ(sides) else "COMMIT"
    return f"sessync settle {shlex.quote(plain(session_id))} {placeholder}"


def _names(sides: Sequence[Side]) -> list[str]:
    if _hosts_differ(sides):
        return [side.host for side in sides]
    return [f"{side.commit} on {side.host}" for side in sides]


def _hosts_differ(sides: Sequence[Side]) -> bool:
    return len({side.host.casefold() for side in sides} - {""}) == len(sides)


def _padded(cells: list[str]) -> list[str]:
    return [cell.ljust(max(map(len, cells))) for cell in cells]
