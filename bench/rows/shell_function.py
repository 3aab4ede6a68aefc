"""What the ``claude`` shell function adds to a start of Claude Code."""

import time

from bench import staging
from bench.failure import BenchError, require
from bench.lab import SESSYNC, Run, Trial, most_requests
from bench.results import Figure, Target, median_of
from bench.transcripts import Session, append, checkout

_SESSIONS = 50
_TURNS = 5
_RUNS = 11


def function(trial: Trial) -> tuple[str, list[Figure]]:
    """Each time is bash's with the function, less bash's without. ``claude`` is ``true``."""
    lab, bucket = trial.lab, trial.lab.minio.new_bucket()
    writer = lab.machine("writer", lab.env(bucket, trial.encrypted))
    reader = lab.machine("reader", trial.env(bucket))
    count, start, place = lab.scaled(_SESSIONS, 2), time.time() - 86400, checkout(writer)
    for seed in range(count):
        session = Session(place, seed, start + 600 * seed)
        path = session.path(writer.claude_dir)
        append(path, b"".join(line for _ in range(_TURNS) for line in session.turn()))
    staging.mirror(writer, bucket)
    project, definition = checkout(reader), reader.home / "function.sh"
    (reader.bin / "claude").unlink()
    (reader.bin / "claude").symlink_to("/bin/true")
    staging.write_config(reader)
    reader.sessync("hooks", "install")
    definition.write_text(reader.run(SESSYNC, "shell-init", "bash").stdout)

    program = require("bash")

    def bash(line: str) -> Run:
        return lab.time(reader, trial.link, program, "-c", f"{line} 2>&1; :", cwd=project)

    def added(arguments: str, *, after_a_turn: bool = False) -> list[tuple[float, Run]]:
        times = []
        for _ in range(max(lab.runs, lab.scaled(_RUNS))):
            if after_a_turn:
                append(path, session.exchange("Go on"))
                writer.sessync("sync")
            run = bash(f". {definition}; claude {arguments}")
            if "may be behind" in run.stdout or (after_a_turn and "Restored" not in run.stdout):
                raise BenchError(f"The function did not fetch: {run.stdout}")
            times.append((1000 * (run.seconds - bash(f"claude {arguments}").seconds), run))
        return times

    def figure(name: str, runs: list[tuple[float, Run]], target: Target | None = None) -> Figure:
        return median_of(name, "ms", [milliseconds for milliseconds, _ in runs], target)

    reader.sessync("restore", "--all", cwd=project)
    alone, other = added("--continue"), added("--model opus")
    # A follower would often bring the turn first, and its polls would count as requests.
    with reader.daemon("--no-follow"):
        current, behind = added("--continue"), added("--continue", after_a_turn=True)
    return f"`claude --continue` through the function, in a project of {count} sessions", [
        figure("added with a daemon", current, Target(250)),
        Figure("requests", most_requests([run for _, run in current])),
        figure("added when it fetches a turn", behind),
        figure("added with no daemon", alone),
        figure("added to other invocations", other),
    ]
