"""The formats of ``sessync show``. Each yields lines as it reads, to keep memory bounded."""

import json
import re
import textwrap
from collections.abc import Iterator

import msgspec

from sessync.claude.conversation import Conversation
from sessync.claude.markup import Form
from sessync.claude.messages import Kind, Message, Part, PartKind, Standing, one_line
from sessync.ops.view import Checkout, Subagent
from sessync.store.history import SHORT_ID
from sessync.sync.find import SessionInfo, moment_of
from sessync.system.files import CHUNK_BYTES
from sessync.text import clip, counted, plain

_SPEAKERS = {
    Kind.PROMPT: "User",
    Kind.ANSWER: "Claude",
    Kind.RESULT: "Result",
    Kind.SUMMARY: "Summary",
    Kind.NOTICE: "Notice",
}
_MESSAGE_FIELDS = ("number", "line", "uuid", "role", "kind", "time_ms", "standing")
_PART_FIELDS = ("kind", "text", "tool", "call_id", "gist", "file", "failed", "form", "label")
_PREVIEW_LINES = 6
_PREVIEW_COLUMNS = 200
_LEGAL_IN_JSON_BUT_NOT_PLAIN = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Shown(msgspec.Struct, frozen=True):
    info: SessionInfo
    commit: str
    checkout: Checkout
    agent: Subagent | None
    conversation: Conversation
    window: range
    verbose: bool

    def messages(self) -> Iterator[Message]:
        return self.conversation.messages(self.window)


def as_text(shown: Shown) -> Iterator[str]:
    """What the transcript says is indented, so it can't pass for a heading."""
    yield plain(shown.info.title) or "(no prompt)"
    for name, value in _details(shown):
        yield f"  {name:<9} {plain(value)}"
    for message in shown.messages():
        yield f"\n#{message.number} {_speaker(message)}  {plain(_stamp(message))}"
        for label, body in _passages(message, shown):
            if label:
                yield f"  [{plain(label)}]"
            if body:
                yield "\n".join(f"  {line}".rstrip() for line in body.split("\n"))


def as_markdown(shown: Shown) -> Iterator[str]:
    """All that comes from the session is in code spans and fences, and so stays text."""
    yield f"# {_span(shown.info.title or '(no prompt)')}\n"
    for name, value in _details(shown):
        yield f"- {name}: {_span(value)}"
    for message in shown.messages():
        yield f"\n## {message.number}. {_speaker(message)}\n\n{_span(_stamp(message))}"
        for label, body in _passages(message, shown):
            if label:
                yield f"\n{_span(label)}"
            if body:
                fence = _ticks(body, at_least=3)
                yield f"\n{fence}text\n{body}\n{fence}"


def as_jsonl(shown: Shown) -> Iterator[str]:
    """The messages' own lines. Characters that a terminal would act on become JSON escapes."""
    for record in shown.conversation.records(shown.window):
        text = record.decode("utf-8-sig", "replace").strip()
        yield _LEGAL_IN_JSON_BUT_NOT_PLAIN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def as_json(shown: Shown) -> Iterator[str]:
    """The fields of ``list --json`` and a few more, then one message to a line."""
    details = msgspec.to_builtins(shown.info) | {
        "commit": shown.commit,
        "subagents": shown.checkout.subagents,
        "agent": shown.agent.id if shown.agent else None,
        "bad_lines": shown.conversation.bad_lines.numbers,
        "total": len(shown.conversation),
        "offset": shown.window.start,
        "rewound": shown.conversation.rewound,
    }
    yield json.dumps(msgspec.to_builtins(details), indent=2).removesuffix("\n}") + ","
    yield '  "conversation": ['
    for message in shown.messages():
        comma = "," if message.number < shown.window.stop else ""
        yield f"    {json.dumps(_as_data(message))}{comma}"
    yield "  ]\n}"


