"""The text that is searched, and what it means for it to match."""

import bisect
import enum
import re
import unicodedata
from collections.abc import Iterator

import msgspec

from sessync.claude.markup import Form
from sessync.claude.messages import Kind, Message, Part, PartKind
from sessync.text import plain

_CHARS_BEFORE = 60
_CHARS_AFTER = 120
_SPACE = re.compile(r"\s+")


class Source(enum.StrEnum):
    """Where text was found."""

    TITLE = "title"
    PROMPT = "prompt"
    ANSWER = "answer"
    SUMMARY = "summary"
    INPUT = "input"
    RESULT = "result"
    """A tool's or a command's output, or a reminder. These are searched only on request."""


class Passage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One part of a message, or a run of a saved output."""

    commit: int
    """Its place in the session's ``Trail``."""
    path: str
    line: int
    """From 0."""
    uuid: str
    time_ms: int
    host: str
    source: Source
    tool: str
    text: str


class Excerpt(msgspec.Struct, frozen=True):
    """One line of text around a match, which is ``text[start:end]``."""

    text: str
    start: int
    end: int


def texts_of(message: Message) -> Iterator[tuple[Source, str, str]]:
    """The source, tool and text of each part that is searched. Thinking is not."""
    for part in message.parts:
        if part.kind is PartKind.CALL:
            yield Source.INPUT, part.tool, "\n".join(_values(dict(part.input)))
        elif part.kind in (PartKind.TEXT, PartKind.RESULT):
            yield _source(message, part), "", part.text


def clean(text: str) -> str:
    """Text as it is kept: with no terminal codes, and in one Unicode spelling."""
    return unicodedata.normalize("NFC", plain(text, lines=True))


def fold(cleaned: str) -> str:
    """One text holds another, in any letter case, if its folded form holds the other's."""
    return cleaned.replace("İ", "i").replace("\N{LATIN SMALL LETTER DOTLESS I}", "i").casefold()


def excerpt_of(cleaned: str, folded_needle: str) -> Excerpt | None:
    """Around the first match."""
    folded = fold(cleaned)
    if (start := folded.find(folded_needle)) < 0:
        return None
    end = start + len(folded_needle)
    if len(folded) != len(cleaned):  # Some letters fold to several.
        places = range(len(cleaned) + 1)
        start = bisect.bisect_right(places, start, key=lambda n: len(fold(cleaned[:n]))) - 1
        end = bisect.bisect_left(places, end, key=lambda n: len(fold(cleaned[:n])))
    first, last = max(0, start - _CHARS_BEFORE), end + _CHARS_AFTER
    pieces = cleaned[first:start], cleaned[start:end], cleaned[end:last]
    before, match, after = (_SPACE.sub(" ", piece) for piece in pieces)
    before = "…" * (first > 0) + before.lstrip()
    after = after.rstrip() + "…" * (last < len(cleaned))
    return Excerpt(before + match + after, len(before), len(before) + len(match))


def _source(message: Message, part: Part) -> Source:
    if not part.is_typed:
        return Source.RESULT
    if message.kind is Kind.NOTICE and part.form is Form.PLAIN:
        return Source.RESULT  # The note of an interruption.
    return {Kind.ANSWER: Source.ANSWER, Kind.SUMMARY: Source.SUMMARY}.get(
        message.kind, Source.PROMPT
    )


def _values(given: object) -> Iterator[str]:
    """A tool's input without its keys, which every call would match, and without JSON's escapes."""
    waiting = [given]
    while waiting:
        match value := waiting.pop():
            case dict():
                waiting += reversed(value.values())
            case list():
                waiting += reversed(value)
            case str() | int() | float() if not isinstance(value, bool):
                yield str(value)
