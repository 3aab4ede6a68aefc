"""Rewrite the path fields of a JSON line, and leave every other byte as it is.

Three ways give the same result, and each takes the lines that the one before it can't:

1. A line whose only path is its ``cwd``, as nearly all are, costs one pass of msgspec.
2. Other compact JSON, such as a snapshot, is split into members, at a few times that cost.
3. The rest is searched token by token, at some thirty times that cost.
"""

import io
import json
import os
from collections.abc import Callable
from typing import Any

import msgspec

from sessync.claude.entries import load
from sessync.remap import fields, tokens
from sessync.remap.fields import Field, Layout, Role, Step
from sessync.remap.members import MemberRewriter

__all__ = ["Rewriter", "Role", "is_remapped", "same_but_for_paths"]

Translate = Callable[[str, Role], str]

_ENTRY = fields.layout_of(fields.FIELDS)
_CWD_KEY = b'"cwd":'
_ENVELOPE_BYTES = 256
"""Older CLIs write ``cwd`` within this much of a line's start, and newer ones near its end."""
_MARK = os.urandom(8).hex()
"""A key that no line has. It is only ever put into a copy, which is parsed and dropped."""
_MARK_KEY = f'"{_MARK}":'.encode()


def _refusing(layout: Layout, *others: tuple[str, type, object]) -> Any:
    """A type that msgspec decodes only from an object in which no listed field has a value."""

    def harmless(inside: Role | Layout) -> Any:
        if isinstance(inside, Role) or Step.ANY_KEY in inside:
            return None
        return _refusing(inside) | str | list[msgspec.Raw] | None

    members = [(str(key), harmless(inside), None) for key, inside in layout.items()]
    return msgspec.defstruct("Pathless", [*members, *others], gc=False)


_MARKED = ("marked", msgspec.Raw, msgspec.field(default=msgspec.Raw(), name=_MARK))
_decode_pathless = msgspec.json.Decoder(_refusing(_ENTRY, _MARKED)).decode


def is_remapped(path: str) -> bool:
    """Whether the file at a logical path holds such fields. Tool results are the model's."""
    return path.endswith((".jsonl", ".meta.json")) and path.startswith(
        ("transcript", "agents/", "session/subagents/")
    )


class Rewriter:
    """Applies one translation, which must give the same answer each time it is asked."""

    def __init__(self, translate: Translate) -> None:
        self._translate = translate
        self._cwds: dict[bytes, bytes] = {}
        self._members = MemberRewriter(self._move)

    def rewrite(self, path: str, data: bytes) -> bytes:
        """Rewrite whole lines of the file at a logical path. Unsound ones pass through."""
        if path.endswith(".meta.json"):
            return self._by_tokens(data, fields.meta_role)
        pieces: list[bytes] = []
        for line in io.BytesIO(data):
            pieces += self._by_cwd(line) or [self._by_members(line)]
        return b"".join(pieces)

    def _by_cwd(self, line: bytes) -> tuple[bytes, ...] | None:
        """The pieces of the new line, or ``None`` if it may have any path but one ``cwd``.

        A likely ``cwd`` is given the mark for its key. One parse then shows that the line is sound,
        that this member is at the top level, and that there is no other listed field.
        """
        is_early = line.find(_CWD_KEY, 0, _ENVELOPE_BYTES) >= 0
        before, key, after = line.partition(_CWD_KEY) if is_early else line.rpartition(_CWD_KEY)
        try:
            entry = _decode_pathless(_MARK_KEY.join((before, after)) if key else line)
        except (ValueError, RecursionError):
            return None
        if not key:
            return (line,)
        cwd = bytes(entry.marked)
        if not after.startswith(cwd):
            return None
        if cwd not in self._cwds:
            if not cwd.startswith(b'"'):
                return None
            self._cwds[cwd] = self._move(cwd, Role.PLAIN)
        return before, key, self._cwds[cwd], after[len(cwd) :]

    def _by_members(self, line: bytes) -> bytes:
        try:
            return self._members.rewrite(line, _ENTRY)
        except (ValueError, RecursionError):
            return self._by_tokens(line, fields.transcript_role)

    def _by_tokens(self, text: bytes, role_of: Callable[[Field], Role | None]) -> bytes:
        if load(text) is None:
            return text
        pieces, done = [], 0
        for field, start, end in tokens.strings(text):
            if role := role_of(field):
                pieces += [text[done:start], self._move(text[start:end], role)]
                done = end
        return b"".join([*pieces, text[done:]])

    def _move(self, literal: bytes, role: Role) -> bytes:
        old = tokens.text_of(literal)
        new = self._translate(old, role)
        if new == old:
            return literal
        return json.dumps(new, ensure_ascii=False).encode(errors="backslashreplace")


class _Blanker(Rewriter):
    """Makes every path empty."""

    def __init__(self) -> None:
        super().__init__(lambda _path, _role: "")

    def _move(self, literal: bytes, role: Role) -> bytes:
        return b'""'


def same_but_for_paths(path: str, one: bytes, other: bytes) -> bool:
    """Whether two lines could be the same line, restored to different places."""
    if one == other or not is_remapped(path):
        return one == other
    blank = _Blanker()
    return blank.rewrite(path, one) == blank.rewrite(path, other)
