"""Hundreds of sessions: the first sync, a sync with nothing new, and a full restore.

There are 100 MB of the current CLI's or 162 MB of an older one's, and 500 MB if ``large``. The two
tools take turns, so that a change in the machine's speed meets both.
"""

import functools
import itertools
from pathlib import Path

from bench import rclone, staging
from bench.failure import BenchError
from bench.lab import Lab, Run, Trial, discard
from bench.link import Shape
from bench.results import RCLONE, Figure, Target
from bench.transcripts import verify_file, verify_restore
from bench.workloads import CURRENT, Workload
from tests.support.machine import Machine
from tests.support.s3 import Bucket

_FIRST_SYNC = {
    Shape.CAPPED: Target(0.35, of_rclone=True),
    Shape.LOOPBACK: Target(1.8, of_rclone=True),
}
_RESTORE_ALL = {
    Shape.CAPPED: Target(0.4, of_rclone=True),
    Shape.LOOPBACK: Target(4, of_rclone=True),
}
_LARGE = {Shape.GIGABIT: Target(1.5, of_rclone=True)}


def first_sync(
    trial: Trial, workload: Workload = CURRENT, *, large: bool = False
) -> tuple[str, list[Figure]]:
    lab, writer, own, peer = trial.lab, _writer(trial.lab, workload, large), [], []
    buckets = [(lab.minio.new_bucket(), lab.minio.new_bucket()) for _ in range(lab.runs)]
    for bucket, plain in buckets:
        own.append(trial.sessync(_pointed(writer, trial.env(bucket)), "sync"))
        peer.append(_rclone_up(trial, writer, plain))
    restore = functools.partial(_restore, trial, writer)
    lab.repeat(lab.env(buckets[-1][0], trial.encrypted), restore, runs=1)
    for bucket in itertools.chain(*buckets):  # Only now, or the next run would pay for it.
        discard(bucket)
    figures = trial.compare(own, {RCLONE: peer}, time=_LARGE if large else _FIRST_SYNC)
    return f"First `sync` of {_described(writer)}{workload.label}", figures


def restore_all(
    trial: Trial, workload: Workload = CURRENT, *, large: bool = False
) -> tuple[str, list[Figure]]:
    lab, writer = trial.lab, _writer(trial.lab, workload, large)
    bucket = _mirrored(lab, writer, trial.encrypted)
    own, peer = [], []
    for _ in range(lab.runs):
        own += lab.repeat(trial.env(bucket), functools.partial(_restore, trial, writer), runs=1)
        peer += lab.repeat({}, functools.partial(_rclone_down, trial, writer), runs=1)
    figures = trial.compare(own, {RCLONE: peer}, time=_LARGE if large else _RESTORE_ALL)
    return f"`restore --all` of {_described(writer)}{workload.label}", figures


def nothing_new(trial: Trial) -> tuple[str, list[Figure]]:
    lab, writer, bucket = (
        trial.lab,
        _writer(trial.lab, CURRENT, False),
        trial.lab.minio.new_bucket(),
    )
    staging.mirror(_pointed(writer, trial.env(bucket)), bucket)
    own = [trial.sessync(writer, "sync") for _ in range(lab.runs)]
    copy = ("copy", *rclone.TUNED, _projects(writer), rclone.remote(_plain(lab, writer)))
    peer = [rclone.run(lab, trial.shape, writer, *copy) for _ in range(lab.runs)]
    return "`sync` with nothing new", trial.compare(own, {RCLONE: peer}, requests=Target(2))


def _restore(trial: Trial, writer: Machine, reader: Machine) -> Run:
    for project in (writer.home / "src").iterdir():
        reader.project(f"src/{project.name}")
    run = trial.sessync(reader, "restore", "--all")
    verify_restore(writer, reader, writer.transcripts())
    return run


@functools.cache
def _writer(lab: Lab, workload: Workload, large: bool) -> Machine:
    """Local state is kept for each store, so one host serves every trial."""
    writer = lab.machine("writer")
    sessions = workload.sessions_in_500_mb if large else workload.usual_sessions
    workload.write(writer, lab.scaled(sessions, 2), writer.claude_dir)
    return writer


def _pointed(writer: Machine, env: dict[str, str]) -> Machine:
    writer.env |= {"SESSYNC_KEY": None, **env}
    return writer


def _projects(machine: Machine) -> Path:
    return machine.claude_dir / "projects"


def _described(writer: Machine) -> str:
    sizes = [path.stat().st_size for path in writer.transcripts()]
    return f"{len(sizes)} sessions, {sum(sizes) / 1e6:.0f} MB"


@functools.cache
def _mirrored(lab: Lab, writer: Machine, encrypted: bool) -> Bucket:
    bucket = lab.minio.new_bucket()
    staging.mirror(_pointed(writer, lab.env(bucket, encrypted)), bucket)
    return bucket


@functools.cache
def _plain(lab: Lab, writer: Machine) -> Bucket:
    bucket = lab.minio.new_bucket()
    rclone.run(lab, Shape.LOOPBACK, writer, "copy", _projects(writer), rclone.remote(bucket))
    return bucket


def _rclone_up(trial: Trial, writer: Machine, bucket: Bucket) -> Run:
    copy = ("copy", *rclone.TUNED, _projects(writer), rclone.remote(bucket))
    run = rclone.run(trial.lab, trial.shape, writer, *copy)
    if len(bucket.names()) != len(writer.transcripts()):
        raise BenchError("rclone did not upload every session.")
    return run


def _rclone_down(trial: Trial, writer: Machine, reader: Machine) -> Run:
    copy = ("copy", *rclone.TUNED, rclone.remote(_plain(trial.lab, writer)), _projects(reader))
    run = rclone.run(trial.lab, trial.shape, reader, *copy)
    for path in writer.transcripts():
        verify_file(path, _projects(reader) / path.relative_to(_projects(writer)))
    return run
