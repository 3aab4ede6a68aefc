"""What Claude Code waits for: the hook before each prompt, and the status line."""

import json
import os
import shlex
import time
from collections.abc import Callable

from bench import staging
from bench.failure import BenchError, require
from bench.lab import SESSYNC, Run, Trial, most_requests
from bench.results import Figure, Target, median_of
from bench.transcripts import Session, append, checkout

_TURNS = 50
_RUNS = 11


class _OpenSession:
    """A session that two hosts hold. The reader is called as Claude Code would call it."""

    def __init__(self, trial: Trial) -> None:
        lab, bucket = trial.lab, trial.lab.minio.new_bucket()
        self.trial, self.runs = trial, max(lab.runs, lab.scaled(_RUNS))
        self.writer = lab.machine("writer", lab.env(bucket, trial.encrypted))
        self.reader = lab.machine("reader", trial.env(bucket))
        self.session = Session(checkout(self.writer), 0, time.time() - 86400)
        self.path = self.session.path(self.writer.claude_dir)
        turns = (self.session.turn() for _ in range(lab.scaled(_TURNS, 2)))
        append(self.path, b"".join(line for turn in turns for line in turn))
        staging.mirror(self.writer, bucket)
        staging.write_config(self.reader)
        self.project = checkout(self.reader)
        self.reader.sessync("restore", self.session.id, cwd=self.project)
        self.reader.env |= {"CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_ENTRYPOINT": "cli"}
        self.work = f"a session of {self.path.stat().st_size / 1e6:.1f} MB"

    def times(self, command: str, says: str, before: Callable[[], object] = dict) -> list[Run]:
        """Run a command through a shell, with the event on stdin, and require what it ``says``."""
        event, runs = self.reader.home / "event.json", []
        fields = {"hook_event_name": "UserPromptSubmit", "session_id": self.session.id}
        fields |= {"transcript_path": str(self.reader.transcript(self.session.id))}
        event.write_text(json.dumps(fields | {"cwd": str(self.project), "prompt": "Go on"}))
        line = f"{shlex.quote(str(SESSYNC))} {command} < {shlex.quote(str(event))}"
        for _ in range(self.runs):
            before()
            run = self.trial.lab.time(
                self.reader, self.trial.link, require("sh"), "-c", line, cwd=self.project
            )
            if says not in run.stdout or (run.stdout and not says):
                raise BenchError(f"`{command}` said: {run.stdout}")
            runs.append(run)
        return runs

    def go_on_elsewhere(self) -> None:
        """The next prompt is another window's, for which no hold is in force."""
        append(self.path, self.session.exchange("Go on"))
        self.writer.sessync("sync")
        self.reader.env["CLAUDE_PID"] = str(int(self.reader.env["CLAUDE_PID"]) + 1)


def _time(name: str, runs: list[Run], target: Target | None = None) -> Figure:
    return median_of(name, "ms", [1000 * run.seconds for run in runs], target)


def prompt_hook(trial: Trial) -> tuple[str, list[Figure]]:
    opened = _OpenSession(trial)
    quiet = opened.times("hooks handle", "")
    held = opened.times("hooks handle", "Ctrl-U", opened.go_on_elsewhere)
    return f"The prompt hook, in {opened.work}", [
        _time("when all is well", quiet),
        Figure("requests", most_requests(quiet)),
        _time("when it holds and catches up", held),
    ]


def status_line(trial: Trial) -> tuple[str, list[Figure]]:
    opened = _OpenSession(trial)
    alone, target = opened.times("statusline", "sessync: stored"), Target(100, strict=True)
    with opened.reader.daemon("--no-follow"):
        beside = opened.times("statusline", "sessync: stored")
    figures = [_time("with a daemon", beside, target), _time("with none", alone, target)]
    return f"`statusline`, for {opened.work}", figures
