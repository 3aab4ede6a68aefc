"""What sessync does on each of Claude Code's hook events. Claude waits, so each is brief."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Sequence

from sessync.claude import peek
from sessync.claude.files import ClaudeDir, is_session_id
from sessync.claude.hook_settings import FLUSH_EVENTS
from sessync.errors import NoSuchSessionError, SessyncError, UsageError, local_file_error
from sessync.remap.note import note_for
from sessync.service.agent.event import Event, Reply, read_event, window_pid
from sessync.settings import Settings
from sessync.sync.local.quick_status import quick_status

MIRRORED = "SESSYNC_MIRRORED"
"""Set for the child of ``sessync run``, which does the mirroring itself."""


def answer(
    payload: bytes, settings: Callable[[], Settings], flusher: Sequence[str]
) -> dict[str, object] | None:
    """The JSON to give Claude, if any. ``flusher`` is a command that takes a session's id."""
    event = read_event(payload)
    if event.hook_event_name == "SessionStart":
        return _start(event, settings).as_json(event)
    if MIRRORED in os.environ:
        return None
    if event.hook_event_name == "UserPromptSubmit":
        from sessync.service.agent.speaking import before_prompt

        return before_prompt(settings(), event).as_json(event)
    if event.hook_event_name in FLUSH_EVENTS:
        try:
            return _end_turn(event, settings).as_json(event)
        finally:
            _detach([*flusher, "--", event.session_id])
    return None


def flush_quietly(settings: Settings, session_id: str) -> None:
    """Through the daemon if one listens, else here. Nobody is watching, so failures are kept.

    Without a daemon, the sessions that earlier flushes failed to send are tried again.
    """
    from sessync.service import client
    from sessync.sync.local.batch import catch_expected, record
    from sessync.sync.local.facts import FAILURE
    from sessync.sync.local.host import Host
    from sessync.sync.local.scan import as_pending
    from sessync.sync.push.flush import flush

    def send() -> None:
        # A daemon's failure is not tried again here, where its key or its ref may be missing.
        if client.call(settings, "POST", "/v1/flush", {"session_id": session_id}) is not None:
            return
        host = Host(settings)
        ids = filter(is_session_id, {session_id, *host.db.facts(FAILURE)})
        copies = [copy for name in ids for copy in host.claude.copies_of(name)]
        if error := catch_expected(lambda: flush(host, lambda: as_pending(host, copies))):
            record(host, session_id, error)
            raise error

    # A session that was closed before its first prompt has no transcript.
    error = catch_expected(send) if ClaudeDir(settings.claude_dir).copies_of(session_id) else None
    # Nor is it a failure if it was deleted from the store, or the config leaves it out.
    if error and not isinstance(error, NoSuchSessionError | UsageError):
        record(Host(settings), "", error)


def _start(event: Event, settings: Callable[[], Settings]) -> Reply:
    """The note needs no settings, so it is given even where they are broken."""
    is_compacted, is_mirrored = event.source == "compact", MIRRORED in os.environ
    note = note_for(event.transcript, event.project, compacted=is_compacted)
    reply = Reply(to_model=[note] if note else [])
    if is_compacted:
        return reply
    from sessync.service.agent.speaking import at_start

    try:
        at_start(settings(), event, reply, is_mirrored=is_mirrored)
    except (SessyncError, OSError) as error:
        cause = local_file_error(error) if isinstance(error, OSError) else error
        reply.to_person += [] if is_mirrored else [f"The hooks can't mirror. {cause}"]
    return reply


def _end_turn(event: Event, settings: Callable[[], Settings]) -> Reply:
    """A ``!command`` starts a turn with no prompt hook. Most turns need no more than this look."""
    if event.hook_event_name == "SessionEnd" or not (pid := window_pid()):
        return Reply()
    with contextlib.suppress(SessyncError, OSError):  # The flush keeps what is wrong.
        is_shell = peek.last_prompt(event.transcript).startswith("<bash-")
        if is_shell or quick_status(settings(), event.transcript).hold:
            from sessync.service.agent.speaking import after_unchecked_turn

            return after_unchecked_turn(settings(), event, pid)
    return Reply()


def _detach(command: Sequence[str]) -> None:
    """The process outlives Claude, and holds none of the pipes that Claude waits on."""
    null = subprocess.DEVNULL
    subprocess.Popen(command, stdin=null, stdout=null, stderr=null, start_new_session=True)
