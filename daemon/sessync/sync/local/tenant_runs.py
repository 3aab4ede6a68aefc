"""Keep the local transcripts of tenants' runs out of the mirror.

The first run of an SDK session writes a transcript to the config dir, and tells its store only at
the end of a turn. So a process that serves tenants first leaves a *notice* in the config dir. An
SDK session that begins while one is there is held back, until a store says whose it is.
"""

import contextlib
import itertools
import os
from pathlib import Path

import msgspec

from sessync.claude.entries import MAX_LINE_BYTES, load, parse
from sessync.claude.files import ClaudeDir, LocalSession, is_session_id
from sessync.system.files import is_file_name, open_own, write_file
from sessync.system.processes import Liveness, command_of, judge

NOTICES = "sessync-tenants"
_OWNER = "session/sessync-owner.lock"
"""Holds the tenant's project key, or nothing. No version uploads a name that ends so."""
_SDKS = ("sdk-py", "sdk-ts")
_HAS_A_STORE = "--session-mirror"
_PEEK_LINES = 50
_SLACK_MS = 5000


class HeldBack(msgspec.Struct, frozen=True):
    tenant_key: str = ""
    """Empty while no store has said whose it is."""
    is_running: bool = False

    @property
    def is_unclaimed(self) -> bool:
        return not (self.tenant_key or self.is_running)

    def explained(self, session_id: str) -> str:
        if self.tenant_key:
            return f"Session {session_id} is a tenant's, which the SDK's own store keeps."
        return (
            f"Session {session_id} is not mirrored: an SDK began it while tenants were served "
            "here, so it may be a tenant's. If it is and it has ended, remove its transcript. If "
            f"it isn't, run `sessync sync --again {session_id}`."
        )


def post_notice(claude_dir: Path, name: str) -> Path:
    """Say that tenants are served from now on. One that is there already keeps its time."""
    path = claude_dir / NOTICES / name
    if not path.exists():
        write_file(path, b"")
    return path


def claim(claude: ClaudeDir, local: LocalSession, tenant_key: str) -> None:
    """Say whose a transcript is, if it is here. An empty key lets it be mirrored."""
    if not (is_file_name(local.folder) and is_session_id(local.id) and claude.has(local)):
        return
    path = claude.path(local, _OWNER)
    if path.exists() or not (tenant_key or has_notices(claude)):
        return
    if _opening(claude.path(local))[0] in (None, *_SDKS):  # Not a terminal's that is imported.
        write_file(path, tenant_key.encode())


def tenant_key_of(claude: ClaudeDir, local: LocalSession) -> str | None:
    """As it was claimed, or ``None`` if it wasn't."""
    with contextlib.suppress(OSError), open_own(claude.path(local, _OWNER)) as file:
        return file.read(4096).decode(errors="replace")
    return None


def held_back(claude: ClaudeDir, local: LocalSession) -> HeldBack | None:
    """Why a transcript that has never been stored must not be, if it must not."""
    if (key := tenant_key_of(claude, local)) is not None:
        return HeldBack(key) if key else None
    if (since := _first_notice_ms(claude)) is None:
        return None
    entrypoint, began = _opening(claude.path(local))
    if entrypoint not in (None, *_SDKS) or (began is not None and began < since - _SLACK_MS):
        return None
    if command := _running_command(claude.root, local.id):
        return HeldBack(is_running=True) if _HAS_A_STORE in command else None
    return HeldBack() if entrypoint else HeldBack(is_running=True)


def has_notices(claude: ClaudeDir) -> bool:
    return _first_notice_ms(claude) is not None


def _first_notice_ms(claude: ClaudeDir) -> float | None:
    times = []
    with contextlib.suppress(OSError), os.scandir(claude.root / NOTICES) as notices:
        for notice in notices:
            with contextlib.suppress(FileNotFoundError):
                times.append(notice.stat().st_mtime * 1000)
    return min(times, default=None)


def _opening(transcript: Path) -> tuple[str | None, int | None]:
    """The first message's entrypoint, or ``None`` if there is none yet, and the first time."""
    began = None
    with contextlib.suppress(OSError), open_own(transcript) as file:
        for line in itertools.islice(iter(lambda: file.readline(MAX_LINE_BYTES), b""), _PEEK_LINES):
            if entry := parse(line):
                began = entry.time_ms if began is None else began
                if entry.type in ("user", "assistant"):
                    return str((load(line) or {}).get("entrypoint", "")), began
    return None, began


def _running_command(claude_dir: Path, session_id: str) -> list[str]:
    """The arguments of the CLI that has a session open, if it can be seen from here."""
    for path in claude_dir.glob("sessions/*.json"):
        with contextlib.suppress(OSError):
            said = load(path.read_bytes()) or {}
            if said.get("sessionId") == session_id and judge(said) is Liveness.LIVE:
                return command_of(said["pid"])
    return []
