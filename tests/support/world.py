"""Several hosts in one process, with an in-memory store, a pretend CLI and injected faults."""

import contextlib
import itertools
import json
import os
import shutil
from concurrent.futures import Executor, Future
from pathlib import Path
from unittest import mock

from sessync.backends.base import PAGE_SIZE, MissingObjectError, Page
from sessync.claude.files import TRANSCRIPT, LocalSession
from sessync.claude.folders import folder_name
from sessync.errors import StoreUnavailableError
from sessync.settings import Settings
from sessync.store.checkout import checked_out
from sessync.store.objects import SessionObjects
from sessync.store.tree import load_tree
from sessync.sync.find import moment_of, resolve
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, restore
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push

SESSION = "5e551011-0000-4000-8000-000000000001"


class Crash(BaseException):
    """The process is gone: every later step that it tries fails too."""


class Inline(Executor):
    """Runs each request at once, so that a run's steps always come in the same order."""

    def submit(self, function, /, *args, **kwargs):
        future = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class MemoryBackend:
    def __init__(self, world):
        self.world, self.objects, self.page_size = world, {}, PAGE_SIZE

    @contextlib.contextmanager
    def _request(self):
        """A fault before the request is a failed one. A fault after it is a lost reply."""
        self.world.step(network=True)
        yield
        self.world.step(network=True)

    def put(self, name, data):
        with self._request():
            self.objects[name] = data

    def get(self, name):
        self.world.step(network=True)
        if name not in self.objects:
            raise MissingObjectError(name)
        return self.objects[name]

    def list(self, prefix, *, after="", limit=PAGE_SIZE, shallow=False):
        with self._request():
            names = [name for name in self.objects if name.startswith(prefix)]
            if shallow:
                names = [prefix + "".join(n[len(prefix) :].partition("/")[:2]) for n in names]
            names = sorted({name for name in names if name > after})
        limit = min(limit, self.page_size)
        return Page(names[:limit], len(names) > limit, lambda n: len(self.objects.get(n, b"")))

    def delete(self, names):
        for name in reversed(names):
            with self._request():
                self.objects.pop(name, None)

    def now(self):
        return self.world.time

    def close(self):
        pass


class World:
    def __init__(self, root, *, key=None):
        self.root, self.key, self.time = Path(root).resolve(), key, 1_800_000_000.0
        self.backend = MemoryBackend(self)
        self.numbers = itertools.count(1)
        self.hosts = []
        self._fault = None

    def host(self, name, project="src/app"):
        self.hosts.append(Peer(self, name, project))
        return self.hosts[-1]

    def close(self):
        for peer in self.hosts:
            peer.restart()

    def step(self, *, network=False):
        if self._fault:
            self._fault(network)

    @contextlib.contextmanager
    def fault(self, steps, kind):
        """After so many steps: ``"crash"``, ``"fail"`` one request, or call ``kind`` and go on."""
        counter = itertools.count(1)

        def fire(network):
            if kind == "fail" and not network:
                return
            number = next(counter)
            if kind == "crash" and number >= steps:
                raise Crash
            if number == steps and kind == "fail":
                raise StoreUnavailableError("The link is down.")
            if number == steps:
                self._fault = None
                kind()

        self._fault = fire
        try:
            yield
        finally:
            self._fault = None

    @contextlib.contextmanager
    def failing_commit(self, number, *, lands=False):
        """Fail the PUT of that commit, counted from 1. If it ``lands``, only its reply is lost."""
        real, counter = self.backend.put, itertools.count(1)

        def put(name, data):
            is_commit = name.startswith(("sessions/", "memory/")) and "-tip-" not in name
            fails = is_commit and next(counter) == number
            if lands or not fails:
                real(name, data)
            if fails:
                raise StoreUnavailableError("The link is down.")

        with mock.patch.object(self.backend, "put", put):
            yield

    def segments(self, session=SESSION):
        """The names of a session's commits and packs, oldest first."""
        names = sorted(n for n in self.backend.objects if n.startswith(f"sessions/{session}/"))
        return [name for name in names if "-tip-" not in name and "-deleted-" not in name]

    def objects(self, session=SESSION):
        """As a host with no caches sees it."""
        return SessionObjects(
            Host(self.settings("reader"), backend=self.backend, pool=Inline()).store, session
        )

    def commits(self):
        return list(load_tree(self.objects()).nodes)

    def forks(self, session=SESSION):
        """What was said on each side."""
        objects = self.objects(session)
        tree = load_tree(objects)
        tree.require_sound(objects)
        return sorted(
            said(read_version(objects, fork).get(TRANSCRIPT, b"")) for fork in tree.conversations
        )

    def settings(self, name):
        home = self.root / name
        return Settings(
            store="/store",
            home=home,
            claude_dir=home / ".claude",
            state_dir=home / "state",
            config_file=home / "config.yaml",
            keys_dir=home / "keys",
            host=name,
            key=self.key,
        )


