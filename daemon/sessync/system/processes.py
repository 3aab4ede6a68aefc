"""Whether a process that a file describes is still running."""

import contextlib
import enum
import os
from pathlib import Path
from typing import Any

_START_TIME = 18
"""Field 22 of ``/proc/<pid>/stat``, counted from the one after the state."""


class Liveness(enum.IntEnum):
    CLOSED = 0
    UNKNOWN = 1
    """A process claims it that can't be checked from here, as in another container."""
    LIVE = 2


def judge(claim: dict[str, Any]) -> Liveness:
    pid, started, domain = claim.get("pid"), claim.get("procStart"), claim.get("pidDomain")
    if not isinstance(pid, int) or not 0 < pid < 1 << 31:
        return Liveness.UNKNOWN
    if not os.path.exists("/proc/self/stat"):
        import psutil

        return Liveness.UNKNOWN if psutil.pid_exists(pid) else Liveness.CLOSED
    if isinstance(domain, str) and not _is_our_domain(domain):
        return Liveness.UNKNOWN
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return Liveness.CLOSED
    if state == b"Z":
        return Liveness.CLOSED
    if not str(started).isdigit():
        return Liveness.UNKNOWN
    return Liveness.LIVE if fields[_START_TIME].decode() == str(started) else Liveness.CLOSED


def _is_our_domain(domain: str) -> bool:
    """The CLI writes ``linux:<machine id>:pid:[<namespace>]``."""
    machine = ""
    with contextlib.suppress(OSError):
        machine = Path("/etc/machine-id").read_text().strip()
    return domain.endswith(os.readlink("/proc/self/ns/pid")) and machine in domain
