"""What a daemon costs: as a new follower, after a burst of work, and on an idle night."""

import os
import shutil
import time
from dataclasses import dataclass

from bench import staging, usage
from bench.failure import BenchError
from bench.lab import Trial
from bench.results import Figure, Target
from bench.transcripts import Session, append, checkout, verify_restore
from bench.workloads import CURRENT, Workload
from tests.support.machine import Daemon, Machine
from tests.support.s3 import Bucket

_FOLLOWED = 3000
_PROJECTS = 10
_DAY_SECONDS = 86_400
_AFTERMATH_SECONDS = 20
"""Longer than a daemon waits before its last look at a session that has changed."""
_QUIET_SPELL_SECONDS = 660
"""The ten minutes after which a daemon polls less often, and one to spare."""
_SLOW_GAP_SECONDS = 25
_NIGHT_SECONDS = 300
_ONE_POLL_SECONDS = 2
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class _Cost:
    sessions: int
    requests: int
    cpu_seconds: float


def new_follower(trial: Trial) -> tuple[str, list[Figure]]:
    """From the daemon's start until a while after the last session has arrived."""
    count = trial.lab.scaled(_FOLLOWED // 10, _PROJECTS)
    few, many = _follow(trial, count), _follow(trial, 10 * count)
    figures = []
    for cost in (few, many):
        each = cost.requests / cost.sessions
        figures += [
            Figure(f"requests a session, for {cost.sessions:,}", each, "", Target(2.1)),
            Figure(f"CPU for {cost.sessions:,}", cost.cpu_seconds, "s"),
        ]
    growth = many.cpu_seconds / few.cpu_seconds
    figures.append(
        Figure(f"CPU for {many.sessions:,}, over that for {count:,}", growth, "", Target(11))
    )
    return "A new follower of recent sessions", figures


def burst(trial: Trial, workload: Workload = CURRENT) -> tuple[str, list[Figure]]:
    """Sessions appear all at once under one daemon, and a second one follows them."""
    lab, env = trial.lab, trial.env(trial.lab.minio.new_bucket())
    writer, reader = lab.machine("writer", env), lab.machine("reader", env)
    count, waiting = lab.scaled(workload.usual_sessions, 2), writer.root / "waiting"
    workload.write(writer, count, waiting)
    sources = list(waiting.glob("projects/*/*.jsonl"))
    lines = {path.name: path.read_bytes().count(b"\n") for path in sources}
    size = sum(path.stat().st_size for path in sources)
    for project in (writer.home / "src").iterdir():
        reader.project(f"src/{project.name}")

    def has_all() -> bool:
        copies = reader.transcripts()
        return len(copies) == count and all(
            path.read_bytes().count(b"\n") == lines[path.name] for path in copies
        )

    with writer.daemon() as uploader, reader.daemon() as follower:
        shutil.copytree(waiting, writer.claude_dir, dirs_exist_ok=True, copy_function=shutil.copy)
        usage.wait_for(follower, "get every session", has_all)
        figures = usage.memory_after_burst(lab, {"mirror: ": uploader, "follow: ": follower})
    verify_restore(writer, reader, writer.transcripts())
    for machine in (writer, reader):
        shutil.rmtree(machine.root)
    return f"A burst of {count} sessions, {size / 1e6:.0f} MB{workload.label}", figures


def idle_night(trial: Trial) -> tuple[str, list[Figure]]:
    """A real daemon on the real clock, with a store whose last activity was a day ago.

    Counting starts once its polls have slowed, or else when the quiet spell is over. It runs from
    one poll to a later one, so the length of the window doesn't round the rate.
    """
    lab = trial.lab
    machine, _ = _recent_sessions(trial, lab.scaled(_FOLLOWED // 10, _PROJECTS))
    with machine.daemon() as daemon:
        began = time.monotonic()
        last, _ = _next_poll(trial, daemon)
        while True:
            first, _ = _next_poll(trial, daemon)
            if first - last > _SLOW_GAP_SECONDS or first - began > lab.scale * _QUIET_SPELL_SECONDS:
                break
            last = first
        last, requests = first, 0
        while last - first < lab.scale * _NIGHT_SECONDS:
            last, count = _next_poll(trial, daemon)
            requests += count
    rate = round(60 * requests / (last - first), 2)
    return "An idle night", [Figure("requests a minute", rate, "", Target(1.5))]


def _next_poll(trial: Trial, daemon: Daemon) -> tuple[float, int]:
    """Wait for a request. Return when it came, and how many came in the next moments with it."""
    deadline = time.monotonic() + _QUIET_SPELL_SECONDS
    while not (requests := trial.link.traffic().requests):
        if daemon.process.poll() is not None or time.monotonic() > deadline:
            raise BenchError(f"The daemon stopped polling:\n{daemon.log}")
        time.sleep(_SAMPLE_SECONDS)
    at = time.monotonic()
    time.sleep(_ONE_POLL_SECONDS)
    return at, requests + trial.link.traffic().requests


def _follow(trial: Trial, count: int) -> _Cost:
    writer, bucket = _recent_sessions(trial, count)
    reader = trial.lab.machine("reader", trial.env(bucket))
    for number in range(_PROJECTS):
        checkout(reader, f"app{number}")
    trial.link.traffic()
    with reader.daemon() as daemon:
        usage.wait_for(daemon, "get every session", lambda: len(reader.transcripts()) >= count)
        time.sleep(trial.lab.scaled(_AFTERMATH_SECONDS))
        cost = _Cost(count, trial.link.traffic().requests, usage.cpu_seconds(daemon))
    verify_restore(writer, reader, writer.transcripts())
    return cost


def _recent_sessions(trial: Trial, count: int) -> tuple[Machine, Bucket]:
    """A host whose small sessions, from the day before yesterday, are all in the store."""
    bucket = trial.lab.minio.new_bucket()
    writer = trial.lab.machine("writer", trial.env(bucket))
    projects = [checkout(writer, f"app{number}") for number in range(_PROJECTS)]
    first = time.time() - 2 * _DAY_SECONDS
    for number in range(count):
        start = first + _DAY_SECONDS * number / count
        session = Session(projects[number % _PROJECTS], number, start)
        path = session.path(writer.claude_dir)
        append(path, session.exchange(f"Task {number}"))
        os.utime(path, (start, start))
    staging.mirror(writer, bucket)
    return writer, bucket
