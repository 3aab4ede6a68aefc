"""A state machine of three hosts that share one session while everything goes wrong."""

import collections
import contextlib
import os
import re
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sessync.backends.keys import Key
from sessync.claude.files import TRANSCRIPT
from sessync.claude.folders import folder_name
from sessync.errors import NoSuchSessionError, SessionLiveError, StoreUnavailableError
from sessync.ops import compact, delete
from sessync.ops.check import check
from sessync.store import packing, writer
from sessync.store.branches import branch_at
from sessync.store.tree import load_tree
from sessync.sync.local import batch
from sessync.sync.local.database import Database
from sessync.sync.local.scan import as_pending
from sessync.sync.pull.follow import Follower
from sessync.sync.pull.open_window import Window, go_on_from
from sessync.sync.pull.remote_changes import catch_up, look_for_news
from sessync.sync.pull.restore import NoPlaceError
from sessync.sync.push import session, upload
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from tests.support.desk import claim
from tests.support.world import (
    SESSION,
    Crash,
    Inline,
    Peer,
    World,
    entries,
    find,
    read_version,
    said,
)

RUN = uuid.uuid4().hex[:8]
KEY = Key(bytes(32)).text
HOSTS = st.integers(0, 2)
ACTIONS = st.sampled_from(["live", "sync", "restore", "compact", "follow"])
SIDE_FILES = ("session/subagents/agent-a.jsonl", "session/tool-results/r.txt", "tasks/1.json")


def numbers(data):
    """The lines of a file, by the numbers that the pretend CLI gave them."""
    return tuple(re.findall(rb'"n":(\d+),', data))


def whole_lines(data):
    """A file's finished lines, without the paths and titles that a restore puts in."""
    lines = data[: data.rfind(b"\n") + 1].splitlines()
    own = (line for line in lines if b'"addedBy":"sessync"' not in line)
    return [re.sub(rb'"(cwd|relocatedCwd)":"[^"]*"', b"", line) for line in own]


def resumed_from(data):
    """The line that the CLI goes on from. It passes over bookkeeping that hangs from elsewhere."""
    leaf = None
    for entry in entries(data):
        if "uuid" in entry and ("message" in entry or entry.get("parentUuid") == leaf):
            leaf = entry["uuid"]
        leaf = entry.get("leafUuid", leaf)
    return leaf


