"""Deleting and pruning, beside hosts that still hold a copy."""

import contextlib
import functools
import itertools

import pytest

from sessync.errors import AccessDeniedError, NoSuchSessionError
from sessync.ops.check import check
from sessync.ops.compact import compact
from sessync.ops.delete import delete, inactive, prune
from sessync.store import deletion
from sessync.store.deletion import remove_closed
from sessync.store.names import Marker
from sessync.store.objects import SessionObjects
from sessync.store.refs import move_ref, read_ref
from sessync.sync.find import Query, list_sessions
from sessync.sync.push.plan import Mode
from tests.support.world import SESSION, Crash, World, find, said

OTHER = "5e551011-0000-4000-8000-000000000002"


def remove(peer):
    delete(peer.host, find(peer.host, SESSION))


def test_only_small_markers_are_left_and_local_files_stay(world, pair):
    a, b = pair
    a.ask("other", session=OTHER)
    a.sync()
    store, scope = a.host.store, a.host.db.get(a.local()).lineage.scope
    move_ref(store, "job", OTHER, scope, [])
    move_ref(store, "job", SESSION, scope, read_ref(store, "job"))
    before = b.read()

    remove(b)

    left = [len(data) for name, data in world.backend.objects.items() if SESSION in name]
    assert sorted(left) == [0, 16]
    assert read_ref(store, "job") == []
    assert [card.id for card in list_sessions(b.host, Query())] == [OTHER]
    assert b.read() == before
    assert check(b.host).damage == []
    with pytest.raises(NoSuchSessionError, match="deleted"):
        world.host("c").restore()


@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_copy_is_uploaded_again_only_once_it_goes_on(world, pair, keeps_state):
    a, b = pair
    a.ask("b never saw this")
    a.sync()
    remove(a)
    for host in pair:
        if not keeps_state:
            host.lose_state()
        host.append(host.line("cost-state"))
        host.sync()
    assert world.segments() == []
    assert list_sessions(a.host, Query()) == []

    b.side_file("session/tool-results/r.txt").write_text("kept")
    b.sync()
    b.ask("goes on")
    b.sync()
    c = world.host("c")
    c.restore()
    assert c.said() == ["start", "started", "goes on"]
    assert c.side_file("session/tool-results/r.txt").read_text() == "kept"


def test_prune_goes_by_last_activity_and_project(world, pair):
    a, b = pair
    world.time += 1000
    cutoff = world.time
    a.ask("recent", session=OTHER)
    a.append(a.line("cost-state"))
    a.sync()

    assert inactive(b.host, cutoff, str(b.settings.home / "elsewhere")) == []
    assert prune(b.host, inactive(a.host, cutoff, str(a.project)), cutoff)[0] == [SESSION]
    assert [card.id for card in list_sessions(b.host, Query())] == [OTHER]


@pytest.mark.parametrize("packs", [False, True])
def test_a_turn_that_races_with_prune_survives(tmp_path, packs):
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a, b = world.host("a"), world.host("b")
            a.ask("old")
            a.sync()
            world.time += 10
            cutoff, cards = world.time, inactive(b.host, world.time)

            def write(a=a):
                a.ask("new")
                a.sync()
                if packs:
                    compact(a.host)

            with world.fault(step, write):
                prune(b.host, cards, cutoff)
            if a.said() == ["old"]:
                break
            assert world.forks() == [["old", "new"]]
    assert step > 8


@pytest.mark.parametrize("is_forked", [False, True])
@pytest.mark.parametrize("hides", [False, True])
def test_a_packer_never_brings_a_deleted_session_back(tmp_path, monkeypatch, is_forked, hides):
    if not hides:  # Version 0.1 writes no second marker for a single root.
        monkeypatch.setattr(deletion, "_hide", lambda *_: None)
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a, b = world.host("a"), world.host("b")
            for text in "xy":
                a.ask(text)
                a.sync()
            b.restore()
            for peer in (a, b)[: 1 + is_forked]:
                peer.ask(f"on {peer.settings.host}")
                peer.sync(Mode.LIVE)
            with world.fault(step, lambda b=b: remove(b)):
                compact(a.host)[1].raise_failure("compacted")
            if not any("-deleted-" in name for name in world.backend.objects):
                break
            assert world.segments() == []
    assert step > 8


