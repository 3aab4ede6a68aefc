"""A page of a conversation, bounded in size whatever the transcript holds."""

import bisect
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from sessync.claude.conversation import Conversation
from sessync.claude.markup import Form
from sessync.claude.messages import Kind, Message, Part, PartKind, one_line

PAGE_MESSAGES = 60
_TEXT_CHARS = 24_000
_TOOL_CHARS = 4_000
_TARGET_CHARS = 200_000
"""For the message that a link leads to, where the words that were searched for may come late."""
_PAGE_PARTS = 600
_PROMPTS_LISTED = 150


class Piece(msgspec.Struct):
    part: Part
    """With only the start of a long text."""
    message: Message
    """Without its parts."""
    place: int
    """Among its message's parts."""
    left_out: int
    """Characters."""
    is_target: bool = False
    """It is the first of the message that the link leads to."""
    result: "Piece | None" = None
    reminders: list["Piece"] = msgspec.field(default_factory=list)
    """Those that came with a result."""


class Turn(msgspec.Struct):
    """A prompt, or all that the model said and did in reply."""

    first: Message
    last_uuid: str
    pieces: list[Piece] = msgspec.field(default_factory=list)


class Page(msgspec.Struct, frozen=True):
    number: int
    count: int
    window: range
    turns: list[Turn]
    target: int | None
    """The number of the message that the link leads to."""


def page_of(conversation: Conversation, number: int, target: int | None = None) -> Page:
    """That page, or the one with the message at offset ``target``.

    Past the end comes the last page. A result goes with its call, on the same page.
    """
    count = max(1, -(-len(conversation) // PAGE_MESSAGES))
    if count > 1 and _boundary(conversation, count - 1) == len(conversation):
        count -= 1
    if target is not None:
        number = bisect.bisect_right(range(count), target, key=lambda n: _boundary(conversation, n))
    number = min(number, count)
    window = range(_boundary(conversation, number - 1), _boundary(conversation, number))
    wanted = None if target is None else target + 1
    return Page(number, count, window, _turns(conversation.messages(window), wanted), wanted)


def prompts_around(conversation: Conversation, page: Page) -> list[tuple[int, str, str]]:
    """The number, uuid and first words of the prompts that are nearest to a page."""
    offsets = conversation.typed_offsets()
    start = max(0, bisect.bisect_left(offsets, page.window.start) - _PROMPTS_LISTED // 2)
    return [
        (message.number, message.uuid, one_line(message.text, 80) or "[image]")
        for offset in offsets[start : start + _PROMPTS_LISTED]
        for message in conversation.messages(range(offset, offset + 1))
        if message.kind is Kind.PROMPT
    ]


def _turns(messages: Iterator[Message], target: int | None) -> list[Turn]:
    turns: list[Turn] = []
    calls: dict[str, Piece] = {}
    room = _PAGE_PARTS
    for message in messages:
        if not turns or _starts_turn(message, turns[-1].first):
            kind = Kind.ANSWER if message.kind is Kind.RESULT else message.kind
            turns.append(Turn(replace(message, kind=kind, parts=()), message.uuid))
        turns[-1].last_uuid = message.uuid
        result = None
        for piece in _pieces(message, room, is_target=message.number == target):
            room -= 1
            part = piece.part
            if result and part.form is Form.REMINDER:
                result.reminders.append(piece)
                continue
            result = piece if part.kind is PartKind.RESULT else None
            if result and part.call_id in calls:
                calls.pop(part.call_id).result = piece
                continue
            if part.kind is PartKind.CALL:
                calls[part.call_id] = piece
            turns[-1].pieces.append(piece)
    return turns


def _starts_turn(message: Message, current: Message) -> bool:
    """What the CLI added, such as a command's output, stays with what came before it."""
    if message.standing is not current.standing:
        return True
    if message.kind is Kind.NOTICE:
        return any(part.is_typed for part in message.parts)
    return message.kind not in (Kind.ANSWER, Kind.RESULT) or current.kind is not Kind.ANSWER


def _boundary(conversation: Conversation, pages_before: int) -> int:
    start = min(pages_before * PAGE_MESSAGES, len(conversation))
    offset = start
    while 0 < offset < start + PAGE_MESSAGES // 2 and conversation.is_result(offset):
        offset += 1
    return offset


def _pieces(message: Message, room: int, *, is_target: bool) -> Iterator[Piece]:
    parts, rest = message.parts[: max(room, 1)], message.parts[max(room, 1) :]
    bare, is_first = replace(message, parts=()), True
    for place, part in enumerate(parts):
        limit = _TARGET_CHARS if is_target else _TEXT_CHARS if part.is_typed else _TOOL_CHARS
        if part.text.strip() or part.kind in (PartKind.CALL, PartKind.RESULT):
            shown, left_out = replace(part, text=part.text[:limit]), max(0, len(part.text) - limit)
            yield Piece(shown, bare, place, left_out, is_target and is_first)
            is_first = False
    if rest:
        note = Part(PartKind.OTHER, f"[{len(rest)} more blocks]")
        yield Piece(note, bare, len(parts), sum(len(part.text) for part in rest))
