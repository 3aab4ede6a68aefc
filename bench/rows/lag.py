"""How long the daemon takes to make an append durable.

An append is durable when MinIO has confirmed the commit that holds its last byte. A tap at the
store's end of the link records those moments and the objects, which are decoded afterwards.
"""

import bisect
import collections
import math
import random
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from bench import staging, usage
from bench.failure import BenchError
from bench.lab import Trial
from bench.link import Link
from bench.results import Figure, Target
from bench.transcripts import Session, append, checkout, verify_restore
from sessync.claude.files import TRANSCRIPT
from sessync.store.names import Segment, parse_name
from sessync.store.objects import SessionObjects
from tests.support.machine import Machine
from tests.support.s3 import Bucket

_PROJECTS = 10
_LONE_APPENDS = 100
_LONE_GAP_SECONDS = 0.4
_BUSY_SESSIONS = 50
_BUSY_SECONDS = 110  # Long enough that every session is packed while it grows, and most twice.
_BUSY_GAP_SECONDS = 0.1
_SETTLE_SECONDS = 3
_DRAIN_SECONDS = 120


@dataclass(frozen=True, slots=True)
class _Outcome:
    lags: list[float]
    commits: int
    """Those confirmed while the writing went on."""
    seconds: float
    memory: list[Figure]


class _Witness:
    """Knows when the store confirmed each length of each transcript."""

    def __init__(self, writer: Machine, bucket: Bucket, link: Link) -> None:
        self._link, self._root = link, f"/{bucket.name}/{bucket.key('')}"
        self._objects = staging.MemoryBackend()
        for name in bucket.names("meta/"):
            self._objects.put(name, b"")
        self._store = staging.host_of(writer, self._objects).store
        self.sizes = {path.stem: [path.stat().st_size] for path in writer.transcripts()}
        self.times: dict[str, list[float]] = collections.defaultdict(list)

    def catch_up(self) -> None:
        for put in self._link.stored():
            name = put.path.removeprefix(self._root)
            segment = parse_name(name.rpartition("/")[2])
            is_commit = isinstance(segment, Segment) and segment.count == 1
            if is_commit and name.startswith("sessions/") and name not in self._objects.objects:
                self._objects.put(name, put.body)
                session = name.split("/")[1]
                (commit,) = SessionObjects(self._store, session).read(segment)
                size = self.sizes[session][-1]
                for record in commit.header.records:
                    if record.path != TRANSCRIPT or record.keep is not None:
                        raise BenchError(f"A commit of session {session} is not a plain append.")
                    size += record.size
                self.sizes[session].append(size)
                self.times[session].append(put.at)

    def durable_at(self, session: str, size: int) -> float:
        return self.times[session][bisect.bisect_left(self.sizes[session], size) - 1]


def lone(trial: Trial) -> tuple[str, list[Figure]]:
    """Each goes to a session of its own, so the daemon must first check that session's chain."""
    count, rng = trial.lab.scaled(_LONE_APPENDS, 5), random.Random(0)
    plan = [((n + rng.random() / 4) * _LONE_GAP_SECONDS, n) for n in range(count)]
    lags = _follow(trial, count, plan).lags
    return f"A lone append until it is durable, {count} times", [
        Figure("median", 1000 * statistics.median(lags), "ms", Target(300)),
        Figure("99th percentile", 1000 * percentile(lags, 99), "ms", Target(1000)),
    ]


def busy(trial: Trial) -> tuple[str, list[Figure]]:
    sessions, seconds = trial.lab.scaled(_BUSY_SESSIONS, 3), trial.lab.scaled(_BUSY_SECONDS, 5)
    appends = round(sessions * seconds / _BUSY_GAP_SECONDS)
    plan = [(n * _BUSY_GAP_SECONDS / sessions, n % sessions) for n in range(appends)]
    outcome = _follow(trial, sessions, plan, is_burst=True)
    rate = outcome.commits / sessions / outcome.seconds
    return f"{sessions} sessions, each appending every 100 ms for {seconds} s", [
        Figure("median lag", statistics.median(outcome.lags), "s"),
        Figure("99th percentile lag", percentile(outcome.lags, 99), "s", Target(2)),
        Figure("worst lag", max(outcome.lags), "s"),
        Figure("commits per session per second", rate, "", Target(1.2)),
        Figure("appends per second", appends / outcome.seconds),
        *outcome.memory,
    ]


def percentile(values: list[float], rank: int) -> float:
    """By nearest rank, so it is a value that was measured."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def _follow(
    trial: Trial, count: int, plan: list[tuple[float, int]], *, is_burst: bool = False
) -> _Outcome:
    """Under a daemon, add a tool step at each ``(seconds, session number)`` of the plan."""
    lab, bucket = trial.lab, trial.lab.minio.new_bucket()
    link = lab.new_link(trial.shape, tapped=True)
    writer = lab.machine("writer", lab.env(bucket, trial.encrypted, link))
    start = time.time() - 600
    projects = [checkout(writer, f"app{n}") for n in range(_PROJECTS)]
    sessions = [Session(projects[n % _PROJECTS], n, start) for n in range(count)]
    paths = [session.path(writer.claude_dir) for session in sessions]
    for session, path in zip(sessions, paths, strict=True):
        append(path, b"".join(session.turn(2)))
    staging.mirror(writer, bucket)
    witness = _Witness(writer, bucket, link)
    steps = [(due, paths[n], sessions[n].tool_step()) for due, n in plan]
    with writer.daemon() as daemon:
        time.sleep(_SETTLE_SECONDS)
        written = _write(steps)
        began, ended = written[0][2], time.monotonic()
        while any(witness.sizes[path.stem][-1] < path.stat().st_size for path in paths):
            if time.monotonic() > ended + _DRAIN_SECONDS:
                raise BenchError(f"Appends were unsent after {_DRAIN_SECONDS} s:\n{daemon.log}")
            time.sleep(_SETTLE_SECONDS)  # Decoding takes CPU that the last commits need.
            witness.catch_up()
        memory = usage.memory_after_burst(lab, {"": daemon}) if is_burst else []
    reader = lab.machine("reader", lab.env(bucket, trial.encrypted))
    reader.sessync("restore", "--all")
    verify_restore(writer, reader, paths)
    lags = [witness.durable_at(session, size) - at for session, size, at in written]
    commits = sum(at <= ended for times in witness.times.values() for at in times)
    return _Outcome(lags, commits, ended - began, memory)


def _write(steps: list[tuple[float, Path, bytes]]) -> list[tuple[str, int, float]]:
    """Return each append's session, the transcript's size after it, and when it began."""
    start, written = time.monotonic(), []
    for due, path, data in steps:
        time.sleep(max(0, start + due - time.monotonic()))
        at = time.monotonic()
        with path.open("ab") as file:
            file.write(data)
            written.append((path.stem, file.tell(), at))
    return written
