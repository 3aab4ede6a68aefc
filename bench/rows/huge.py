"""A transcript of 4 GB, beside one of 400 MB. Each is measured once."""

import shutil
import time
from dataclasses import dataclass

from bench.lab import Run, Trial
from bench.results import Figure, Target
from bench.transcripts import verify_restore, write_huge

_BYTES = 4_000_000_000
_IN_PROPORTION = Target(1.2)


@dataclass(frozen=True, slots=True)
class _RoundTrip:
    size: int
    runs: dict[str, Run]


def huge(trial: Trial) -> tuple[str, list[Figure]]:
    size = trial.lab.scaled(_BYTES, 10_000_000)
    small, large = _round_trip(trial, size // 10), _round_trip(trial, size)
    tenth, figures = f"{small.size / 1e6:,.0f} MB", []
    for verb, run in large.runs.items():
        before = small.runs[verb]
        growth = (run.seconds / large.size) / (before.seconds / small.size)
        figures += [
            Figure(f"{verb}: peak memory", run.peak_bytes / 1e6, "MB", Target(200, strict=True)),
            Figure(f"{verb}: time", run.seconds, "s"),
            Figure(f"{verb}: CPU", run.cpu_seconds, "s"),
            Figure(f"{verb}: time for {tenth}", before.seconds, "s"),
            Figure(f"{verb}: time per byte, over that for {tenth}", growth, "", _IN_PROPORTION),
        ]
    shrunk = Figure("bytes sent per byte", large.runs["mirror"].traffic.sent / large.size)
    return f"A transcript of {large.size / 1e6:,.0f} MB", [*figures, shrunk]


def _round_trip(trial: Trial, size: int) -> _RoundTrip:
    env = trial.env(trial.lab.minio.new_bucket())
    writer, reader = trial.lab.machine("writer", env), trial.lab.machine("reader", env)
    transcript = write_huge(writer, size, time.time() - 86_400)
    reader.project()
    runs = {
        "mirror": trial.sessync(writer, "sync"),
        "restore": trial.sessync(reader, "restore", transcript.stem),
    }
    verify_restore(writer, reader, [transcript])
    size = transcript.stat().st_size
    for machine in (writer, reader):
        shutil.rmtree(machine.root)
    return _RoundTrip(size, runs)
