"""What a call of an editing tool changes, line by line."""

import difflib
from collections.abc import Iterator, Sequence

import msgspec
from markupsafe import Markup

from sessync.claude.messages import Part, text_at
from sessync.web.code import coloured_lines

_MAX_COMPARED_LINES = 1500
"""Comparing takes quadratic time at worst. Past this, all is shown as removed and added."""
_MAX_SHOWN_LINES = 300
_MAX_SHOWN_CHARS = 30_000


class Diff(msgspec.Struct, frozen=True):
    lines: list[tuple[str, Markup]]
    """Each with its kind: ``same``, ``removed``, ``added`` or ``gap``."""
    added: int
    removed: int
    left_out: int
    """Lines."""


def diff_of(call: Part) -> Diff | None:
    edits = _edits(call)
    if not edits:
        return None
    rows = [row for old, new in edits for row in (("gap", "", "", 0), *_rows(old, new))][1:]
    lines: list[tuple[str, Markup]] = []
    colours: dict[str, list[Markup]] = {}
    room = _MAX_SHOWN_CHARS
    for kind, line, text, number in rows[:_MAX_SHOWN_LINES]:
        if (room := room - len(line)) < 0:
            break
        if text not in colours:
            colours[text] = coloured_lines(text, file=call.file)
        lines.append((kind, colours[text][number]))
    kinds = [row[0] for row in rows]
    return Diff(lines, kinds.count("added"), kinds.count("removed"), len(rows) - len(lines))


def _edits(call: Part) -> list[tuple[str, str]]:
    """Each edit's text before and after."""
    if call.tool == "Write" and "content" in call.input:
        return [("", text_at(call.input, "content"))]
    given = {"Edit": [call.input], "MultiEdit": call.input.get("edits")}.get(call.tool)
    return [
        (text_at(edit, "old_string"), text_at(edit, "new_string"))
        for edit in (given if isinstance(given, list) else [])
        if isinstance(edit, dict) and "new_string" in edit
    ]


def _rows(old: str, new: str) -> Iterator[tuple[str, str, str, int]]:
    """Each row's kind and line, and the text that it is from with its number there."""
    before, after = old.split("\n") if old else [], new.split("\n") if new else []
    if all(lines[-1] == "" for lines in (before, after) if lines):
        before, after = before[:-1], after[:-1]
    steps: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(before), 0, len(after))]
    if len(before) + len(after) <= _MAX_COMPARED_LINES:
        steps = difflib.SequenceMatcher(None, before, after).get_opcodes()
    for action, old_start, old_end, new_start, new_end in steps:
        for number in range(old_start, old_end):
            yield "same" if action == "equal" else "removed", before[number], old, number
        for number in range(new_start, new_end) if action != "equal" else ():
            yield "added", after[number], new, number
