"""What a session began with, in words that can stand as its title.

The format's first prompt leaves out slash commands and keeps the CLI's tags, and it has to stay so.
"""

import enum
import re

from sessync.claude import entries
from sessync.claude.markup import Form
from sessync.claude.messages import Kind, Part, fields_of, is_shown, read_message, text_at

_LOOKED_AT_CHARS = 100_000
_LEADING_TAG = re.compile(r"\s*<([A-Za-z][\w-]*)(?: [^<>]*)?>")
_TAG = re.compile(r"</?[A-Za-z][\w-]*(?: [^<>]*)?>")


class Rank(enum.IntEnum):
    """How well a line says what a session is about. These numbers are stored."""

    NOTHING = 1
    ADDED = 2
    """A reminder, or an image with no words."""
    LOCAL_COMMAND = 3
    SHELL = 4
    BARE_COMMAND = 5
    LAST_PROMPT = 6
    """The CLI's note of it, which outlasts a compaction that shrinks the file."""
    PROMPT = 7


def opening_of(entry: entries.Entry, line: bytes) -> tuple[Rank, str]:
    """The best words that a transcript's line offers."""
    if entry.type == "last-prompt":
        text = text_at(entries.load(line) or {}, "lastPrompt")
        is_words = text.strip() and not text.startswith(("/", "!", "<"))
        return (Rank.LAST_PROMPT if is_words else Rank.ADDED if text else Rank.NOTHING), _unwrapped(
            text
        )
    is_result = any(block.type == "tool_result" for block in entry.blocks)
    if entry.type in ("user", "attachment") and not entry.is_meta and not is_result:
        fields = fields_of(line) or {}
        if is_shown(fields) and (message := read_message(fields)).kind is not Kind.SUMMARY:
            ranked = [(_rank(part, message.kind), part.text) for part in message.parts]
            best = max((rank for rank, _ in ranked), default=Rank.NOTHING)
            if best is not Rank.NOTHING:
                return best, _unwrapped(" ".join(text for rank, text in ranked if rank is best))
    return Rank.NOTHING, ""


def without_tags(first_prompt: str) -> str:
    """A stored first prompt, which may end inside a tag, for when nothing better is known."""
    words = first_prompt.partition(" <system-reminder>")[0]
    if _LEADING_TAG.match(words):
        words = _TAG.sub(" ", words.replace("<bash-input>", "!"))
    return " ".join(words.split())


def _rank(part: Part, kind: Kind) -> Rank:
    if not part.text.strip() or part.form is Form.OUTPUT:
        return Rank.NOTHING
    if not part.is_typed:
        return Rank.ADDED
    match part.form:
        case Form.LOCAL_COMMAND:
            return Rank.LOCAL_COMMAND
        case Form.SHELL:
            return Rank.SHELL
        case Form.COMMAND if " " not in part.text:
            return Rank.BARE_COMMAND
    return Rank.PROMPT if kind is Kind.PROMPT else Rank.NOTHING


def _unwrapped(text: str) -> str:
    """Of a prompt that starts with a tag of its own, what follows that, or else what it holds."""
    text = text[:_LOOKED_AT_CHARS]
    tag = _LEADING_TAG.match(text)
    if not tag or (closing := f"</{tag[1]}>") not in text:
        return text
    after = text.partition(closing)[2]
    return _TAG.sub(" ", after if after.strip() and not _LEADING_TAG.match(after) else text)
