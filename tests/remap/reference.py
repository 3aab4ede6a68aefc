"""The remapper of version 0.1.0, to compare results with. It shares only the table of fields."""

import io
import json
import re
from collections.abc import Callable, Iterator

import msgspec

from sessync.claude.entries import load
from sessync.remap.fields import FIELDS, META_KEYS, Field, Role, Step

_DEPTH = max(map(len, FIELDS))
_CWD_KEY = b'"cwd":'
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(rb"(" + _STRING + rb")(\s*:)?|[{}\[\]]", re.DOTALL)
_FLAT_TO_THE_END = re.compile(rb"(?:" + _STRING + rb'|[^"{}\[\]]++)*+\}\s*', re.DOTALL)
_ABSENT = msgspec.Raw()

_TopLevel = msgspec.defstruct(
    "_TopLevel", [(str(key), msgspec.Raw, _ABSENT) for key in dict.fromkeys(f[0] for f in FIELDS)]
)
_top_level = msgspec.json.Decoder(_TopLevel)


class Rewriter:
    """Applies one translation, which must give the same answer each time it is asked."""

    def __init__(self, translate: Callable[[str, Role], str]) -> None:
        self._translate = translate
        self._cwds: dict[bytes, bytes] = {}

    def rewrite(self, path: str, data: bytes) -> bytes:
        """Rewrite whole lines of the file at a logical path. Unsound ones pass through."""
        if path.endswith(".meta.json"):
            return self._by_tokens(data, _meta_field)
        return b"".join(
            [
                self._by_splice(line) or self._by_tokens(line, _transcript_field)
                for line in io.BytesIO(data)
            ]
        )

    def rewrite_by_tokens(self, line: bytes) -> bytes:
        return self._by_tokens(line, _transcript_field)

    def _by_splice(self, line: bytes) -> bytes | None:
        """The fast way for most lines, whose only path is a ``cwd`` near the end. Else ``None``."""
        try:
            cwd, *others, tool_result = msgspec.structs.astuple(_top_level.decode(line))
            if any(others) or (tool_result and b'"persistedOutputPath"' in line):
                return None
            if not cwd:
                return line
            value = bytes(cwd)
            key = line.rfind(_CWD_KEY + value)
            start = key + len(_CWD_KEY)
            end = start + len(value)
            is_key = key > 0 and line[key - 1] in b",{" and value.startswith(b'"')
            # With no bracket after it but the last, the match is in the top-level object.
            if not is_key or not _FLAT_TO_THE_END.fullmatch(line, end):
                return None
            if value not in self._cwds:
                self._cwds[value] = self._value(value, Role.PLAIN)
        except (ValueError, RecursionError):
            return None
        return b"".join((line[:start], self._cwds[value], line[end:]))

    def _by_tokens(self, text: bytes, role_of: Callable[[Field], Role | None]) -> bytes:
        if load(text) is None:
            return text
        pieces, done = [], 0
        for field, start, end in _strings(text):
            if role := role_of(field):
                pieces += [text[done:start], self._value(text[start:end], role)]
                done = end
        return b"".join([*pieces, text[done:]])

    def _value(self, literal: bytes, role: Role) -> bytes:
        old = _decode(literal)
        new = self._translate(old, role)
        if new == old:
            return literal
        return json.dumps(new, ensure_ascii=False).encode(errors="backslashreplace")


def _decode(literal: bytes) -> str:
    text = literal.decode(errors="surrogateescape")
    return str(json.loads(text)) if "\\" in text else text[1:-1]


def _transcript_field(field: Field) -> Role | None:
    if len(field) == _DEPTH:
        field = (*field[:2], Step.ANY_KEY, field[3])
    return FIELDS.get(field)


def _meta_field(field: Field) -> Role | None:
    is_path = len(field) == 1 and isinstance(field[0], str) and META_KEYS.fullmatch(field[0])
    return Role.PLAIN if is_path else None


def _strings(text: bytes) -> Iterator[tuple[Field, int, int]]:
    """Each string in valid JSON, down to the table's depth, with the keys that lead to it."""
    keys: list[str] = []
    for token in _TOKEN.finditer(text):
        if token.start(1) < 0:
            if token[0] in b"{[":
                keys.append("")
            else:
                keys.pop()
        elif len(keys) > _DEPTH:
            continue
        elif token[2]:
            keys[-1] = _decode(token[1])
            yield (*keys[:-1], Step.THE_KEY_ITSELF), *token.span(1)
        else:
            yield tuple(keys), *token.span(1)
