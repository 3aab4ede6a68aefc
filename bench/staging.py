"""Build a store in memory with sessync's own code, and load it into MinIO in one request."""

import bisect
import io
import itertools
import tarfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from bench.failure import BenchError
from sessync.backends.base import PAGE_SIZE, Backend, MissingObjectError, Page
from sessync.config import load_settings
from sessync.sync.local.host import Host
from sessync.sync.push.flush import flush
from tests.support.machine import Machine
from tests.support.s3 import Bucket


class MemoryBackend:
    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self._names: list[str] = []
        self._lock = threading.Lock()

    def put(self, name: str, data: bytes) -> None:
        with self._lock:
            if name not in self.objects:
                bisect.insort(self._names, name)
            self.objects[name] = data

    def get(self, name: str) -> bytes:
        try:
            return self.objects[name]
        except KeyError:
            raise MissingObjectError(name) from None

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        with self._lock:
            start, end = (bisect.bisect_left(self._names, n) for n in (prefix, prefix + "\x7f"))
            names = self._names[start:end]
        if shallow:
            folders = (name[: name.find("/", len(prefix)) + 1] or name for name in names)
            names = list(dict.fromkeys(folders))
        page = list(itertools.islice((name for name in names if name > after), limit + 1))
        return Page(page[:limit], more=len(page) > limit)

    def delete(self, names: Sequence[str]) -> None:
        with self._lock:
            for name in names:
                if self.objects.pop(name, None) is not None:
                    del self._names[bisect.bisect_left(self._names, name)]

    def now(self) -> float:
        return time.time()


def host_of(
    machine: Machine, backend: Backend | None = None, clock: Callable[[], float] = time.time
) -> Host:
    """The machine's sessync in this process, with the state that its commands will find."""
    return Host(load_settings(env=machine.environment()), backend=backend, clock=clock)


def mirror(machine: Machine, bucket: Bucket) -> None:
    """Leave the machine and the bucket as its first ``sessync sync`` would."""
    backend = MemoryBackend()
    flush(host_of(machine, backend)).raise_failure("sent")
    load(bucket, backend.objects)


def load(bucket: Bucket, objects: Mapping[str, bytes]) -> None:
    """MinIO unpacks a tar file that is marked for it into ordinary objects."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in objects.items():
            member = tarfile.TarInfo(bucket.key(name))
            member.size, member.mtime = len(data), int(time.time())
            tar.addfile(member, io.BytesIO(data))
    bucket.client.put_object(
        Bucket=bucket.name,
        Key="objects.tar",
        Body=archive.getvalue(),
        Metadata={"snowball-auto-extract": "true"},
    )
    last = next(reversed(objects))
    if bucket.read(last) != objects[last]:
        raise BenchError("MinIO did not unpack the prepared store.")


def write_config(machine: Machine) -> None:
    """A person's host has one, and reading it counts where start-up is most of the time."""
    (path := machine.home / ".config/sessync/config.yaml").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"store: {machine.env['SESSYNC_STORE']}\n")
