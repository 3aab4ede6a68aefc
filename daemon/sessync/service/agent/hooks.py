"""What sessync does on each of Claude Code's hook events. Claude waits, so each is brief."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from sessync.claude.entries import load
from sessync.claude.files import ClaudeDir
from sessync.errors import NoSuchSessionError, SessyncError, UsageError
from sessync.remap.note import note_for
from sessync.settings import Settings

MIRRORED = "SESSYNC_MIRRORED"
"""Set for the child of ``sessync run``, which does the mirroring itself."""
LOOK_SECONDS = 3


class _Event(msgspec.Struct, frozen=True):
    hook_event_name: str
    session_id: str
    transcript_path: str
    cwd: str
    source: str = ""


def answer(
    payload: bytes, settings: Callable[[], Settings], flusher: Sequence[str]
) -> dict[str, object] | None:
    """The JSON to give Claude, if any. ``flusher`` is a command that takes a session's id."""
    try:
        event = msgspec.convert(load(payload), _Event)
    except ValueError:
        raise UsageError("This command takes a hook event from Claude Code on stdin.") from None
    if event.hook_event_name == "SessionStart":
        return _note(event)
    if MIRRORED in os.environ:
        return None
    if event.hook_event_name == "UserPromptSubmit":
        return _warning(settings(), event.session_id)
    if event.hook_event_name in ("Stop", "SessionEnd"):
        _detach([*flusher, "--", event.session_id])
    return None


def flush_quietly(settings: Settings, session_id: str) -> None:
    """Through the daemon if one listens, else here. Nobody is watching, so failures are kept."""
    from sessync.service import client
    from sessync.sync.local.batch import catch_expected, record
    from sessync.sync.local.host import Host
    from sessync.sync.local.scan import pending
    from sessync.sync.push.flush import flush

    def send() -> None:
        # A daemon's failure is not tried again here, where its key or its ref may be missing.
        if client.call(settings, "POST", "/v1/flush", {"session_id": session_id}) is None:
            host = Host(settings)
            folders = [copy.folder for copy in host.claude.copies_of(session_id)]
            flush(host, lambda: (i for i in pending(host, folders) if i.local.id == session_id))

    # A session that was closed before its first prompt has no transcript.
    error = catch_expected(send) if ClaudeDir(settings.claude_dir).copies_of(session_id) else None
    # Nor is it a failure if it was deleted from the store, or the config leaves it out.
    if error and not isinstance(error, NoSuchSessionError | UsageError):
        record(Host(settings), "", error)


def _note(event: _Event) -> dict[str, object] | None:
    project = os.environ.get("CLAUDE_PROJECT_DIR", event.cwd)
    note = note_for(Path(event.transcript_path), project, compacted=event.source == "compact")
    if note is None:
        return None
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": note}}


def _warning(settings: Settings, session_id: str) -> dict[str, object] | None:
    """A ``systemMessage`` is shown to the person, and not to the model."""
    from sessync.sync.local.host import Host
    from sessync.sync.pull.remote_changes import hosts_that_went_on
    from sessync.system.threads import spawn

    look = spawn("look", lambda: hosts_that_went_on(Host(settings), session_id))
    try:
        names = look.result(LOOK_SECONDS)
    except (SessyncError, OSError):  # A timeout is one.
        return None
    if not names:
        return None
    others = ", ".join("".join(filter(str.isprintable, name))[:100] for name in names)
    return {
        "systemMessage": f"sessync: this session has gone on at {others}, and this copy lacks "
        "those turns. What you add here is kept as a fork. To get the other side as a second "
        f"session, exit and run `sessync restore {session_id}`."
    }


def _detach(command: Sequence[str]) -> None:
    """The process outlives Claude, and holds none of the pipes that Claude waits on."""
    null = subprocess.DEVNULL
    subprocess.Popen(command, stdin=null, stdout=null, stderr=null, start_new_session=True)
