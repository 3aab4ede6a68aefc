"""The tags in which Claude Code wraps what isn't plain talk: commands, their output, reminders."""

import enum
import re
from collections.abc import Iterator

import msgspec


class Form(enum.StrEnum):
    """What a run of text is."""

    PLAIN = "plain"
    COMMAND = "command"
    """A slash command that is sent to the model, as typed."""
    LOCAL_COMMAND = "local_command"
    """A slash command that the CLI carries out itself, as typed."""
    SHELL = "shell"
    """A shell escape, as typed."""
    OUTPUT = "output"
    """What a local command or a shell escape printed."""
    REMINDER = "reminder"
    """What the CLI told the model, unasked."""


TYPED = (Form.PLAIN, Form.COMMAND, Form.LOCAL_COMMAND, Form.SHELL)
"""The forms of what a person or the model wrote."""


class Span(msgspec.Struct, frozen=True):
    form: Form
    text: str
    label: str = ""
    """For a reminder, its kind in words."""


_PLAIN_REMINDER = "Reminder"
_REMINDERS = {
    "system-reminder": _PLAIN_REMINDER,
    "ide_opened_file": "Opened in the editor",
    "ide_selection": "Selected in the editor",
    "ide_diagnostics": "The editor's diagnostics",
    "task-notification": "Background task",
    "bash-notification": "Background task",
    "session-start-hook": "Hook",
    "user-prompt-submit-hook": "Hook",
    "local-command-caveat": _PLAIN_REMINDER,
    "tick": "Timer",
    "goal": "Goal",
}
_OUTPUTS = ("local-command-stdout", "local-command-stderr", "bash-stdout", "bash-stderr")
_COMMAND_TAGS = ("command-name", "command-message", "command-args", "command-contents")
_KNOWN = (
    *(*_REMINDERS, *_OUTPUTS, *_COMMAND_TAGS),
    *("bash-input", "user-memory-input", "teammate-message", "skill-format"),
)
_OPENING = re.compile(rf"\s*<({'|'.join(_KNOWN)})( [^<>]*)?>")
_FENCE_OR_REMINDER = re.compile(r"^(?:```|<system-reminder>)", re.MULTILINE)
_REMINDER_START, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_RESULT_WRAPPER = re.compile(r"<(persisted-output|tool_use_error)>")
_FIELD = re.compile(r"^<([\w-]+)>|</[\w-]+>$", re.MULTILINE)
_SUMMARY = re.compile(r"^<summary>(.*)</summary>$\n?", re.MULTILINE)
_TEAMMATE = re.compile(r'teammate_id="([^"]*)"')


def spans_of(text: str) -> list[Span]:
    """Take apart the text of a ``user`` entry. Tags that a person merely mentions stay text."""
    if "<" not in text:
        return [Span(Form.PLAIN, text)]
    spans: list[Span] = []
    command: dict[str, str] = {}
    at = 0
    while (opening := _OPENING.match(text, at)) and (
        end := text.find(f"</{opening[1]}>", opening.end())
    ) >= 0:
        name, body = opening[1], text[opening.end() : end].strip("\n")
        at = end + len(f"</{name}>")
        if name in _COMMAND_TAGS:
            command[name] = body.strip()
        elif body.strip() and name != "skill-format":
            spans.append(_span(name, opening[2] or "", body))
    if command:
        spans.insert(0, _command(command))
    return [*spans, *_around_reminders(text[at:].lstrip("\n") if at else text)]


def unwrap_result(text: str) -> tuple[str, list[Span]]:
    """A tool's own output, and the reminders that the CLI put after it."""
    reminders, end = [], len(text.rstrip())
    while text.endswith(_REMINDER_END, 0, end):
        start = text.rfind(_REMINDER_START, 0, end)
        if start < 0 or text[max(0, start - 1) : start] not in ("", "\n"):
            break
        body = text[start + len(_REMINDER_START) : end - len(_REMINDER_END)]
        reminders.append(_reminder(body))
        end = start
        while end and text[end - 1] == "\n":
            end -= 1
    output = text[:end] if reminders else text
    if (wrapper := _RESULT_WRAPPER.match(output)) and output.endswith(f"</{wrapper[1]}>"):
        output = output[wrapper.end() :].removesuffix(f"</{wrapper[1]}>").strip("\n")
    return output, reminders[::-1]


def _span(name: str, attributes: str, body: str) -> Span:
    if name in _OUTPUTS:
        return Span(Form.OUTPUT, body)
    if name == "bash-input":
        return Span(Form.SHELL, f"!{body}")
    if name == "user-memory-input":
        return Span(Form.LOCAL_COMMAND, f"#{body}")
    if name == "teammate-message":
        sender = _TEAMMATE.search(attributes)
        return Span(Form.PLAIN, body, f"From {sender[1] if sender else 'a teammate'}")
    return _reminder(body, _REMINDERS[name])


def _reminder(body: str, label: str = _PLAIN_REMINDER) -> Span:
    """One that is a list of fields gets one to a line, and its summary first."""
    if (body := body.strip()).startswith("<"):
        summary = _SUMMARY.search(body)
        body = summary[1] + "\n" + body.replace(summary[0], "") if summary else body
        body = _FIELD.sub(lambda tag: f"{tag[1]}: " if tag[1] else "", body).strip()
    return Span(Form.REMINDER, body, label)


def _command(fields: dict[str, str]) -> Span:
    """The CLI writes the message first for a command that is a prompt, and else the name."""
    name = fields.get("command-name") or fields.get("command-message", "")
    form = Form.COMMAND if next(iter(fields)) == "command-message" else Form.LOCAL_COMMAND
    return Span(form, f"/{name.removeprefix('/')} {fields.get('command-args', '')}".strip())


def _around_reminders(text: str) -> Iterator[Span]:
    """Cut out the reminders that begin a line, unless they are quoted in a code fence."""
    at, is_fenced = 0, False
    for found in _FENCE_OR_REMINDER.finditer(text):
        if found.start() < at:
            continue
        if found[0] == "```":
            is_fenced = not is_fenced
        elif not is_fenced:
            if (end := text.find(_REMINDER_END, found.end())) < 0:
                break
            if before := text[at : found.start()].strip("\n"):
                yield Span(Form.PLAIN, before)
            yield _reminder(text[found.end() : end])
            at = end + len(_REMINDER_END)
    if text[at:].strip():
        yield Span(Form.PLAIN, text[at:].lstrip("\n") if at else text)
