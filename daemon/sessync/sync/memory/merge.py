"""Three-way merges of memory files. Equal inputs give equal bytes on every host."""

import difflib
import io
from collections.abc import Mapping

Files = Mapping[str, bytes]
_Edit = tuple[int, int, list[bytes]]
_MAX_LINES = 500


def merge_trees(base: Files, one: Files, other: Files) -> tuple[dict[str, bytes], set[str]]:
    """Return the merged files, and those where both sides changed the same lines."""
    merged, conflicts = {}, set()
    for path in sorted({*one, *other}):
        old, first, second = base.get(path), one.get(path), other.get(path)
        if first in (old, second):
            result = second
        elif second == old:
            result = first
        elif first is None or second is None:
            result = second if first is None else first  # An edit beats a delete.
        else:
            result, clean = merge_text(old or b"", first, second)
            conflicts |= set() if clean else {path}
        if result is not None:
            merged[path] = result
    return merged, conflicts


def merge_text(base: bytes, one: bytes, other: bytes) -> tuple[bytes, bool]:
    """Where the edits overlap, both sides' lines stay, with no markers for the model to read."""
    lines = _lines(base)
    edits = sorted(
        [(edit, side) for side, text in enumerate((one, other)) for edit in _edits(lines, text)]
    )
    result, done, clean = [], 0, True
    while edits:
        start, end, _ = edits[0][0]
        group = [edits.pop(0)]
        while edits and (edits[0][0][0] < end or edits[0][0][0] == start == end):
            end = max(end, edits[0][0][1])
            group.append(edits.pop(0))
        versions = [
            _apply(lines, start, end, own)
            for side in (0, 1)
            if (own := [edit for edit, whose in group if whose == side])
        ]
        clean &= versions[0] == versions[-1]
        result += lines[done:start] + _union(versions[0], versions[-1])
        done = end
    return b"".join(result + lines[done:]), clean


def _lines(text: bytes) -> list[bytes]:
    return [line if line.endswith(b"\n") else line + b"\n" for line in io.BytesIO(text)]


def _edits(base: list[bytes], text: bytes) -> list[_Edit]:
    lines = _lines(text)
    # Ignoring very common lines keeps the comparison of a huge file from going quadratic.
    matcher = difflib.SequenceMatcher(None, base, lines, autojunk=len(lines) > _MAX_LINES)
    return [(a, b, lines[c:d]) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]


def _apply(base: list[bytes], start: int, end: int, edits: list[_Edit]) -> list[bytes]:
    result = []
    for begin, finish, lines in edits:
        result += base[start:begin] + lines
        start = finish
    return result + base[start:end]


def _union(first: list[bytes], second: list[bytes]) -> list[bytes]:
    merged, done = [], 0
    for _, finish, lines in _edits(first, b"".join(second)):
        merged += first[done:finish] + lines
        done = finish
    return merged + first[done:]
