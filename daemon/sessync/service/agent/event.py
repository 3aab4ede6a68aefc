"""What Claude Code tells a hook, and what a hook can answer."""

import os
from pathlib import Path

import msgspec

from sessync.claude.entries import load
from sessync.claude.files import LocalSession
from sessync.errors import UsageError
from sessync.text import plain


class Event(msgspec.Struct, frozen=True):
    hook_event_name: str
    session_id: str
    transcript_path: str
    cwd: str
    source: str = ""
    prompt: str = ""
    prompt_id: str = ""

    @property
    def transcript(self) -> Path:
        return Path(self.transcript_path)

    @property
    def project(self) -> str:
        """Where Claude was started. ``cwd`` follows its shell."""
        return os.environ.get("CLAUDE_PROJECT_DIR", self.cwd)


def read_event(payload: bytes) -> Event:
    try:
        return msgspec.convert(load(payload), Event)
    except ValueError:
        raise UsageError("This command takes a hook event from Claude Code on stdin.") from None


def copy_in_use(event: Event, copies: list[LocalSession]) -> LocalSession | None:
    """Of a session's copies on this host, the one that the CLI has open."""
    return min(copies, key=lambda c: c.folder != event.transcript.parent.name, default=None)


def window_pid() -> int | None:
    """The pid of the CLI that runs this hook, if a person sits at it: not ``-p``, nor an SDK."""
    env, pid = os.environ, os.environ.get("CLAUDE_PID", "")
    is_attended = env.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
    is_window = is_attended and env.get("CLAUDE_CODE_ENTRYPOINT") == "cli"
    return int(pid) if is_window and pid.isdecimal() else None


class Reply(msgspec.Struct):
    to_person: list[str] = msgspec.field(default_factory=list)
    to_model: list[str] = msgspec.field(default_factory=list)
    holds_prompt: bool = False

    def as_json(self, event: Event) -> dict[str, object]:
        """A ``systemMessage`` and a ``reason`` are shown to the person, and not to the model."""
        shown = "\n".join(f"sessync: {plain(line)}" for line in self.to_person)
        if self.holds_prompt:
            return {"decision": "block", "reason": shown}
        fields: dict[str, object] = {"systemMessage": shown} if shown else {}
        if self.to_model:
            fields["hookSpecificOutput"] = {
                "hookEventName": event.hook_event_name,
                "additionalContext": "\n\n".join(self.to_model),
            }
        return fields
