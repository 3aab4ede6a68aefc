"""Tell systemd how the daemon is doing, as sd_notify(3) describes."""

import contextlib
import os
import socket


def notify(*states: str) -> None:
    """Does nothing outside a ``Type=notify`` unit."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        is_abstract = address.startswith("@")
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.setblocking(False)
            out.sendto("\n".join(states).encode(), f"\0{address[1:]}" if is_abstract else address)


def watchdog_seconds() -> float | None:
    """How long systemd waits for a sign of life from this process, if it does."""
    microseconds, pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    is_ours = microseconds.isdigit() and os.environ.get("WATCHDOG_PID", pid) == pid
    return int(microseconds) / 1e6 if is_ours else None
