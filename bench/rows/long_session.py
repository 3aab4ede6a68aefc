"""One session of 20 MB, written a tool call at a time: what it costs to write, and to restore."""

import functools
import itertools
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import per_append, rclone, staging
from bench.lab import Lab, Run, Trial
from bench.link import Shape, Traffic
from bench.results import PER_APPEND, RCLONE, Figure, Target
from bench.transcripts import TURN_COMMITS, append, checkout, verify_file, verify_restore
from bench.workloads import CURRENT, Workload
from sessync.backends.base import Backend, list_all
from sessync.claude.files import LocalSession
from sessync.store.names import Segment, parse_name
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push
from tests.support.machine import Machine
from tests.support.s3 import Bucket

_PAUSE_SECONDS = 60
_AFTER_QUIET = {
    Shape.CAPPED: Target(0.65, of_rclone=True),
    Shape.LOOPBACK: Target(4, of_rclone=True),
}
_AFTER_A_KILL = {Shape.CAPPED: Target(1, strict=True, of_rclone=True)}


class _Script:
    """A host, and the turns that it is about to write."""

    def __init__(self, lab: Lab, workload: Workload, env: dict[str, str]) -> None:
        self.workload = workload
        self.machine = lab.machine("writer", env)
        turns = lab.scaled(workload.turns_in_20_mb, 2)
        self._now = time.time() - turns * (TURN_COMMITS + _PAUSE_SECONDS)
        session = workload.session(checkout(self.machine), 0, self._now)
        self.transcript = session.path(self.machine.claude_dir)
        self._turns = [session.turn() for _ in range(turns)]
        self.appends = list(itertools.chain(*self._turns))
        self.size = sum(map(len, self.appends))

    def __str__(self) -> str:
        return f"{self.size / 1e6:.1f} MB in {len(self.appends):,} commits{self.workload.label}"

    def play(self, backend: Backend | None, *, pauses: bool) -> Iterator[None]:
        """Push as the daemon does, once a simulated second, and yield after each commit."""
        host = staging.host_of(self.machine, backend, lambda: self._now)
        local = LocalSession(self.transcript.parent.name, self.transcript.stem)
        for turn in self._turns:
            for data in turn:
                self._now += 1
                append(self.transcript, data)
                os.utime(self.transcript, (self._now, self._now))
                push(host, local, Mode.LIVE)
                yield
            if pauses:
                self._now += _PAUSE_SECONDS
                push(host, local, Mode.FINAL)


@dataclass(frozen=True, slots=True)
class _Stored:
    script: _Script
    bucket: Bucket
    most_objects: int


def write(trial: Trial) -> tuple[str, list[Figure]]:
    lab = trial.lab
    env = trial.env(lab.minio.new_bucket())
    script = _Script(lab, CURRENT, env)
    trial.link.traffic()
    commits = sum(1 for _ in script.play(None, pauses=True))
    own = trial.link.traffic()
    lab.repeat(env, functools.partial(_restore, trial, script), runs=1)
    base_script, _, base = _per_append_store(lab, CURRENT)

    def per_byte(name: str, ours: int, theirs: int, target: Target | None = None) -> Figure:
        return Figure(name, ours / script.size, "", target, {PER_APPEND: theirs / base_script.size})

    def per_commit(name: str, ours: int, theirs: int, target: Target | None = None) -> Figure:
        return Figure(name, ours / commits, "", target, {PER_APPEND: theirs / commits})

    return f"Writing {script}, in turns of {TURN_COMMITS}", [
        per_byte("bytes sent per byte", own.sent, base.sent, Target(1.0)),
        per_byte("bytes received per byte", own.received, base.received),
        per_commit("PUTs per commit", own.puts, base.puts, Target(1.3)),
        per_commit("requests per commit", own.requests, base.requests),
    ]


def restore_quiet(trial: Trial, workload: Workload = CURRENT) -> tuple[str, list[Figure]]:
    stored = _store(trial.lab, workload, trial.encrypted, pauses=True)
    figures = _race(trial, stored, _AFTER_QUIET, Target(20))
    return f"Restore {stored.script}, writer quiet", figures


def restore_killed(trial: Trial) -> tuple[str, list[Figure]]:
    """The writer never paused or flushed. The kill might have come at a worse commit than the
    last, so the most objects that the session ever had is shown too."""
    stored = _store(trial.lab, CURRENT, trial.encrypted, pauses=False)
    figures = _race(trial, stored, _AFTER_A_KILL, Target(60))
    worst = Figure("most objects after any commit", stored.most_objects)
    return f"Restore {stored.script}, writer killed", [*figures, worst]


def _race(
    trial: Trial, stored: _Stored, time: dict[Shape, Target], requests: Target
) -> list[Figure]:
    restore = functools.partial(_restore, trial, stored.script)
    own = trial.lab.repeat(trial.env(stored.bucket), restore)
    peers = _peers(trial.lab, stored.script.workload, trial.shape)
    return trial.compare(own, peers, time=time, requests=requests)


def _restore(trial: Trial, script: _Script, reader: Machine) -> Run:
    checkout(reader)
    run = trial.sessync(reader, "restore", script.transcript.stem)
    verify_restore(script.machine, reader, [script.transcript])
    return run


@functools.cache
def _store(lab: Lab, workload: Workload, encrypted: bool, *, pauses: bool) -> _Stored:
    bucket, backend = lab.minio.new_bucket(), staging.MemoryBackend()
    script = _Script(lab, workload, lab.env(bucket, encrypted))
    most = max(_count_objects(backend) for _ in script.play(backend, pauses=pauses))
    staging.load(bucket, backend.objects)
    return _Stored(script, bucket, most)


def _count_objects(backend: Backend) -> int:
    items = (parse_name(name.rpartition("/")[2]) for name in list_all(backend, "sessions/"))
    return sum(isinstance(item, Segment) for item in items)


@functools.cache
def _per_append_store(lab: Lab, workload: Workload) -> tuple[_Script, Bucket, Traffic]:
    script = _Script(lab, workload, {})
    bucket, link = lab.minio.new_bucket(), lab.link(Shape.INSTANT)
    append(script.transcript, b"".join(script.appends))
    link.traffic()
    per_append.write(link.url(), bucket.name, bucket.prefix, script.appends)
    return script, bucket, link.traffic()


@functools.cache
def _peers(lab: Lab, workload: Workload, shape: Shape) -> dict[str, list[Run]]:
    script, parts, _ = _per_append_store(lab, workload)
    plain, link = lab.minio.new_bucket(), lab.link(shape)
    plain.write("session.jsonl", script.transcript.read_bytes())

    def checked(run: Run, copy: Path) -> Run:
        verify_file(script.transcript, copy)
        return run

    def with_rclone(reader: Machine) -> Run:
        source, copy = rclone.remote(plain, "session.jsonl"), reader.home / "copy"
        return checked(rclone.run(lab, shape, reader, "copyto", source, copy), copy)

    def with_parts(reader: Machine) -> Run:
        copy = reader.home / "copy"
        command = (sys.executable, "-P", per_append.__file__, parts.name, parts.prefix, copy)
        return checked(lab.time(reader, link, *command), copy)

    return {
        RCLONE: lab.repeat({}, with_rclone),
        PER_APPEND: lab.repeat(lab.env(parts, False, link), with_parts),
    }