class Simulation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        # Commit ids follow from the paths and the key, and a replay has to get the same ones.
        self.root = os.path.join(tempfile.gettempdir(), f"sessync-simulation-{RUN}")
        os.mkdir(self.root, 0o700)
        self.patch = pytest.MonkeyPatch()
        self.world = None
        self.acknowledged = []
        """The content of each file whenever a flush reported success."""
        self.withdrawn = set()
        """Messages that the CLI itself has removed from a transcript."""
        self.once_held = collections.defaultdict(set)
        self.followers = {}
        self.last_said = self.window = None
        self.may_fork = self.may_be_deleted = False

    @initialize(encrypted=st.booleans(), tiny=st.booleans(), shared=st.booleans())
    def start(self, encrypted, tiny, shared):
        world = self.world = World(self.root, key=KEY if encrypted else None)
        self.peers = [world.host("a"), world.host("b", "work/b"), world.host("c", "x/y/a pp")]
        self._make_every_step_count(world)
        self.patch.setattr(batch, "ThreadPoolExecutor", lambda *_: Inline())
        self.patch.setattr(session, "LOOSE_COMMITS", 3)
        self.patch.setattr(packing, "_RUN_WHILE_GROWING", 3)
        self.patch.setattr(packing, "_OBJECTS_WHEN_QUIET", 3)
        if tiny:  # Lines span commits, and listings span pages.
            self.patch.setattr(writer, "COMMIT_BYTES", 400)
            self.patch.setattr(upload, "CHUNK_BYTES", 200)
            self.patch.setattr(packing, "_FULL_BYTES", 4000)
            world.backend.page_size = 4
        self.talk(0, "user", "sync")
        for peer in self.peers[1:] if shared else ():
            self._act(peer, "restore")

    def _make_every_step_count(self, world):
        def stepping(function):
            def call(*args, **kwargs):
                world.step()
                return function(*args, **kwargs)

            return call

        self.patch.setattr(os, "replace", stepping(os.replace))
        self.patch.setattr(Database, "save", stepping(Database.save))
        self.patch.setattr(Database, "drop", stepping(Database.drop))
        self.patch.setattr(os, "fsync", lambda _descriptor: None)

    # What the CLI and its user do.

    @rule(host=HOSTS, role=st.sampled_from(["user", "assistant"]), then=st.none() | ACTIONS)
    def talk(self, host, role, then):
        self._say(self.peers[host], role)
        if then:
            self._act(self.peers[host], then)

    @rule(host=HOSTS, then=ACTIONS)
    def talk_on_two_hosts(self, host, then):
        self.talk(host, "user", "sync")
        self.talk((host + 1) % 3, "user", then)

    @rule(
        host=HOSTS,
        then=st.sampled_from(["reload", "override", "close"]),
        keeps_books=st.booleans(),
        fault=st.none() | st.tuples(st.integers(1, 30), st.sampled_from(["crash", "fail"])),
    )
    def prompt_in_a_stale_window(self, host, then, keeps_books, fault):
        """The one time that a live transcript is replaced."""
        peer, other = self.peers[host], (host + 1) % 3
        self.talk(host, "assistant", "sync")
        loaded = leaf = f"uuid-{self.last_said}"
        self._act(self.peers[other], "restore")
        self.talk(other, "user", "sync")
        pulled = f"uuid-{self.last_said}"
        if keeps_books:
            leaf = self._hang_a_line(peer, leaf)
        held, before = [], peer.read()
        self.window = Window(SESSION, os.getpid(), lambda: held.append(True))
        pid_file = claim(peer.settings.claude_dir, SESSION)
        self._act(peer, "catch_up", fault)
        pid_file.unlink()
        if peer.read() == before:
            return
        assert held, "replaced under a prompt that went ahead"
        uuids = {entry.get("uuid") for entry in entries(peer.read())}
        assert {leaf, loaded} <= uuids, "the window's parent is gone"
        leaf = self._hang_a_line(peer, leaf)
        self._act(peer, "live")
        if then == "reload":
            last = [entry["uuid"] for entry in entries(peer.read()) if "message" in entry][-1]
            peer.append(self._message(peer, "user", SESSION, parent=last))
        elif then == "override":
            go_on_from(peer.path(), loaded)
            peer.append(self._message(peer, "user", SESSION, parent=leaf))
            self.may_fork = True
            self._act(peer, "sync")
            if pulled in uuids and not fault and not self.may_be_deleted:
                assert len(self.world.forks()) > 1, "a fork was hidden"
        else:
            peer.append(peer.line("last-prompt", leafUuid=leaf))
            self._act(peer, "restore")

    @rule(host=HOSTS)
    def continue_a_sibling(self, host):
        peer = self.peers[host]
        for path in [path for path in peer.transcripts() if path.stem != SESSION][:1]:
            self._say(peer, "user", path.stem)

    @rule(host=HOSTS, cut=st.floats(0.05, 0.95), mode=st.sampled_from(["live", "sync"]))
    def tear_a_line(self, host, cut, mode):
        peer = self.peers[host]
        line = self._message(peer, "assistant", SESSION)
        peer.append(line[: int(len(line) * cut)])
        self._act(peer, mode)
        peer.append(line[int(len(line) * cut) :])

    @rule(host=HOSTS)
    def keep_books(self, host):
        self.peers[host].append(self.peers[host].line("cost-state"))

    @rule(host=HOSTS, logical=st.sampled_from(SIDE_FILES))
    def change_a_side_file(self, host, logical):
        peer = self.peers[host]
        if peer.path().exists():
            with peer.side_file(logical).open(
                "wb" if logical.startswith("tasks") else "ab"
            ) as file:
                file.write(peer.line("side", cwd=str(peer.project)))
            peer.touch(peer.side_file(logical))

    @rule(host=HOSTS, how=st.sampled_from(["compact", "edit", "drop", "truncate", "empty"]))
    def rewrite(self, host, how):
        peer = self.peers[host]
        before = peer.read()
        lines = before.splitlines(keepends=True)
        if not lines:
            return
        kept = {
            "compact": [peer.line("system", subtype="compact_boundary"), *lines[-2:]],
            "edit": [re.sub(rb'"type"', b'"typo"', lines[0], count=1), *lines[1:]],
            "drop": lines[:-1],
            "truncate": lines[: len(lines) // 2],
            "empty": [],
        }[how]
        peer.rewrite(b"".join(kept), in_place=how != "compact")
        self.withdrawn |= set(said(before)) if how != "empty" else set()
        if how == "compact":  # Nothing shows that the file was begun anew since the last flush.
            self.withdrawn |= self.once_held[peer]
        self.may_fork = True

    @rule(
        host=HOSTS,
        how=st.sampled_from(["compact", "edit", "drop"]),
        kind=st.sampled_from(["crash", "fail", "replace"]),
        at=st.integers(1, 16),
    )
    def rewrite_beside_side_files(self, host, how, kind, at):
        peer = self.peers[host]
        self.talk(host, "assistant", "sync")
        self.rewrite(host, how)
        for logical in SIDE_FILES * 2:  # More than a tiny commit holds.
            self.change_a_side_file(host, logical)
        again = (lambda: peer.rewrite(peer.read())) if kind == "replace" else kind
        self._act(peer, "sync", (at, again))
        self._act(peer, "sync")

    @rule(host=HOSTS)
    def move(self, host):
        peer = self.peers[host]
        old, project = peer.path(), peer.project / "wt"
        new = old.parent.with_name(folder_name(str(project))) / old.name
        if old.exists() and not new.parent.exists() and len(peer.project.parts) < 12:
            project.mkdir(parents=True, exist_ok=True)
            new.parent.mkdir()
            old.rename(new)
            with contextlib.suppress(FileNotFoundError):
                old.with_suffix("").rename(new.with_suffix(""))
            peer.project = project
            peer.append(peer.line("relocated", relocatedCwd=str(project)))

    @rule(host=HOSTS)
    def delete_locally(self, host):
        shutil.rmtree(self.peers[host].settings.claude_dir, ignore_errors=True)

    @rule(host=HOSTS)
    def lose_state(self, host):
        self.peers[host].lose_state()

    @rule(host=HOSTS, pick=st.integers(0, 9))
    def clone_state(self, host, pick):
        """Save an image of the machine, or boot from one: two machines with one past."""
        peer = self.peers[host]
        peer.restart()
        image = peer.settings.home.with_suffix(".image")
        if not image.exists():
            shutil.copytree(peer.settings.home, image)
            return
        for part in ["state", ".claude"][: 1 + pick % 2]:
            shutil.rmtree(peer.settings.home / part, ignore_errors=True)
            if (image / part).exists():
                shutil.copytree(image / part, peer.settings.home / part)
        shutil.rmtree(image)

    @rule(host=HOSTS, skew=st.sampled_from([-4e8, -3600.0, 0.0, 86400.0]))
    def skew_a_clock(self, host, skew):
        self.peers[host].skew = skew
        self.world.time += 60

    # What sessync does.

    @rule(host=HOSTS, action=ACTIONS)
    def act(self, host, action):
        self._act(self.peers[host], action)

    @rule(
        host=HOSTS, action=ACTIONS, kind=st.sampled_from(["crash", "fail"]), at=st.integers(1, 24)
    )
    def act_with_a_fault(self, host, action, kind, at):
        self._act(self.peers[host], action, (at, kind))

    @rule(host=HOSTS, action=ACTIONS, other=ACTIONS, at=st.integers(1, 20))
    def race(self, host, action, other, at):
        rival = self.peers[(host + 1) % 3]
        self._act(self.peers[host], action, (at, lambda: self._act(rival, other)))

    @rule(
        host=HOSTS,
        how=st.sampled_from(["delete", "prune"]),
        at=st.integers(1, 20),
        side=st.integers(0, 3),
    )
    def delete_beside_a_writer(self, host, how, at, side):
        peer, author = self.peers[host], self.peers[(host + 1) % 3]

        def write():
            self._say(author, "user")
            self._act(author, "sync")

        if side == 0:
            self._act(peer, how, (at, write))
        elif side == 1:
            self._act(peer, how, (at, "crash"))
        else:
            self._say(author, "user")
            action = "sync" if side == 2 else "compact"
            self._act(author, action, (at, lambda: self._act(peer, how)))

    def _hang_a_line(self, peer, parent):
        """Append bookkeeping that is part of the CLI's chain, and return its uuid."""
        name = f"system-{next(self.world.numbers)}"
        peer.append(peer.line("system", uuid=name, parentUuid=parent))
        return name

    def _message(self, peer, role, session, parent=None):
        self.may_fork |= self.last_said not in (None, *peer.said(session))
        self.last_said = str(next(self.world.numbers))
        parent = parent or resumed_from(peer.read(session))
        return peer.message(role, self.last_said, session, parent)

    def _say(self, peer, role, session=SESSION):
        if peer.read(session)[-1:] not in (b"", b"\n"):  # The CLI ends a torn line on resuming.
            peer.append(b"\n", session)
        peer.append(self._message(peer, role, session), session)

    def _act(self, peer, action, fault=None, meanwhile=None):
        before = self._local_lines(peer)
        deletions = self.may_be_deleted, self._deletions()
        try:
            trouble = self.world.fault(*fault) if fault else meanwhile
            done = None
            with trouble or contextlib.nullcontext():
                done = getattr(self, f"_{action}")(peer)
        except Crash:
            peer.restart()
        except (StoreUnavailableError, NoSuchSessionError):
            pass
        except SessionLiveError:
            raise AssertionError("nothing was running") from None
        else:
            if done and deletions == (self.may_be_deleted, self._deletions()):
                self.acknowledged += [files for _, files in done]
                for state, files in done:
                    self._require_a_true_restore(state, files)
        self.once_held[peer] |= set(peer.said())
        if gone := before - self._local_lines(peer):
            kept = {n for data in self._stored_files() for n in numbers(data)}
            assert gone <= kept or self.may_be_deleted, "a local line was lost"

    def _live(self, peer):
        peer.sync(Mode.LIVE)

    def _sync(self, peer):
        """Returns each session's state and files, which the flush has said are stored."""
        host, done = peer.host, []
        sessions = sorted(host.claude.sessions())
        # A host with nothing new doesn't ask the store, and so can't know of a deletion.
        mode = Mode.VERIFY if self.may_be_deleted else Mode.FINAL
        flush(host, lambda: as_pending(host, sessions), mode=mode).raise_failure("sent")
        for state in filter(None, map(host.db.get, sessions)):
            files = host.claude.files(state.local)
            if files and not state.stored.deleted:
                done.append(
                    (state, {p: host.claude.path(state.local, p).read_bytes() for p in files})
                )
        return done

    def _follow(self, peer):
        if self.followers.get(peer, (None,))[0] is not peer.host:
            self.followers[peer] = peer.host, Follower(peer.host)
        self.world.time += 20
        try:
            self.followers[peer][1].poll()
        finally:
            for state in peer.host.db.named(SESSION):
                if state.local == peer.local() and state.origin.cwd:
                    peer.project = Path(state.origin.cwd)

    def _restore(self, peer):
        result = peer.restore()
        peer.project = type(peer.project)(result.cwd or peer.project)

    def _catch_up(self, peer):
        news = look_for_news(peer.host, peer.local())
        if news and news.is_behind:
            # The hook falls back to a warning, also if the session has entered a missing folder.
            with contextlib.suppress(SessionLiveError, NoPlaceError):
                catch_up(peer.host, news, self.window)

    def _compact(self, peer):
        compact.compact(peer.host)[1].raise_failure("compacted")

    def _delete(self, peer):
        try:
            self.may_be_deleted = self.may_fork = True
            delete.delete(peer.host, find(peer.host, SESSION))
        finally:
            self.acknowledged = []

    def _prune(self, peer):
        """Everything so far is old enough. Whatever a racing writer adds is not."""
        self.may_be_deleted = self.may_fork = True
        self.acknowledged = []
        since = self.world.time + max(other.skew for other in self.peers) + 0.5
        self.world.time += 5e8
        cards = delete.inactive(peer.host, since)
        delete.prune(peer.host, cards, since)[1].raise_failure("deleted")

    def _deletions(self):
        return {name for name in self.world.backend.objects if "-deleted-" in name}

    def _local_lines(self, peer):
        files = peer.settings.claude_dir.rglob("*")
        real = [path for path in files if path.is_file() and ".tmp." not in path.name]
        return {number for path in real for number in numbers(path.read_bytes())}

    def _stored_files(self):
        return [data for version in self._versions() for data in version.values()]

    def _versions(self):
        """What `restore --at` gives for each tip, and for each commit that a rewrite follows."""
        with self.world.fault(0, "fail"):
            objects = self.world.objects()
            tree = load_tree(objects)
            tree.require_sound(objects)
            nodes = tree.nodes.values()
            cut = {
                n.header.parent
                for n in nodes
                if any(r.keep is not None or r.remove for r in n.header.records)
            }
            ends = cut | (tree.nodes.keys() - {node.header.parent for node in nodes})
            return [read_version(objects, branch_at(tree.nodes, n)) for n in nodes if n.id in ends]

    # What must hold.

    def _require_a_true_restore(self, state, files):
        """A fresh host that restores the version of a flush gets the flushed files."""
        if state.stored.ends_mid_commit:  # The copy is older than the version that holds it.
            return
        with self.world.fault(0, "fail"), self.fresh_host() as fresh:
            restored = fresh.restore(at=state.tip, cwd=str(fresh.project))
            assert whole_lines(fresh.read(restored.id)) == whole_lines(files[TRANSCRIPT]), "untrue"
            tree = load_tree(objects := self.world.objects())
            version = read_version(objects, branch_at(tree.nodes, tree.nodes[state.tip]))
            for logical in (path for path in files if not state.files[path].source):
                assert whole_lines(version[logical]) == whole_lines(files[logical]), logical

    @contextlib.contextmanager
    def fresh_host(self):
        peer = Peer(self.world, "fresh", "src/app")
        try:
            yield peer
        finally:
            peer.restart()
            shutil.rmtree(peer.settings.home)

    @invariant()
    def every_acknowledged_file_can_be_had_back(self):
        if not self.world or not self.acknowledged:
            return
        versions = self._versions()
        for logical, data in {item for files in self.acknowledged for item in files.items()}:
            wanted = numbers(data)
            stored = (numbers(version.get(logical, b"")) for version in versions)
            assert any(lines[: len(wanted)] == wanted for lines in stored), f"{logical} is lost"

    @invariant()
    def every_acknowledged_message_is_on_a_branch_that_restores(self):
        if self.world and self.acknowledged:
            wanted = {text for files in self.acknowledged for text in said(files[TRANSCRIPT])}
            assert wanted - self.withdrawn <= {text for fork in self.world.forks() for text in fork}

    def check_that_hosts_agree_once_quiet(self):
        for action in ("sync", "restore", "restore"):
            for peer in self.peers:
                self._act(peer, action)
        self.every_acknowledged_file_can_be_had_back()
        self.every_acknowledged_message_is_on_a_branch_that_restores()
        forks, objects = self.world.forks(), self.world.objects()
        commits = load_tree(objects).nodes
        for peer in self.peers if forks and not self.may_be_deleted else ():
            assert not [fault for fault in check(peer.host).damage if "has written" in fault]
        assert len(forks) == 1 or self.may_fork, "a false fork"
        for peer in self.peers if forks else ():
            held = sorted(said(path.read_bytes()) for path in peer.transcripts())
            assert held == forks or (self.may_be_deleted and all(f in held for f in forks))
            cwds = {entry.get("cwd", "") for entry in entries(peer.read())} - {""}
            assert all(cwd.startswith(f"{peer.settings.home}/") for cwd in cwds)
            peer.lose_state()
            self._act(peer, "sync")
        # What a prune left standing is in a closed epoch, and is uploaded into the next once.
        is_closed = any(not objects.listing.is_open(node.lineage) for node in commits.values())
        assert is_closed or load_tree(self.world.objects()).nodes == commits, "an echo"

    def teardown(self):
        try:
            if self.world and sys.exc_info()[0] is None:
                self.check_that_hosts_agree_once_quiet()
        finally:
            self.patch.undo()
            if self.world:
                self.world.close()
            shutil.rmtree(self.root)
