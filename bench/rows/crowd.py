"""10,000 small sessions: finding one in the store, and a daemon that has nothing to do."""

import functools
import itertools
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from bench import staging, usage
from bench.failure import BenchError
from bench.lab import Run, Trial, most_requests
from bench.results import Figure, Target, median_of
from bench.transcripts import Session, append, checkout, verify_restore
from tests.support.machine import Daemon, Machine
from tests.support.s3 import Bucket

_SESSIONS = 10_000
_PROJECTS = 50
_SPAN_SECONDS = 90 * 86_400
_LISTED = 20
_SETTLE_SECONDS = 15
_WINDOW_SECONDS = 120
_LONGEST_WINDOW = 5
_SAMPLE_SECONDS = 0.5
_SCAN_CPU_SECONDS = 0.035


@dataclass(frozen=True, slots=True)
class _Crowd:
    writer: Machine
    bucket: Bucket
    transcripts: list[Path]
    """Oldest first. Session ``n`` is in project ``n % _PROJECTS``."""


@dataclass(frozen=True, slots=True)
class _Sample:
    cpu_seconds: float
    requests: int
    is_scan: bool


def lookups(trial: Trial) -> tuple[str, list[Figure]]:
    crowd = _crowd(trial)
    transcripts = crowd.transcripts
    middle = transcripts[len(transcripts) // 2]

    def restore(reader: Machine, what: str, expected: Path) -> Run:
        run = trial.sessync(reader, "restore", what, cwd=checkout(reader, "app0"))
        verify_restore(crowd.writer, reader, [expected])
        return run

    def list_newest(reader: Machine) -> Run:
        run = trial.sessync(reader, "list", "--limit", _LISTED, "--json")
        newest = [path.stem for path in reversed(transcripts[-_LISTED:])]
        if [session["id"] for session in json.loads(run.stdout)] != newest:
            raise BenchError("`sessync list` did not give the newest sessions, in order.")
        return run

    latest = transcripts[::_PROJECTS][-1]
    jobs = [
        ("`restore ID`", 10, lambda reader: restore(reader, middle.stem, middle)),
        ("`restore --latest`", 15, lambda reader: restore(reader, "--latest", latest)),
        (f"`list --limit {_LISTED}`", 30, list_newest),
    ]
    figures = []
    for name, limit, job in jobs:
        runs = trial.lab.repeat(trial.env(crowd.bucket), job)
        figures += [
            Figure(f"{name} requests", most_requests(runs), "", Target(limit)),
            median_of(f"{name} time", "s", [run.seconds for run in runs]),
            median_of(f"{name} CPU", "s", [run.cpu_seconds for run in runs]),
        ]
    return f"Among {len(transcripts):,} stored sessions", figures


def idle(trial: Trial) -> tuple[str, list[Figure]]:
    """Memory is the peak since the start. A poll is a burst of requests, so the rate is shown too:
    requests between polls would count as polls."""
    crowd, lab = _crowd(trial), trial.lab
    with crowd.writer.daemon() as daemon:
        time.sleep(lab.scaled(_SETTLE_SECONDS, 3))
        began = time.monotonic()
        samples = _watch(daemon, trial, lab.scaled(_WINDOW_SECONDS, 12))
        elapsed = time.monotonic() - began
        peak = usage.peak_megabytes(daemon)
    polls = _bursts([sample.requests > 0 for sample in samples])
    scans = _bursts([sample.is_scan for sample in samples])
    if not (polls and scans):
        raise BenchError(f"In {elapsed:.0f} s the daemon made {polls} polls and {scans} scans.")
    cpu = sum(sample.cpu_seconds for sample in samples)
    requests = sum(sample.requests for sample in samples)
    return f"Idle daemon over {len(crowd.transcripts):,} local sessions", [
        Figure("CPU", 100 * cpu / elapsed, "% of a core", Target(1, strict=True)),
        Figure("peak memory", peak, "MB", Target(100, strict=True)),
        Figure("requests per poll", requests / polls, "", Target(1)),
        Figure("requests a minute", 60 * requests / elapsed),
        Figure("window", round(elapsed), "s"),
        Figure("scans in the window", scans),
    ]


def _watch(daemon: Daemon, trial: Trial, seconds: float) -> list[_Sample]:
    """Go on past the window until it holds a poll, and a scan, which shows as a spike of CPU."""
    samples: list[_Sample] = []
    began, used = time.monotonic(), usage.cpu_seconds(daemon)
    trial.link.traffic()
    while (elapsed := time.monotonic() - began) < _LONGEST_WINDOW * seconds:
        time.sleep(_SAMPLE_SECONDS)
        before, used = used, usage.cpu_seconds(daemon)
        is_scan = used - before > _SCAN_CPU_SECONDS * trial.lab.scale
        samples.append(_Sample(used - before, trial.link.traffic().requests, is_scan))
        has_both = any(s.is_scan for s in samples) and any(s.requests for s in samples)
        if elapsed >= seconds and has_both and not is_scan:
            break
    return samples


def _bursts(busy: list[bool]) -> int:
    return sum(is_busy for is_busy, _ in itertools.groupby(busy))


@functools.cache
def _crowd(trial: Trial) -> _Crowd:
    """Three months of sessions, uploaded all at once, as when sessync is first installed."""
    bucket = trial.lab.minio.new_bucket()
    writer = trial.lab.machine("writer", trial.env(bucket))
    count, first = trial.lab.scaled(_SESSIONS, _PROJECTS), time.time() - _SPAN_SECONDS - 3600
    projects = [checkout(writer, f"app{number}") for number in range(_PROJECTS)]
    transcripts = []
    for number in range(count):
        start = first + _SPAN_SECONDS * number / count
        session = Session(projects[number % _PROJECTS], number, start)
        transcripts.append(session.path(writer.claude_dir))
        append(transcripts[-1], session.exchange(f"Task {number}"))
        os.utime(transcripts[-1], (start, start))
    staging.mirror(writer, bucket)
    return _Crowd(writer, bucket, transcripts)
