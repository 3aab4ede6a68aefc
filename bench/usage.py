"""What a running daemon has used. Any processes that it has started count as its own."""

import re
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from bench.failure import BenchError
from bench.lab import Lab
from bench.results import Figure, Target
from tests.support.machine import Daemon

_AFTER_A_BURST_SECONDS = 60
_LONGEST_WAIT_SECONDS = 1800
_LOOK_SECONDS = 0.25


def cpu_seconds(daemon: Daemon) -> float:
    times = [process.cpu_times() for process in _processes(daemon)]
    return sum(t.user + t.system + t.children_user + t.children_system for t in times)


def peak_megabytes(daemon: Daemon) -> float:
    """Resident memory, at its highest since the start."""
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in _processes(daemon)]
    return sum(int(re.search(r"VmHWM:\s*(\d+) kB", text)[1]) for text in statuses) * 1024 / 1e6


def memory_after_burst(lab: Lab, daemons: dict[str, Daemon]) -> list[Figure]:
    """Wait a minute, and give each daemon's resident memory. Its key starts the figures' names."""
    seconds, figures = lab.scaled(_AFTER_A_BURST_SECONDS, 2), []
    time.sleep(seconds)
    for prefix, daemon in daemons.items():
        resident = sum(process.memory_info().rss for process in _processes(daemon))
        figures += [
            Figure(f"{prefix}peak memory", peak_megabytes(daemon), "MB"),
            Figure(f"{prefix}memory {seconds} s later", resident / 1e6, "MB", Target(150)),
        ]
    return figures


def wait_for(daemon: Daemon, what: str, is_done: Callable[[], bool]) -> None:
    """Looks seldom, so as to take little CPU from the daemon."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not is_done():
        _require_running(daemon)
        if time.monotonic() > deadline:
            raise BenchError(f"The daemon did not {what}:\n{daemon.log}")
        time.sleep(_LOOK_SECONDS)


def _processes(daemon: Daemon) -> list[psutil.Process]:
    _require_running(daemon)
    process = psutil.Process(daemon.process.pid)
    return [process, *process.children(recursive=True)]


def _require_running(daemon: Daemon) -> None:
    if (status := daemon.process.poll()) is not None:
        raise BenchError(f"The daemon exited {status}:\n{daemon.log}")
