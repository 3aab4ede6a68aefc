"""Whether a process that a file describes is still running."""

import contextlib
import enum
import os
import subprocess
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from sessync.system.macos import is_macos

_START_TIME = 18
"""Field 22 of ``/proc/<pid>/stat``, counted from the one after the state."""
_ROUNDING_SECONDS = 2
_CLOCK_SLACK_SECONDS = 60
"""A file's time may come from another clock than a process's, as on a network disk."""


class Liveness(enum.IntEnum):
    CLOSED = 0
    UNKNOWN = 1
    """A process claims it that can't be checked from here, as in another container."""
    LIVE = 2


class Program(msgspec.Struct, frozen=True):
    command: list[str]
    environment: dict[str, str] | None
    """``None`` where it may not be read, as for another user's."""


def judge(claim: dict[str, Any]) -> Liveness:
    """Check the ``pid``, ``procStart`` and ``pidDomain`` that Claude Code recorded of itself."""
    pid, started, domain = claim.get("pid"), str(claim.get("procStart")), claim.get("pidDomain")
    if not isinstance(pid, int) or not _is_pid(pid):
        return Liveness.UNKNOWN
    if isinstance(domain, str) and not _is_our_domain(domain):
        return Liveness.UNKNOWN
    if not _exists(pid):
        return Liveness.CLOSED
    return _judge_by_proc(pid, started) if _has_proc() else _judge_by_ps(pid, started)


def may_have_written(pid: int, file: os.stat_result) -> bool:
    """Whether a process runs under this pid that is old enough to have written the file."""
    import psutil

    if not _is_pid(pid) or not _exists(pid):
        return False
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and _began_by(process, file.st_mtime)
    except (psutil.Error, OSError):
        return True


def programs_of(users: Collection[int], *, begun_by: float | None = None) -> Iterator[Program]:
    """What these users run, as far as it can be seen from here."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.uids().effective in users and _began_by(process, begun_by or time.time()):
                found = process.as_dict(["cmdline", "environ"])
                yield Program(found["cmdline"] or [process.name()], found["environ"])


def command_of(pid: int) -> list[str]:
    """The arguments of a process. Empty if it has ended, or may not be read."""
    import psutil

    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def _began_by(process: Any, moment: float) -> bool:
    return bool(process.create_time() <= moment + _CLOCK_SLACK_SECONDS)


def _is_pid(number: int) -> bool:
    return 0 < number < 1 << 31


def _exists(pid: int) -> bool:
    """True also of another user's process that ``/proc`` hides."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _has_proc() -> bool:
    return not is_macos() and os.path.exists("/proc/self/stat")


def _is_our_domain(domain: str) -> bool:
    """The CLI writes ``linux:<machine id>:pid:[<namespace>]``, or ``darwin``."""
    if not _has_proc():
        return domain == "darwin"
    machine = ""
    with contextlib.suppress(OSError):
        machine = Path("/etc/machine-id").read_text().strip()
    return domain.endswith(os.readlink("/proc/self/ns/pid")) and machine in domain


def _judge_by_proc(pid: int, started: str) -> Liveness:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return Liveness.UNKNOWN if _exists(pid) else Liveness.CLOSED
    if state == b"Z":
        return Liveness.CLOSED
    if not started.isdigit():
        return Liveness.UNKNOWN
    return Liveness.LIVE if fields[_START_TIME].decode() == started else Liveness.CLOSED


def _judge_by_ps(pid: int, started: str) -> Liveness:
    """Ask as the CLI does. psutil shifts start times when the clock is set, as after a sleep."""
    command = ["ps", "-o", "state=", "-o", "lstart=", "-p", str(pid)]
    env = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
    try:
        state, actual = subprocess.check_output(command, env=env, text=True).split(maxsplit=1)
        if state.startswith("Z"):
            return Liveness.CLOSED
        apart = abs(_ps_time(actual) - _ps_time(started))
    except (OSError, ValueError, subprocess.CalledProcessError):
        return Liveness.UNKNOWN if _exists(pid) else Liveness.CLOSED
    return Liveness.LIVE if apart <= _ROUNDING_SECONDS else Liveness.CLOSED


def _ps_time(text: str) -> float:
    return datetime.strptime(text.strip(), "%a %b %d %H:%M:%S %Y").replace(tzinfo=UTC).timestamp()
