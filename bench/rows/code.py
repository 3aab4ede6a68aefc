"""What carrying code costs in a large checkout: one save, and a daemon that has nothing to save."""

import contextlib
import os
import random
import statistics
import time
from pathlib import Path

from bench import usage
from bench.failure import BenchError
from bench.lab import Trial
from bench.results import Figure, Target, median_of
from bench.transcripts import Session, append, checkout
from sessync.config import load_settings
from sessync.sync.local import checkouts
from sessync.sync.local.host import Host
from sessync.sync.push.code import save_all
from tests.support.machine import Machine

_FILES = 20_000
_FILES_IN_A_FOLDER = 20
_CHECKOUTS = 5
_SAVES_A_RUN = 5
_SETTLE_SECONDS = 70
"""Two looks for edits. The second finds nothing too fresh to be trusted."""
_WINDOW_SECONDS = 120


def save(trial: Trial) -> tuple[str, list[Figure]]:
    """Each save follows a one-line change, and is timed in a process that runs, as a daemon does.

    The checkout has an unpushed commit, staged and unstaged changes, and a new file of 4 MB.
    """
    machine, files = _machine(trial), trial.lab.scaled(_FILES, 100)
    top = _large_checkout(machine, "app", files)
    (top / "data.txt").write_text(random.Random(0).randbytes(2_000_000).hex("\n", 40))
    first = trial.sessync(machine, "sync")
    saves: dict[str, list[float]] = {"0/0/1.py": [], "data.txt": []}
    statuses, traffic = [], []
    with _as(machine), contextlib.closing(Host(load_settings())) as host:
        host.recheck_store()
        for name in [*saves] * _SAVES_A_RUN * trial.lab.runs:
            append(top / name, b"one more line\n")
            began = time.perf_counter()
            machine.git("status", cwd=top)
            statuses.append(time.perf_counter() - began)
            trial.link.traffic()
            saves[name].append(_time_a_save(host))
            traffic.append(trial.link.traffic())
    usual, large = saves.values()
    ratio = statistics.median(usual) / statistics.median(statuses)
    return f"Saving a one-line change among {files:,} files", [
        median_of("time", "s", usual),
        median_of("`git status`", "s", statuses),
        Figure("time, over that of `git status`", ratio, "", Target(5)),
        median_of("time, if the line is in a 4 MB file", "s", large),
        Figure("most sent", max(t.sent for t in traffic) / 1000, "kB", Target(10, strict=True)),
        Figure("requests", max(t.requests for t in traffic)),
        Figure("the first `sync`, as a whole command", first.seconds, "s"),
    ]


def _time_a_save(host: Host) -> float:
    began = time.perf_counter()
    count, warnings, outcome = save_all(host, checkouts.by_place(checkouts.recent_uses(host)))
    if count != 1:
        raise BenchError(f"The change was not saved: {warnings or outcome.failed}")
    return time.perf_counter() - began


def idle(trial: Trial) -> tuple[str, list[Figure]]:
    """The CPU includes that of the git processes which the daemon starts."""
    lab, machine = trial.lab, _machine(trial)
    files = lab.scaled(_FILES, 100)
    tops = [_large_checkout(machine, f"app{number}", files) for number in range(_CHECKOUTS)]
    trial.sessync(machine, "sync")
    with machine.daemon() as daemon:
        time.sleep(lab.scaled(_SETTLE_SECONDS))
        trial.link.traffic()
        began, before = time.monotonic(), usage.cpu_seconds(daemon)
        time.sleep(lab.scaled(_WINDOW_SECONDS))
        share = (usage.cpu_seconds(daemon) - before) / (time.monotonic() - began)
        if trial.link.traffic().puts:
            raise BenchError("The idle daemon wrote to the store.")
        append(tops[-1] / "0/0/1.py", b"by hand\n")
        began = time.monotonic()
        usage.wait_for(daemon, "save an edit by hand", lambda: trial.link.traffic().puts > 0)
        delay = time.monotonic() - began
    return f"Idle daemon with {_CHECKOUTS} checkouts of {files:,} files", [
        Figure("CPU", 100 * share, "% of a core", Target(1, strict=True)),
        Figure("until an edit by hand is sent", delay, "s", Target(60)),
    ]


def _machine(trial: Trial) -> Machine:
    env = trial.env(trial.lab.minio.new_bucket())
    return trial.lab.machine("writer", env | {"SESSYNC_CODE": "1"})


@contextlib.contextmanager
def _as(machine: Machine):
    """Give this process the machine's environment, which git and the S3 client read."""
    before = dict(os.environ)
    os.environ.update(machine.environment())
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _large_checkout(machine: Machine, name: str, files: int) -> Path:
    """A pushed repository with some work on top, and a session that has just used it."""
    top = checkout(machine, name)
    for number in range(files):
        folder = number // _FILES_IN_A_FOLDER
        path = top / str(folder // 30) / str(folder % 30) / f"{number}.py"
        append(path, f"value = {number}\n".encode() * 40)
    machine.git("add", "--all", cwd=top)
    machine.git("-c", "gc.auto=0", "commit", "--quiet", "--message=Files", cwd=top)
    machine.git("update-ref", "refs/remotes/origin/main", "HEAD", cwd=top)
    machine.git("gc", "--quiet", cwd=top)
    append(top / "0/0/2.py", b"unpushed\n")
    machine.git("commit", "--quiet", "--all", "--message=Unpushed", cwd=top)
    append(top / "0/0/3.py", b"staged\n")
    machine.git("add", "0/0/3.py", cwd=top)
    append(top / "0/0/4.py", b"not staged\n")
    session = Session(top, sum(name.encode()), time.time())
    append(session.path(machine.claude_dir), session.exchange("Edit some files"))
    return top
