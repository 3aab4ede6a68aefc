"""Whether Claude Code has a session open, judged from its claims: ``sessions/<pid>.json`` files."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from sessync.claude.entries import load
from sessync.errors import SessionLiveError
from sessync.system.processes import Liveness, Program, judge, may_have_written, programs_of


def liveness(claude_dir: Path, session_id: str) -> Liveness:
    """A claim stays behind when the CLI is killed, so each is checked against its process."""
    return max((found for found, _ in _verdicts(claude_dir, session_id)), default=Liveness.CLOSED)


def require_closed(
    claude_dir: Path, local_id: str, *, force: bool, but_for: int | None = None
) -> None:
    """Raise if a CLI may have the session open, other than the one with the pid ``but_for``."""
    verdicts = (v for v in _verdicts(claude_dir, local_id) if v[1].stem != str(but_for))
    match max(verdicts, key=lambda verdict: verdict[0], default=None):
        case Liveness.LIVE, _:
            raise SessionLiveError(
                f"Claude Code has session {local_id} open, so its files were left alone. "
                "Close it, then try again."
            )
        case Liveness.UNKNOWN, path if not force and _is_readable(path):
            raise SessionLiveError(
                f"A process that can't be checked from here claims session {local_id} in {path}, "
                "so its files were left alone. If Claude Code is not running, pass --force."
            )
        case Liveness.UNKNOWN, path if not force:
            raise SessionLiveError(
                f"Can't read {path}, so a running Claude Code may have session {local_id} open, "
                "and its files were left alone. Close it or make that path yours with `chown`. "
                "If it has another session open, pass --force."
            )


def unreadable_claims(claude_dir: Path) -> list[Path]:
    """The claims that may not be read, as after ``sudo claude``, or else their folder."""
    return [path for path in _claims(claude_dir) if not _is_readable(path)]


def _verdicts(claude_dir: Path, session_id: str) -> Iterator[tuple[Liveness, Path]]:
    """Each claim that is, or may be, on this session."""
    for path in _claims(claude_dir):
        if not _is_readable(path):
            if _is_here(claude_dir, session_id) and _may_be_held(path):
                yield Liveness.UNKNOWN, path
            continue
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            claim = load(path.read_bytes())
            if claim and claim.get("sessionId") == session_id:
                yield judge(claim), path


def _claims(claude_dir: Path) -> list[Path]:
    """The folder stands for its claims where it may not be listed."""
    folder = claude_dir / "sessions"
    if not _is_readable(folder):
        return [folder]
    return sorted(folder.glob("*.json"))


def _is_readable(path: Path) -> bool:
    """What isn't there hides nothing, and counts as readable."""
    try:
        # The dot asks for the right to enter a folder, besides that to list it.
        os.close(os.open(f"{path}/." if os.path.isdir(path) else path, os.O_RDONLY))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _is_here(claude_dir: Path, session_id: str) -> bool:
    return any(claude_dir.glob(f"projects/*/{glob.escape(session_id)}.jsonl"))


def _may_be_held(unreadable: Path) -> bool:
    """Whether a running CLI may be behind a claim, or a folder of claims, that can't be read."""
    try:
        info = unreadable.stat()
    except FileNotFoundError:
        return False
    if unreadable.is_dir():
        # Its owner's CLI changed the folder with its claim. Ours can't leave a claim at all.
        running = [
            *programs_of({info.st_uid}, begun_by=info.st_mtime),
            *programs_of({os.geteuid()}),
        ]
        return any(_may_be_cli_of(unreadable.parent, program) for program in running)
    return not unreadable.stem.isdecimal() or may_have_written(int(unreadable.stem), info)


def _may_be_cli_of(claude_dir: Path, program: Program) -> bool:
    """npm's build runs as ``node`` with a script, so the second word counts too."""
    if not any(
        Path(word).name == "claude" or "claude-code" in word for word in program.command[:2]
    ):
        return False
    if not (env := program.environment):
        return True
    used = env.get("CLAUDE_CONFIG_DIR") or os.path.join(env.get("HOME", ""), ".claude")
    return not os.path.isabs(used) or os.path.realpath(used) == os.path.realpath(claude_dir)