def test_a_late_pack_whose_packer_died_leaves_the_session_deleted(world, pair):
    a, b = pair
    a.ask("more")
    a.sync()
    compact(a.host)
    pack = {name: data for name, data in world.backend.objects.items() if "-root-" in name}
    remove(b)

    world.backend.objects.update(pack)

    with pytest.raises(NoSuchSessionError, match="deleted"):
        world.host("c").restore()
    compact(b.host)
    assert world.segments() == []


def test_a_key_that_may_not_delete_leaves_the_session_readable(world, pair, monkeypatch):
    def refuse(_names):
        raise AccessDeniedError("This key may not delete.")

    monkeypatch.setattr(world.backend, "delete", refuse)
    with pytest.raises(AccessDeniedError):
        remove(pair[1])

    assert world.forks() == [["start", "started"]]


@pytest.mark.parametrize("interrupted", ["prune", "writer"])
@pytest.mark.parametrize("same_folder", [False, True])
def test_a_new_conversation_under_the_id_survives_prune(tmp_path, interrupted, same_folder):
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a, b, done = world.host("a"), world.host("b"), []
            for text in ("old", "older"):
                a.ask(text)
                a.sync()
            world.time += 10
            cutoff, cards = world.time, inactive(a.host, world.time)
            b.project = a.project if same_folder else b.project
            b.ask("new")
            jobs = [functools.partial(prune, a.host, cards, cutoff), b.sync]
            outer, inner = jobs if interrupted == "prune" else reversed(jobs)

            with world.fault(step, lambda inner=inner, done=done: done.append(inner())):
                outer()
            if not done:
                break
            compact(a.host)[1].raise_failure("compacted")
            assert ["new"] in world.forks()
    assert step > 8


def test_a_copy_goes_up_whole_if_the_deletion_ends_while_it_is_compared(tmp_path):
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a, b, done = world.host("a"), world.host("b"), []
            a.ask("old")
            (tracked,) = a.sync()
            marker = Marker("deleted", tracked.lineage, tracked.depth, tracked.tip)
            a.host.store.put(f"sessions/{SESSION}/{marker.name}", tracked.summary.mark)
            a.restart()
            a.ask("new")

            def finish(b=b, done=done):
                done.append(remove_closed(SessionObjects(b.host.store, SESSION)))

            with world.fault(step, finish):
                a.sync()
            assert world.forks() == [["old", "new"]]
            if not done:
                break
    assert step > 8


def test_a_cut_deletion_of_several_roots_is_never_damage(tmp_path):
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            a = world.host("a")
            for texts in ("ab", "cde", "fg"):
                a.path().unlink(missing_ok=True)
                a.lose_state()
                for text in texts:
                    a.ask(text)
                    a.sync()
            with contextlib.suppress(Crash), world.fault(step, "crash"):
                remove(a)
                break
            assert world.forks() in ([], [list("ab"), list("cde"), list("fg")])
    assert step > 8


def test_a_copy_that_never_heard_of_the_deletion_is_not_taken_for_stored(world, pair):
    a, b = pair
    a.side_file("session/tool-results/r.txt").write_text("only on a")
    a.ask("only on a")
    a.sync()
    remove(b)
    b.ask("goes on")
    b.sync()

    a.restore()
    a.sync()

    kept = (a.settings.claude_dir / "sessync-displaced").rglob("*.jsonl")
    assert ["start", "started", "only on a"] in [said(path.read_bytes()) for path in kept]
    c = world.host("c")
    c.restore()
    assert c.said() == ["start", "started", "goes on"]
    assert c.side_file("session/tool-results/r.txt").read_text() == "only on a"