class Peer:
    """A host, and a stand-in for the CLI on it. Every line it writes has a number of its own."""

    def __init__(self, world, name, project):
        self.world, self.name, self.settings = world, name, world.settings(name)
        self.project = self.settings.home / project
        self.project.mkdir(parents=True)
        self.skew = 0.0
        self._host = None

    @property
    def host(self):
        if self._host is None:
            backend, pool = self.world.backend, Inline()
            self._host = Host(self.settings, backend=backend, pool=pool, clock=self._clock)
        return self._host

    def restart(self):
        if self._host:
            self._host.close()
        self._host = None

    def lose_state(self):
        self.restart()
        shutil.rmtree(self.settings.state_dir, ignore_errors=True)

    def transcripts(self):
        return sorted(self.settings.claude_dir.glob("projects/*/*.jsonl"))

    def path(self, session=SESSION):
        found = [path for path in self.transcripts() if path.stem == session]
        folder = self.settings.claude_dir / "projects" / folder_name(str(self.project))
        return found[0] if found else folder / f"{session}.jsonl"

    def local(self, session=SESSION):
        return LocalSession(self.path(session).parent.name, session)

    def read(self, session=SESSION):
        return self.path(session).read_bytes() if self.path(session).exists() else b""

    def said(self, session=SESSION):
        return said(self.read(session))

    def line(self, kind, **fields):
        entry = {"type": kind, "n": next(self.world.numbers), "sessionId": SESSION, **fields}
        return json.dumps(entry, separators=(",", ":")).encode() + b"\n"

    def message(self, role, text, session=SESSION, parent=None):
        self.world.time += 1
        uuids = [entry["uuid"] for entry in entries(self.read(session)) if "uuid" in entry]
        return self.line(
            role,
            uuid=f"uuid-{text[:40]}",
            parentUuid=parent or (uuids[-1] if uuids else None),
            timestamp=moment_of(int(self._clock() * 1000)).isoformat(),
            message={"role": role, "content": text, "stop_reason": "end_turn"},
            cwd=str(self.project),
        )

    def append(self, data, session=SESSION):
        path = self.path(session)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
        self.touch(path)

    def ask(self, *texts, session=SESSION):
        for text in texts:
            self.append(self.message("user", text, session), session)

    def answer(self, text, session=SESSION):
        self.append(self.message("assistant", text, session), session)

    def rewrite(self, data, session=SESSION, *, in_place=False):
        path = self.path(session)
        target = path if in_place else path.with_suffix(".new")
        target.write_bytes(data)
        target.replace(path)
        self.touch(path)

    def side_file(self, logical, session=SESSION):
        path = self.host.claude.path(self.local(session), logical)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_file(self, logical, text, session=SESSION):
        self.side_file(logical, session).write_text(text)

    def touch(self, path):
        self.world.time += 0.01
        os.utime(path, (self._clock(), self._clock()))

    def sync(self, mode=Mode.FINAL):
        found = [LocalSession(path.parent.name, path.stem) for path in self.transcripts()]
        return [pushed.state for local in found if (pushed := push(self.host, local, mode))]

    def restore(self, session=SESSION, **options):
        options.setdefault("cwd", None if self.path(session).exists() else str(self.project))
        return restore(self.host, find(self.host, session), Request(self.host.locator(), **options))

    def _clock(self):
        return self.world.time + self.skew


def find(host, text):
    return resolve(host, text).objects


def entries(data):
    found = []
    for line in data.splitlines():
        with contextlib.suppress(ValueError):
            found.append(json.loads(line))
    return [entry for entry in found if isinstance(entry, dict)]


def said(data):
    return [entry["message"]["content"] for entry in entries(data) if "message" in entry]


def read_version(objects, branch):
    with checked_out(objects, branch) as files:
        return {logical: path.read_bytes() for logical, path in files.items()}