def as_brief(shown: Shown) -> Iterator[str]:
    info, handover = shown.info, shown.checkout.handover(shown.agent)
    branch = f" (git branch {info.git_branch})" if info.git_branch else ""
    place = one_line(f"{info.host}, in {info.cwd or 'an unknown directory'}{branch}", 400)
    yield f"Hand-over from an earlier Claude Code session: {one_line(info.title)}"
    yield f"Session {one_line(info.id)} last ran on {info.updated:%Y-%m-%d} on {place}."
    sections = {
        "The request": handover.request or "None.",
        "The latest request": handover.latest_request,
        "Files changed": "\n".join(f"- {file}" for file in handover.files) or "None recorded.",
        "Open tasks": "\n".join(f"- {task}" for task in handover.tasks) or "None recorded.",
        "The last answer": handover.answer or "None.",
    }
    for heading, body in sections.items():
        if body:
            yield f"\n{heading}:\n  " + body.replace("\n", "\n  ")


def _details(shown: Shown) -> list[tuple[str, str]]:
    info, window, total = shown.info, shown.window, len(shown.conversation)
    part = f"{window.start + 1} to {window.stop}" if window else "none"
    details = [
        ("Session", info.id),
        ("Project", info.cwd),
        ("Branch", info.git_branch),
        ("Host", info.host),
        ("Updated", f"{info.updated.astimezone():%Y-%m-%d %H:%M:%S}"),
        ("Tag", info.tag),
        ("Ref", info.ref),
        ("Version", shown.commit[:SHORT_ID]),
        *(
            ("Subagent", f"{agent.id}  {agent.type}  {agent.description}".rstrip())
            for agent in ([shown.agent] if shown.agent else shown.checkout.subagents)
        ),
        ("Messages", str(total) if len(window) == total else f"{part} of {total}"),
    ]
    return [(name, value) for name, value in details if value]


def _as_data(message: Message) -> dict[str, object]:
    data: dict[str, object] = {name: getattr(message, name) for name in _MESSAGE_FIELDS}
    data["parts"] = [{name: getattr(part, name) for name in _PART_FIELDS} for part in message.parts]
    return data


def _speaker(message: Message) -> str:
    note = " (rewound)" if message.standing is Standing.REWOUND else ""
    return _SPEAKERS[message.kind] + note


def _stamp(message: Message) -> str:
    if message.time_ms is None:
        return message.uuid
    return f"{moment_of(message.time_ms).astimezone():%Y-%m-%d %H:%M:%S}  {message.uuid}"


def _passages(message: Message, shown: Shown) -> Iterator[tuple[str, str]]:
    """Labels and bodies. Controls go first, since taking one out could join two backticks."""
    for part in message.parts:
        label, body = _passage(part, verbose=shown.verbose)
        yield label, plain(body, lines=True).strip("\n")
        if part.saved and (path := shown.checkout.saved(part.saved)):
            yield "all of the saved output", ""
            with path.open(encoding="utf-8", errors="replace") as file:
                while lines := file.readlines(CHUNK_BYTES):
                    yield "", plain("".join(lines), lines=True).removesuffix("\n")


def _passage(part: Part, *, verbose: bool) -> tuple[str, str]:
    match part.kind:
        case PartKind.THINKING:
            return "thinking", part.text if verbose else ""
        case PartKind.CALL:
            return (part.tool, part.text) if verbose else (f"{part.tool} {part.gist}".strip(), "")
        case PartKind.RESULT:
            return "failed" if part.failed else "", part.text if verbose else _preview(part.text)
    if part.form in (Form.REMINDER, Form.OUTPUT):
        return part.label, textwrap.indent(part.text if verbose else _preview(part.text), "  ")
    return part.label, part.text


def _preview(text: str) -> str:
    lines = text.rstrip().split("\n", _PREVIEW_LINES)
    shown = [clip(line, _PREVIEW_COLUMNS) for line in lines[:_PREVIEW_LINES]]
    for rest in lines[_PREVIEW_LINES:]:
        more = counted(rest.count("\n") + 1, "more line")
        shown.append(f"… {more} (--verbose)")
    return "\n".join(shown)


def _span(text: str) -> str:
    text = plain(text)
    ticks = _ticks(text, at_least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _ticks(text: str, *, at_least: int) -> str:
    longest = max((len(run[0]) for run in re.finditer("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)
