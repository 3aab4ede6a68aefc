"""Search's index over transcripts shaped like real ones, and lists from the catalog's cache."""

import json
import shutil
import time
from collections.abc import Callable

from bench import staging
from bench.failure import BenchError
from bench.lab import Run, Trial, discard, most_requests
from bench.results import Figure, Target, median_of
from bench.transcripts import Session, append, checkout
from bench.workloads import OLDER
from sessync.claude.entries import tag_line
from tests.support.s3 import Bucket

_SESSIONS_IN_350_MB = 273
_LISTED_SESSIONS = 3000
_RARE = "parseZeppelinHeader"
_LEAST_WARM_RUNS = 7


def search(trial: Trial, times: int = 1) -> tuple[str, list[Figure]]:
    """A rare word costs the most, since the scan can't stop early. The limits are for 350 MB."""
    lab = trial.lab
    bucket, size = _transcripts(trial, lab.scaled(_SESSIONS_IN_350_MB * times, 2))
    reader = lab.machine("reader", trial.env(bucket))

    def find(text: str, hits: int, *flags: str) -> Callable[[], Run]:
        def job() -> Run:
            run = trial.sessync(reader, "search", text, "--json", *flags)
            if len(json.loads(run.stdout)) != hits:
                raise BenchError(f"`sessync search {text}` did not give {hits} hits.")
            return run

        return job

    first = find("zeppelinheader", 1)()
    (index,) = reader.home.rglob("search.db")
    jobs = {
        "`list --limit 5`": lambda: trial.sessync(reader, "list", "--limit", 5),
        "a rare word": find("zeppelinheader", 1),
        "a common word": find("the", 20),
        "a rare word, with `--results`": find("zeppelinheader", 1, "--results"),
    }
    # In turns, so that a busy spell of the machine falls on all alike.
    rounds = [[job() for job in jobs.values()] for _ in range(max(lab.runs, _LEAST_WARM_RUNS))]
    runs = dict(zip(jobs, zip(*rounds, strict=True), strict=True))
    warm = [median_of(f"{n} time", "s", [run.seconds for run in own]) for n, own in runs.items()]
    cpu = [median_of(f"{n} CPU", "s", [run.cpu_seconds for run in own]) for n, own in runs.items()]
    figures = [
        Figure("first search time", first.seconds, "s"),
        Figure("first search CPU", first.cpu_seconds, "s"),
        Figure("first search peak memory", first.peak_bytes / 1e6, "MB"),
        Figure("index", 100 * index.stat().st_size / size, "% of the transcripts", Target(25)),
        *warm,
        *cpu[:2],
        Figure(
            "a rare word against `list --limit 5`",
            warm[1].value / warm[0].value,
            "times",
            Target(1.5) if times == 1 else None,
        ),
        Figure("a rare word requests", most_requests(runs["a rare word"])),
    ]
    shutil.rmtree(reader.root)
    discard(bucket)
    return f"`search` in {size / 1e6:,.0f} MB{OLDER.label}", figures


def cached_list(trial: Trial) -> tuple[str, list[Figure]]:
    lab, bucket = trial.lab, trial.lab.minio.new_bucket()
    writer, count = lab.machine("writer", trial.env(bucket)), lab.scaled(_LISTED_SESSIONS, 2)
    project, start = checkout(writer, "app"), time.time() - 86_400
    for number in range(count):
        session = Session(project, number, start + number)
        tag = tag_line(session.id, "oldest") if not number else b""
        append(session.path(writer.claude_dir), session.exchange(f"Task {number}.") + tag)
    staging.mirror(writer, bucket)
    reader = lab.machine("reader", trial.env(bucket))

    def find_oldest(*flags: str) -> Run:
        run = trial.sessync(reader, "list", *flags, "--json")
        if [session["title"] for session in json.loads(run.stdout)] != ["Task 0."]:
            raise BenchError(f"`sessync list {flags[0]}` did not give the oldest session alone.")
        return run

    first = find_oldest("--tag", "oldest")
    figures = [
        Figure("first `list --tag` requests", most_requests([first])),
        Figure("first `list --tag` time", first.seconds, "s"),
    ]
    for flags in (("--search", "task 0."), ("--tag", "oldest")):
        runs, name = [find_oldest(*flags) for _ in range(lab.runs)], f"warm `list {flags[0]}`"
        figures += [
            Figure(f"{name} requests", most_requests(runs), "", Target(10)),
            median_of(f"{name} time", "s", [run.seconds for run in runs]),
            median_of(f"{name} CPU", "s", [run.cpu_seconds for run in runs]),
        ]
    return f"Filtering {count:,} stored sessions", figures


def _transcripts(trial: Trial, sessions: int) -> tuple[Bucket, int]:
    """A store of these sessions, and their size. The oldest message of all has a rare word."""
    bucket = trial.lab.minio.new_bucket()
    writer = trial.lab.machine("writer", trial.env(bucket))
    OLDER.write(writer, sessions, writer.claude_dir)
    oldest = Session(checkout(writer, "rare"), sessions, time.time() - 365 * 86_400)
    append(oldest.path(writer.claude_dir), oldest.exchange(f"Where is {_RARE} called?"))
    size = sum(path.stat().st_size for path in writer.transcripts())
    staging.mirror(writer, bucket)
    shutil.rmtree(writer.root)
    return bucket, size
