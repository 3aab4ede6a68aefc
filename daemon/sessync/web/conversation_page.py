"""A page of a conversation, bounded in size whatever the transcript holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sessync.claude.conversation import Conversation
from sessync.claude.messages import Kind, Message, Part, PartKind

PAGE_MESSAGES = 60
_TEXT_CHARS = 12_000
_TOOL_CHARS = 4_000
_PAGE_PARTS = 600
_FENCE = re.compile(r"^```[^`\n]*\n(.*?)\n```[ \t]*$\n*", re.DOTALL | re.MULTILINE)
_INLINE = re.compile(r"`([^`\n]+)`|\*\*([^*`\n]+)\*\*|^#{1,6} (.+)$", re.MULTILINE)


@dataclass(slots=True)
class Piece:
    part: Part
    """With only the start of a long text."""
    message: int
    left_out: int
    """Characters."""
    result: "Piece | None" = None


@dataclass(slots=True)
class Turn:
    """A prompt, or all that the model said and did in reply."""

    first: Message
    last_uuid: str
    pieces: list[Piece] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Page:
    number: int
    count: int
    window: range
    turns: list[Turn]


def page_of(conversation: Conversation, number: int) -> Page:
    """Past the end comes the last page. A result goes with its call, on the same page."""
    count = max(1, -(-len(conversation) // PAGE_MESSAGES))
    if count > 1 and _boundary(conversation, count - 1) == len(conversation):
        count -= 1
    number = min(number, count)
    window = range(_boundary(conversation, number - 1), _boundary(conversation, number))
    turns: list[Turn] = []
    calls: dict[str, Piece] = {}
    room = _PAGE_PARTS
    for message in conversation.messages(window):
        kind = Kind.ANSWER if message.kind is Kind.RESULT else message.kind
        if not turns or kind is not turns[-1].first.kind or kind in (Kind.PROMPT, Kind.SUMMARY):
            turns.append(Turn(replace(message, kind=kind, parts=()), message.uuid))
        turns[-1].last_uuid = message.uuid
        for piece in _pieces(message, room):
            room -= 1
            if piece.part.kind is PartKind.RESULT and piece.part.call_id in calls:
                calls.pop(piece.part.call_id).result = piece
                continue
            if piece.part.kind is PartKind.CALL:
                calls[piece.part.call_id] = piece
            turns[-1].pieces.append(piece)
    return Page(number, count, window, turns)


def spans(text: str) -> Iterator[tuple[str, str]]:
    """Cut the model's Markdown into ``pre``, ``code``, ``strong`` and unstyled text."""
    for number, block in enumerate(_FENCE.split(text)):
        if number % 2:
            yield "pre", block
            continue
        for place, piece in enumerate(_INLINE.split(block.strip("\n"))):
            if piece:
                yield ("", "code", "strong", "strong")[place % 4], piece


def _boundary(conversation: Conversation, pages_before: int) -> int:
    start = min(pages_before * PAGE_MESSAGES, len(conversation))
    offset = start
    while 0 < offset < start + PAGE_MESSAGES // 2 and conversation.is_result(offset):
        offset += 1
    return offset


def _pieces(message: Message, room: int) -> Iterator[Piece]:
    parts, rest = message.parts[: max(room, 1)], message.parts[max(room, 1) :]
    for part in parts:
        limit = _TEXT_CHARS if part.kind is PartKind.TEXT else _TOOL_CHARS
        if part.text.strip() or part.kind in (PartKind.CALL, PartKind.RESULT):
            left_out = max(0, len(part.text) - limit)
            yield Piece(replace(part, text=part.text[:limit]), message.number, left_out)
    if rest:
        note = Part(PartKind.OTHER, f"[{len(rest)} more blocks]")
        yield Piece(note, message.number, sum(len(part.text) for part in rest))
