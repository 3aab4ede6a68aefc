"""What a new session needs to know of an old one, within a fixed size."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from sessync.claude import entries
from sessync.claude.conversation import Conversation
from sessync.claude.markup import Form
from sessync.claude.messages import Kind, Message, PartKind, one_line
from sessync.text import clip, first_lines

_EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_REQUEST_CHARS = 1500
_ANSWER_CHARS = 3000
_LISTED = 25


class Handover(msgspec.Struct, frozen=True):
    request: str
    latest_request: str
    """Empty if there was only one."""
    files: list[str]
    """Those that an editing tool changed. What a shell command did can't be known."""
    tasks: list[str]
    answer: str


class _Task(msgspec.Struct):
    subject: str = ""
    content: str = ""
    """The older todo lists' name for the subject."""
    status: str = "pending"


def hand_over(
    main: Conversation, subagents: Iterable[Conversation], task_files: Iterable[Path]
) -> Handover:
    request = latest = answer = todos = ""
    edits = _Edits()
    for message in main.messages():
        edits.see(message)
        if _is_request(message) and (text := clip(message.text.strip(), _REQUEST_CHARS)):
            request, latest = (request, text) if request else (text, "")
        elif message.kind is Kind.ANSWER:
            answer = clip(message.text.strip(), _ANSWER_CHARS) or answer
            for part in message.parts:
                if part.tool == "TodoWrite":
                    todos = part.text.removeprefix("todos: ").partition("\n")[0]
    for subagent in subagents:
        for message in subagent.messages():
            edits.see(message)
    documents = [_head(path) for path in task_files] or [todos.encode(errors="replace")]
    tasks = [one_line(task) for document in documents for task in _open_tasks(document)]
    files = first_lines(list(map(one_line, edits.files)), _LISTED)
    return Handover(request, latest, files, first_lines(tasks, _LISTED), answer)


def _is_request(message: Message) -> bool:
    is_shell_escape = any(part.form is Form.SHELL for part in message.parts)
    return message.kind is Kind.PROMPT and not is_shell_escape


class _Edits:
    """An edit counts once its result says that it worked."""

    def __init__(self) -> None:
        self.files: dict[str, None] = {}
        self._asked: dict[str, str] = {}

    def see(self, message: Message) -> None:
        for part in message.parts:
            if part.tool in _EDITORS:
                self._asked[part.call_id] = part.file
            elif part.kind is PartKind.RESULT:
                file = self._asked.pop(part.call_id, "")
                if file and not part.failed:
                    self.files[file] = None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(entries.MAX_LINE_BYTES)


def _open_tasks(document: bytes) -> Iterator[str]:
    try:
        found: _Task | list[_Task] = msgspec.json.decode(document, type=_Task | list[_Task])
    except ValueError:
        return
    for task in found if isinstance(found, list) else [found]:
        subject = task.subject or task.content
        if subject and task.status not in ("completed", "deleted"):
            yield f"{subject} (in progress)" if task.status == "in_progress" else subject
