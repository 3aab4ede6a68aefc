"""Whether Claude Code has a session open, judged from its ``sessions/<pid>.json`` files."""

from pathlib import Path

from sessync.claude.entries import load
from sessync.errors import SessionLiveError
from sessync.system.processes import Liveness, judge


def liveness(claude_dir: Path, session_id: str) -> Liveness:
    """A claim stays behind when the CLI is killed, so each is checked against its process."""
    found = Liveness.CLOSED
    for path in (claude_dir / "sessions").glob("*.json"):
        try:
            claim = load(path.read_bytes())
        except (FileNotFoundError, IsADirectoryError):
            continue
        except PermissionError:
            found = max(found, Liveness.UNKNOWN)
            continue
        if claim and claim.get("sessionId") == session_id:
            found = max(found, judge(claim))
    return found


def require_closed(claude_dir: Path, local_id: str, *, force: bool) -> None:
    match liveness(claude_dir, local_id):
        case Liveness.LIVE:
            raise SessionLiveError(
                f"Claude Code has session {local_id} open, so its files were left alone. "
                "Close it, then try again."
            )
        case Liveness.UNKNOWN if not force:
            raise SessionLiveError(
                f"A process that can't be checked from here claims session {local_id}, so its "
                "files were left alone. If Claude Code is not running, pass --force."
            )
