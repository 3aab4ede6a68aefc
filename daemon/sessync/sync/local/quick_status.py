"""Read how the sync stands from the state database, without changing it or loading the sync.

Claude's status line asks often, and importing ``Database`` takes longer than the answer may.
"""

import contextlib
import glob
import sqlite3
from pathlib import Path

import msgspec

from sessync.settings import Settings
from sessync.sync.local.state_dir import daemon_answers, state_directory


class Failure(msgspec.Struct, frozen=True):
    time: float
    message: str
    since: float = 0
    """When the run of failures began. Version 0.1 leaves it out."""


class Hold(msgspec.Struct, frozen=True):
    """A window's last held prompt, until the window reloads or sends it again."""

    pid: int
    prompt_digest: bytes
    hosts: list[str]
    leaf: str
    """The last message that the window has."""
    can_reload: bool
    """Its transcript was replaced."""


class _File(msgspec.Struct):
    size: int = 0


class _Row(msgspec.Struct):
    """Those fields of a ``SessionState`` that say how much is stored."""

    session: str
    files: dict[str, _File] = {}
    deleted: bool = False
    wants_pull: bool = False


class QuickStatus(msgspec.Struct):
    has_daemon: bool
    failures: list[Failure] = msgspec.field(default_factory=list)
    """Of any push, and of this session's pull."""
    stored_bytes: int | None = None
    """Of the transcript. ``None`` for a session that has no state."""
    is_deleted: bool = False
    wants_pull: bool = False
    is_forked: bool = False
    hold: Hold | None = None


def quick_status(settings: Settings, transcript: Path) -> QuickStatus:
    """State that is missing or can't be read counts as empty."""
    folder = state_directory(settings)
    seen = QuickStatus(daemon_answers(folder))
    address = f"{(folder / 'state.db').as_uri()}?mode=rw"  # A log can't always be read with `ro`.
    with (
        contextlib.suppress(sqlite3.Error, ValueError),
        contextlib.closing(sqlite3.connect(address, timeout=1, uri=True)) as db,
    ):
        _read(db, settings, transcript, seen)
    return seen


def _read(db: sqlite3.Connection, settings: Settings, transcript: Path, seen: QuickStatus) -> None:
    session = local_id = transcript.stem
    query = "SELECT tracked FROM sessions WHERE id = ? ORDER BY folder = ? DESC LIMIT 1"
    for (tracked,) in db.execute(query, (local_id, transcript.parent.name)):
        row = msgspec.msgpack.decode(tracked, type=_Row)
        session, seen.is_deleted, seen.wants_pull = row.session, row.deleted, row.wants_pull
        seen.stored_bytes = row.files.get("transcript.jsonl", _File()).size
    query = "SELECT topic, subject, value FROM facts WHERE topic = 'failure' OR subject IN (?, ?)"
    for topic, subject, value in db.execute(query, (session, local_id)):
        seen.is_forked |= topic == "fork"
        if (topic, subject) == ("held", local_id):
            seen.hold = msgspec.msgpack.decode(value, type=Hold)
        if topic in ("failure", "pull-failure") and _is_still_here(settings, subject):
            seen.failures.append(msgspec.msgpack.decode(value, type=Failure))


def _is_still_here(settings: Settings, subject: str) -> bool:
    """Nothing clears the failure of a session whose transcript has gone."""
    if not subject or subject.startswith("memory:"):
        return True
    return any(settings.claude_dir.glob(f"projects/*/{glob.escape(subject)}.jsonl"))
