"""``copy`` to a new key, of 1 GB and of 10,000 sessions. Each is measured once, beside a tenth."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench import staging
from bench.failure import BenchError
from bench.lab import Run, Trial
from bench.results import Figure, Target
from bench.transcripts import Session, append, checkout, verify_restore, write_huge
from bench.workloads import CURRENT
from sessync.backends.keys import Key
from tests.support.machine import Machine

_BYTES = 1_000_000_000
_SESSIONS = 10_000
_PROJECTS = 50
_IN_PROPORTION = Target(1.2)


@dataclass(frozen=True, slots=True)
class _Copied:
    size: int
    sessions: int
    first: Run
    again: Run


def gigabyte(trial: Trial) -> tuple[str, list[Figure]]:
    """Half of it is one transcript, and the rest is usual sessions."""

    def write(writer: Machine, size: int) -> None:
        CURRENT.write(writer, size // 2 // CURRENT.session_bytes + 1, writer.claude_dir)
        huge = write_huge(writer, size // 2, time.time() - 86_400)
        for other in set(writer.transcripts(huge.stem)) - {huge}:
            other.unlink()  # Both begin with the same seed.

    size = trial.lab.scaled(_BYTES, 20_000_000)
    small, large = (_copy(trial, write, amount) for amount in (size // 10, size))
    figures = _figures(small, large, "byte", large.size / small.size)
    return f"`copy` of {large.size / 1e6:,.0f} MB in {large.sessions:,} sessions", figures


def many(trial: Trial) -> tuple[str, list[Figure]]:
    def write(writer: Machine, count: int) -> None:
        projects = [checkout(writer, f"app{n}") for n in range(min(count, _PROJECTS))]
        for number in range(count):
            start = time.time() - 600 * (count - number)
            session = Session(projects[number % _PROJECTS], number, start)
            append(session.path(writer.claude_dir), session.exchange(f"Task {number}"))

    count = trial.lab.scaled(_SESSIONS, 20)
    small, large = (_copy(trial, write, amount) for amount in (count // 10, count))
    figures = _figures(small, large, "session", large.sessions / small.sessions)
    return f"`copy` of {large.sessions:,} sessions", figures


def _figures(small: _Copied, large: _Copied, unit: str, times: float) -> list[Figure]:
    growth = large.first.seconds / times / small.first.seconds
    return [
        Figure("peak memory", large.first.peak_bytes / 1e6, "MB", Target(200, strict=True)),
        Figure("time", large.first.seconds, "s"),
        Figure("CPU", large.first.cpu_seconds, "s"),
        Figure("requests", large.first.traffic.requests),
        Figure("time for a tenth", small.first.seconds, "s"),
        Figure(f"time per {unit}, over that for a tenth", growth, "", _IN_PROPORTION),
        Figure("with nothing new: time", large.again.seconds, "s"),
        Figure("with nothing new: requests", large.again.traffic.requests),
    ]


def _copy(trial: Trial, write: Callable[[Machine, int], None], amount: int) -> _Copied:
    """Copy from one bucket to another, and restore the largest session from there."""
    lab = trial.lab
    source, dest, key = lab.minio.new_bucket(), lab.minio.new_bucket(), Key.generate().text
    writer, copier = (lab.machine(name, trial.env(source)) for name in ("writer", "copier"))
    write(writer, amount)
    staging.mirror(writer, source)
    (key_file := copier.home / "new.key").write_text(key)
    command = ("copy", dest.url, "--to-key-file", key_file, "--json")
    first, again = (trial.sessync(copier, *command) for _ in range(2))

    sizes = {path: path.stat().st_size for path in writer.transcripts()}
    if json.loads(first.stdout)["sessions"] != len(sizes) or json.loads(again.stdout)["objects"]:
        raise BenchError("The first `sessync copy` did not copy every session.")
    largest = max(sizes, key=sizes.__getitem__)
    reader = lab.machine("reader", {**dest.env, "SESSYNC_KEY": key})
    for project in (writer.home / "src").iterdir():
        reader.project(f"src/{project.name}")
    reader.sessync("restore", largest.stem)
    verify_restore(writer, reader, [largest])
    for machine in (writer, copier, reader):
        shutil.rmtree(machine.root)
    return _Copied(sum(sizes.values()), len(sizes), first, again)
