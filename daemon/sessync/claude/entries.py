"""The few things that sessync reads from a transcript's lines. All else passes through."""

import codecs
import contextlib
import enum
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO

import msgspec

_RUN_BYTES = 1 << 18
MAX_LINE_BYTES = 64 << 20
"""A longer line is stored and restored, but never parsed or remapped."""

_LOCAL_COMMAND = ("<command-name>", "<command-message>", "<local-command-")
_NOT_A_PROMPT = ("[Request interrupted", "<task-notification>", "<ide_", "<system-reminder>")
_ADDED_MARK = b',"addedBy":"sessync"}\n'
_ADDED_LINE = re.compile(
    rb'^\{"type":"(?:custom-title|tag|worktree-state)".*' + re.escape(_ADDED_MARK), re.MULTILINE
)


class Starter(enum.StrEnum):
    """Who began a session, which decides whether ``--continue`` takes it. These are stored."""

    PERSON = "person"
    SCRIPT = "script"
    """``claude -p``, or the Agent SDK."""
    AGENT = "agent"
    """A teammate or a subagent."""


class Block(msgspec.Struct, gc=False):
    type: str = ""
    text: str = ""


class Message(msgspec.Struct, gc=False):
    content: str | list[Block] = ""
    stop_reason: str | None = None


class Entry(msgspec.Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    leaf_uuid: str | None = None
    session_id: str | None = None
    timestamp: str | None = None
    cwd: str | None = None
    relocated_cwd: str | None = None
    git_branch: str | None = None
    slug: str | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    summary: str | None = None
    tag: str | None = None
    entrypoint: str | None = None
    team_name: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    message: Message | None = None

    @property
    def blocks(self) -> list[Block]:
        content = self.message.content if self.message else []
        return [Block("text", content)] if isinstance(content, str) else content

    @property
    def is_message(self) -> bool:
        """Whether this is conversation. Local commands, such as ``/exit``, are bookkeeping."""
        if self.type not in ("user", "assistant") or not self.uuid or self.is_meta:
            return False
        if self.type == "assistant" or not (content := self.message and self.message.content):
            return True
        opening = content if isinstance(content, str) else content[0].text
        return not opening.startswith(_LOCAL_COMMAND)

    @property
    def prompt(self) -> str | None:
        """What a person asked, if this message is a prompt."""
        if self.type != "user" or self.is_compact_summary:
            return None
        blocks = self.blocks
        for block in blocks:  # A plain loop, since this runs for every tool result.
            if block.type == "tool_result":
                return None
        own = [block.text for block in blocks if not block.text.startswith(_NOT_A_PROMPT)]
        return " ".join(own).strip() if own else None

    @property
    def starter(self) -> Starter:
        """Who began the session, if this is its first entry with a uuid."""
        if self.team_name or self.is_sidechain:
            return Starter.AGENT
        return Starter.SCRIPT if (self.entrypoint or "").startswith("sdk-") else Starter.PERSON

    @property
    def ends_turn(self) -> bool:
        return (
            self.message is not None
            and self.message.stop_reason not in (None, "tool_use")
            and not any(block.type == "tool_use" for block in self.blocks)
        )

    @property
    def time_ms(self) -> int | None:
        try:
            moment = datetime.fromisoformat(self.timestamp or "")
            return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
        except (ValueError, OverflowError):
            return None


_decoder = msgspec.json.Decoder(Entry)


def parse(line: bytes) -> Entry | None:
    """Return ``None`` for a line that isn't a JSON object. A field of the wrong type is ignored."""
    try:
        return _decoder.decode(line)
    except (ValueError, RecursionError):
        fields = load(line)
    if fields is None:
        return None
    usable = {}
    for name in Entry.__struct_encode_fields__ & fields.keys():
        with contextlib.suppress(ValueError, RecursionError):
            # The round trip replaces lone surrogates, which JavaScript writes and msgspec refuses.
            field = json.dumps({name: fields[name]}, ensure_ascii=False).encode(errors="replace")
            _decoder.decode(field)
            usable.update(json.loads(field))
    return msgspec.convert(usable, Entry)


def names_a_team(line: bytes) -> bool:
    """Before the first answer, this marks a teammate's session, also inside an attachment."""
    return b'"teamName":"' in line


def load(line: bytes) -> dict[str, Any] | None:
    """Parse a whole line as leniently as the CLI does."""
    try:
        value = json.loads(line.removeprefix(codecs.BOM_UTF8).decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_entries(file: BinaryIO) -> Iterator[Entry]:
    while line := file.readline(MAX_LINE_BYTES):
        if entry := parse(line):
            yield entry


def encode(fields: dict[str, Any]) -> bytes:
    """A line in the CLI's own compact spelling, which the SDK relies on to find tags."""
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="backslashreplace") + b"\n"


def title_line(session_id: str, title: str) -> bytes:
    return encode({"type": "custom-title", "customTitle": title, "sessionId": session_id})


def tag_line(session_id: str, tag: str) -> bytes:
    return encode({"type": "tag", "tag": tag, "sessionId": session_id})


def mark_added(line: bytes) -> bytes:
    """Mark a line as one that a restore derived, so that it is never uploaded."""
    return line.removesuffix(b"}\n") + _ADDED_MARK


def is_added(line: bytes) -> bool:
    return line.endswith(_ADDED_MARK) and bool(_ADDED_LINE.match(line))


def without_added(data: bytes) -> bytes:
    return _ADDED_LINE.sub(b"", data) if _ADDED_MARK in data else data


class LineBuffer:
    """Cuts a stream of chunks into runs of whole lines, holding at most one line."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Return the lines that ``data`` completes, or part of a line that is over the limit."""
        end = data.rfind(b"\n") + 1
        if not end and len(self.rest) + len(data) > MAX_LINE_BYTES:
            end = len(data)
        if not end:
            self.rest += data
            return b""
        whole = b"".join((self.rest, data[:end])) if self.rest else data[:end]
        self.rest = bytearray(data[end:])
        return whole


def runs_of_lines(file: BinaryIO) -> Iterator[bytes]:
    """The rest of a file in pieces that end with a line, to search it in little memory."""
    while data := file.read(_RUN_BYTES):
        yield data + file.readline(MAX_LINE_BYTES)
