"""The state machine, with memory, refs, an SDK writer, corrupt objects and second workers."""

import collections
import contextlib
import copy
import json
import types

from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from sessync.claude.files import TRANSCRIPT
from sessync.claude.folders import folder_name
from sessync.errors import DamagedError, StoreUnavailableError
from sessync.ops.ref_job import RefJob
from sessync.ops.session_store import session as sdk
from sessync.ops.session_store.access import Access, Caller
from sessync.ops.session_store.batch import Batch
from sessync.store.objects import all_objects
from sessync.sync.memory.bindings import bindings
from sessync.sync.memory.tree import MemoryTree
from sessync.system import locks
from sessync.system.locks import try_lock
from tests.support.world import SESSION, Crash
from tests.sync.simulation import ACTIONS, HOSTS, Simulation, numbers

FAULTS = st.none() | st.tuples(st.integers(1, 30), st.sampled_from(["crash", "fail"]))


class Blocked(BaseException):
    """A worker has come to a lock that the other one holds."""


def lock_or_stop(descriptor):
    """Both workers run in one thread, so a wait for any lock would never end."""
    if not try_lock(descriptor):
        raise Blocked
    return True


def memory_of(peer, folder=None):
    return (
        peer.settings.claude_dir
        / "projects"
        / (folder or folder_name(str(peer.project)))
        / "memory"
    )


def notes_in(folder):
    return {number for path in folder.glob("*.md") for number in numbers(path.read_bytes())}


class WiderSimulation(Simulation):
    def __init__(self):
        super().__init__()
        self.flushed_notes = set()
        self.notes_may_go = False
        """A memory that is put back from an image looks like one whose lines were deleted."""
        self.runner = None
        self.job_notes = collections.defaultdict(set)
        self.patch.setattr(sdk, "time", types.SimpleNamespace(time=lambda: self.world.time))
        self.patch.setattr(locks, "try_lock", lock_or_stop)

    def _take_a_note(self, peer, name):
        memory_of(peer).mkdir(parents=True, exist_ok=True)
        with (memory_of(peer) / name).open("ab") as file:
            file.write(line := peer.line("note"))
        return numbers(line)[0]

    @rule(host=HOSTS, name=st.sampled_from(["MEMORY.md", "b.md"]), then=ACTIONS, fault=FAULTS)
    def edit_memory(self, host, name, then, fault):
        self._take_a_note(self.peers[host], name)
        self._act(self.peers[host], then, fault)

    @rule(host=HOSTS, pick=st.integers(0, 9))
    def clone_state(self, host, pick):
        self.notes_may_go |= self.peers[host].settings.home.with_suffix(".image").exists()
        super().clone_state(host, pick)

    @rule(ref=st.sampled_from(["pr-1", "pr-2"]), fault=FAULTS)
    def run_a_job(self, ref, fault):
        """One runner serves both refs in one directory. Another then gets just that ref's work."""
        runner = self.runner = self.runner or self.world.host("runner", "ci/job")
        try:
            with self.world.fault(*fault) if fault else contextlib.nullcontext():
                restored = (job := RefJob(runner.host, ref, str(runner.project))).start()
                session = restored.id if restored else f"job-{next(self.world.numbers)}"
                runner.ask(str(next(self.world.numbers)), session=session)
                self.job_notes[ref].add(note := self._take_a_note(runner, "MEMORY.md"))
                job.finish(session)
        except (Crash, StoreUnavailableError):
            runner.restart()
            return
        with self.fresh_host() as fresh:
            assert RefJob(fresh.host, ref, str(fresh.project)).start().id == session
            assert fresh.said(session) == runner.said(session)
            assert {note} <= notes_in(memory_of(fresh)) <= self.job_notes[ref]

    @rule(fault=FAULTS)
    def talk_through_the_sdk(self, fault):
        with self.fresh_host() as service:
            place = str(service.project)
            access = Access(
                service.settings, service.host.store, Caller(cwd=place, any_project=True)
            )
            session = sdk.Session(access, folder_name(place), SESSION)
            loaded = session.read(session.find(), to_resume=True).main
            if not (uuids := [entry["uuid"] for entry in loaded if "uuid" in entry]):
                return
            service.append(b"".join(json.dumps(entry).encode() + b"\n" for entry in loaded))
            entry = json.loads(self._message(service, "user", SESSION)) | {"parentUuid": uuids[-1]}
            self.may_fork |= fault is not None
            is_stored = False
            trouble = self.world.fault(*fault) if fault else contextlib.nullcontext()
            with contextlib.suppress(Crash, StoreUnavailableError), trouble:
                session.write(Batch(TRANSCRIPT, [entry]))
                is_stored = True
        if is_stored:
            assert any(entry["message"]["content"] in side for side in self.world.forks())

    @rule(host=HOSTS, action=ACTIONS, pick=st.integers(0, 99))
    def act_beside_a_corrupt_object(self, host, action, pick):
        """A push goes on. Whatever else can't says so. The object then comes back from a backup."""
        objects = self.world.backend.objects
        names = [*self.world.segments(), *(n for n in sorted(objects) if n.startswith("memory/"))]
        if not (names := [name for name in names if "-tip-" not in name]):
            return
        name = names[pick % len(names)]

        @contextlib.contextmanager
        def corrupt():
            sound, objects[name] = objects[name], b"noise"
            try:
                yield
            except DamagedError:
                assert action not in ("live", "sync"), "damage stopped a push"
            finally:
                objects.update({name: sound} if objects.get(name) == b"noise" else {})

        self._say(self.peers[host], "user")
        self.peers[host].restart()
        self._act(self.peers[host], action, meanwhile=corrupt())

    @rule(host=HOSTS, action=ACTIONS, other=ACTIONS, at=st.integers(1, 12))
    def two_workers_on_one_state(self, host, action, other, at):
        """As the daemon beside a command. The second goes as far as the locks let it."""
        peer = self.peers[host]
        second = copy.copy(peer)
        second._host = None

        def work():
            with contextlib.suppress(Blocked):
                self._act(second, other)
            peer.project = second.project

        self._say(peer, "user")
        try:
            self._act(peer, action, (at, work))
        finally:
            second.restart()

    def _sync(self, peer):
        done = super()._sync(peer)
        for folder in bindings(peer.host):
            self.flushed_notes |= notes_in(memory_of(peer, folder))
        return done

    def _memories(self):
        with self.world.fault(0, "fail"):
            return [MemoryTree(one) for one in all_objects(self.world.objects().store, "memory")]

    def _stored_files(self):
        commits = (commit for tree in self._memories() for commit in tree.commits.values())
        return super()._stored_files() + [data for c in commits for _, data in c.changes()]

    @invariant()
    def every_flushed_note_is_in_a_memory(self):
        if self.flushed_notes and not self.notes_may_go:
            files = (data for tree in self._memories() for data in tree.merged(tree.tips).values())
            assert self.flushed_notes <= {number for data in files for number in numbers(data)}

    def check_that_hosts_agree_once_quiet(self):
        for action in ("sync", "follow", "sync", "follow", "follow"):
            for peer in self.peers:
                self._act(peer, action)
            self.world.time += 60
        held = collections.defaultdict(set)
        for peer in self.peers:
            for folder, binding in bindings(peer.host).items():
                if (memory := memory_of(peer, folder)).is_dir():
                    held[binding.key].add(frozenset(notes_in(memory)))
        assert all(len(versions) == 1 for versions in held.values()), "a follower lacks notes"
        super().check_that_hosts_agree_once_quiet()
