"""What the rows share: MinIO, the links, scratch hosts and a stopwatch."""

import contextlib
import functools
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from bench import stopwatch
from bench.failure import BenchError, require
from bench.link import Link, Network, NoLink, Shape, Traffic
from bench.results import Figure, Target, median_of
from sessync.backends.keys import Key
from tests.support.machine import DUMMY_ENV, NOWHERE, SCRIPTS, Machine
from tests.support.minio import Minio
from tests.support.s3 import Bucket

SESSYNC = SCRIPTS / "sessync"
_LONGEST_COMMAND_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Run:
    """One whole process."""

    seconds: float
    cpu_seconds: float
    """User and system time, with that of its children. MinIO's and the link's are left out."""
    peak_bytes: int
    traffic: Traffic | None
    stdout: str


class Lab:
    def __init__(
        self, folder: Path, minio: Minio, network: Network, runs: int, scale: float
    ) -> None:
        self.minio, self.runs, self.scale = minio, runs, scale
        self._folder, self._network = folder, network
        self._key, self._numbers = Key.generate().text, itertools.count()
        self.link: Callable[[Shape], Link] = functools.cache(self.new_link)

    def new_link(self, shape: Shape, tapped: bool = False) -> Link | NoLink:
        if shape is Shape.LOOPBACK:
            return NoLink(self.minio.url)
        return self._network.Link(self.minio.port, shape, tapped)

    def scaled(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def machine(self, name: str, env: Mapping[str, str] | None = None) -> Machine:
        return Machine(self._folder / str(next(self._numbers)), name, env=env)

    def env(self, bucket: Bucket, encrypted: bool, link: Link | None = None) -> dict[str, str]:
        """With no link, a host talks straight to MinIO."""
        env = bucket.env | ({"SESSYNC_KEY": self._key} if encrypted else {})
        return env | ({"AWS_ENDPOINT_URL": link.url()} if link else {})

    def time(self, machine: Machine, link: Link, *command: object, cwd: Path | None = None) -> Run:
        report = machine.root / "stopwatch"
        os.sync()  # Or this command's first fsync would pay for the set-up's writes.
        link.traffic()
        timer = (sys.executable, "-IS", stopwatch.__file__, report)
        done = machine.run(*timer, *command, cwd=cwd, check=False, timeout=_LONGEST_COMMAND_SECONDS)
        if done.returncode:
            words = " ".join(map(str, command))
            raise BenchError(f"`{words}` exited {done.returncode}:\n{done.stderr}")
        seconds, cpu_seconds, peak = report.read_text().split()
        return Run(float(seconds), float(cpu_seconds), int(peak), link.traffic(), done.stdout)

    def repeat(
        self, env: Mapping[str, str], job: Callable[[Machine], Run], runs: int | None = None
    ) -> list[Run]:
        """Give each run a fresh host."""
        done = []
        for _ in range(runs or self.runs):
            machine = self.machine("reader", env)
            done.append(job(machine))
            shutil.rmtree(machine.root)
        return done


@dataclass(frozen=True, slots=True)
class Trial:
    """The conditions of one result."""

    lab: Lab
    encrypted: bool
    shape: Shape

    @property
    def link(self) -> Link:
        return self.lab.link(self.shape)

    def env(self, bucket: Bucket) -> dict[str, str]:
        return self.lab.env(bucket, self.encrypted, self.link)

    def sessync(self, machine: Machine, *args: object, cwd: Path | None = None) -> Run:
        return self.lab.time(machine, self.link, SESSYNC, *args, cwd=cwd)

    def compare(
        self,
        own: Sequence[Run],
        peers: Mapping[str, Sequence[Run]],
        *,
        time: Mapping[Shape, Target] | None = None,
        requests: Target | None = None,
    ) -> list[Figure]:
        """Median times, and the most requests in any run.

        ``time`` has a target for some links, and ``requests`` is one for the capped link.
        """

        def median(name: str, of: Callable[[Run], float], unit: str, target=None) -> Figure:
            theirs = {tool: list(map(of, runs)) for tool, runs in peers.items()}
            return median_of(name, unit, list(map(of, own)), target, theirs)

        figures = [
            median("time", lambda run: run.seconds, "s", (time or {}).get(self.shape)),
            median("CPU", lambda run: run.cpu_seconds, "s"),
        ]
        if self.shape is Shape.LOOPBACK:
            return figures
        most = {tool: most_requests(runs) for tool, runs in peers.items()}
        limit = requests if self.shape is Shape.CAPPED else None
        figures.append(Figure("requests", most_requests(own), "", limit, most))
        if self.shape is Shape.GIGABIT:  # rclone's shows whether the relay kept up.
            figures.append(median("use of the link", _megabits_a_second, "Mbit/s"))
        return figures


def _megabits_a_second(run: Run) -> float:
    return 8e-6 * (run.traffic.sent + run.traffic.received) / run.seconds


def discard(bucket: Bucket) -> None:
    """Give a large store's disk space back."""
    for name in bucket.names():
        bucket.remove(name)


def most_requests(runs: Sequence[Run]) -> int:
    return max(run.traffic.requests for run in runs)


@contextlib.contextmanager
def open_lab(runs: int, scale: float) -> Iterator[Lab]:
    """Also replaces this process's environment, which the code that prepares stores would read."""
    require("minio")
    with tempfile.TemporaryDirectory(prefix="sessync-bench-") as folder:
        path = os.environ.get("PATH", os.defpath)
        os.environ.clear()
        os.environ.update(DUMMY_ENV, PATH=path, HOME=folder, AWS_ENDPOINT_URL=NOWHERE)
        with Minio(Path(folder, "minio")) as minio, Network(ctx=get_context("spawn")) as network:
            yield Lab(Path(folder), minio, network, runs, scale)
