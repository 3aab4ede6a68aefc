"""A copy holds all that its source does, however often it is stopped and run again."""

import itertools

import msgspec
import pytest

from sessync.backends.keys import Key
from sessync.errors import DamagedError, NewerDataError, StoreUnavailableError
from sessync.ops import label
from sessync.ops.check import check
from sessync.ops.compact import compact
from sessync.ops.delete import delete
from sessync.store import commit as codec
from sessync.store.names import Segment, parse_name
from sessync.store.objects import SessionObjects, all_objects
from sessync.sync.find import Query, list_sessions, resolve
from sessync.sync.memory.tree import settled_memory
from sessync.sync.pull.follow import Follower
from tests.support.browsing import data_of, forked, sessync
from tests.support.copies import GONE, JOB, OTHER, Copy, run_job, turns
from tests.support.world import SESSION, Crash, find
from tests.sync.memory.test_folder import NOTES, read, settle, write


@pytest.fixture
def hosts(world, rotated):
    """A fork from inside a pack, a rewrite, a title, a deletion, a ref, and merged memory."""
    a, b, runner = world.host("a"), world.host("b", "work/b"), world.host("runner", "build")
    write(a, NOTES)
    turns(a, 2)
    b.restore()
    write(a, {"MEMORY.md": "ONE\ntwo\nthree\n"})
    write(b, {"MEMORY.md": "one\ntwo\nTHREE\n"})
    turns(a, 2)
    compact(a.host, find(a.host, SESSION))
    turns(b, 1)
    settle(a, b)
    write(a, {"later.md": "merged\n"})
    turns(a, 2, OTHER)
    a.rewrite(a.read(OTHER).replace(b'"content":"turn', b'"content":"edit', 1), OTHER)
    turns(a, 1, GONE)
    world.time += 1
    label.rename(a.host, resolve(a.host, OTHER), "A title")
    delete(a.host, find(a.host, GONE))
    run_job(runner, "pr-1", JOB, {"pr.md": "of the ref\n"})
    settle(a, b)
    return a, b, runner


def test_a_copy_is_the_same_and_a_second_run_reads_and_writes_nothing(world, hosts, copy):
    report = copy.run()
    assert (report.sessions, report.notes) == (3, [])
    copy.assert_same()

    before, real, gets = dict(copy.backend.objects), world.backend.get, []
    world.backend.get = lambda name: gets.append(name) or real(name)
    assert copy.run().objects == 0
    assert gets == []
    assert copy.run(forgetful=True).objects == 0
    assert copy.backend.objects == before


@pytest.mark.parametrize("forgetful", [False, True])
def test_of_a_new_pack_only_the_new_commits_are_written(world, hosts, copy, forgetful):
    copy.run()
    before = dict(copy.backend.objects)
    turns(hosts[0], 3, OTHER)
    compact(hosts[0].host, find(hosts[0].host, OTHER))

    copy.run(forgetful=forgetful)

    copy.assert_same()
    assert before.items() <= copy.backend.objects.items()
    new = (parse_name(name.split("/")[-1]) for name in copy.backend.objects.keys() - before.keys())
    assert [item.count for item in new if isinstance(item, Segment)] == [3]
    with copy.reader() as host:
        compact(host, None)
    packed = set(copy.backend.objects)
    copy.run(forgetful=forgetful)
    assert all("-tip-" in n or n.startswith("catalog/") for n in set(copy.backend.objects) - packed)


def test_it_can_be_killed_at_any_request(world, hosts, rotated):
    for steps in itertools.count(1, 7):
        try:
            with world.fault(steps, "crash"):
                rotated.run(forgetful=steps % 3 == 0)
            break
        except Crash:
            with rotated.reader() as host:
                assert all("missing from the catalog" in line for line in check(host).damage)
    assert steps > 30
    rotated.assert_same()
    whole = Copy(world, rotated.key)
    whole.run()
    assert len(whole.backend.objects) == len(rotated.backend.objects)


@pytest.mark.parametrize("steps", range(15, 110, 19))
def test_a_writer_may_pack_and_replace_cards_meanwhile(world, hosts, rotated, steps):
    def work():
        for session in (SESSION, OTHER):
            turns(hosts[0], 1, session)
        compact(hosts[0].host, None)

    with world.fault(steps, work):
        rotated.run()
    with rotated.reader() as host:
        assert check(host).damage == []
    rotated.run()
    rotated.assert_same()


def test_hosts_that_switch_carry_on_with_no_fork_and_no_duplicate(world, hosts, copy):
    a, b, runner = hosts
    copy.run()
    turns(a, 1, OTHER)  # The copy never gets this from the old store.
    commits, files = len(world.commits()), [peer.transcripts() for peer in hosts]
    notes = [read(peer) for peer in hosts]
    copy.switch(*hosts)
    memories = {objects.id for objects in all_objects(a.host.store, "memory")}

    run_job(runner, "pr-1", JOB, {})
    settle(a, b)
    settle(a, b)
    a.restore()
    b.restore()

    assert len(world.commits()) == commits
    assert [len(world.forks(session)) for session in (SESSION, OTHER, JOB)] == [2, 1, 1]
    assert world.forks(OTHER) == [a.said(OTHER)]
    assert [peer.transcripts() for peer in (a, b)] == files[:2]
    assert [read(peer) for peer in hosts] == notes
    assert {objects.id for objects in all_objects(a.host.store, "memory")} == memories
    assert world.segments(GONE) == []
    assert check(a.host).damage == []

    fresh = world.host("fresh")
    turns(fresh, 1, "5e551011-0000-4000-8000-000000000009")
    settle(fresh)
    assert read(fresh) == notes[0]
    assert {card.id for card in list_sessions(fresh.host, Query(str(fresh.project)))} >= {OTHER}


def test_a_follower_on_the_copy_hears_of_what_is_copied_late(world, pair):
    a, b = pair
    copy, old = Copy(world, Key.generate().text), world.backend
    copy.run()
    turns(a, 1)
    world.time += 3600
    copy.switch(b)
    turns(b, 1, OTHER)
    for _ in range(2):
        Follower(b.host).poll()
    assert b.said() != a.said()

    world.backend, world.key = old, None
    copy.run()
    Follower(b.host).poll()
    assert b.said() == a.said()
    assert copy.run().objects == 0


def test_a_settled_fork_stays_settled(world, copy):
    laptop, desktop = forked(world)
    sessync(laptop, "settle", SESSION, "laptop")
    copy.run()
    assert copy.run().objects == 0
    copy.switch(desktop)

    for peer in (desktop, world.host("third")):
        peer.restore()
        assert (peer.said(), len(peer.transcripts())) == (["start", "on-laptop"], 2)
        assert [row["sides"] for row in data_of(peer, "list")] == [[]]


def test_memories_that_were_joined_stay_joined(world, rotated):
    a, b = world.host("a"), world.host("b", "work/b")
    write(a, NOTES)
    write(b, {"own.md": "of b\n"})
    turns(a, 1)
    turns(b, 1, OTHER)
    b.restore()
    rotated.run()

    rotated.assert_same()
    with rotated.reader() as host:
        trees = {o.id: settled_memory(o) for o in all_objects(host.store, "memory")}
    headers = (commit.header for tree in trees.values() for commit in tree.commits.values())
    (join,) = (header for header in headers if header.memory)
    assert join.replaces == trees[join.memory].tips


def test_memory_that_nothing_names_is_copied_and_reported(world, rotated):
    a = world.host("a")
    write(a, NOTES)
    turns(a, 1)
    delete(a.host, find(a.host, SESSION))
    (old,) = (objects.id for objects in all_objects(a.host.store, "memory"))

    (note,) = rotated.run().notes
    assert f"memory/{old}" in note
    rotated.assert_same()

    assert rotated.run(by=a).notes == []
    rotated.switch()
    fresh = world.host("fresh")
    turns(fresh, 1, OTHER)
    settle(fresh)
    assert read(fresh) == NOTES


def test_a_run_that_knows_more_names_makes_no_second_history(world, rotated):
    a, b = world.host("a"), world.host("b", "work/b")
    write(a, NOTES)
    turns(a, 1, GONE)
    b.restore(GONE)  # So b's sessions name the memory of a's path.
    turns(b, 2)
    delete(a.host, find(a.host, GONE))
    rotated.run()
    turns(b, 1)

    rotated.run(by=a)

    commits = len(world.commits())
    rotated.switch()
    assert len(world.commits()) == commits


def test_what_is_unknown_is_copied_under_the_new_key_and_reported(world, rotated):
    a = world.host("a")
    turns(a, 1)
    store, objects = a.host.store, find(a.host, SESSION)
    (root,) = objects.listing.segments
    (old,) = objects.read(root)
    head = msgspec.msgpack.decode(msgspec.msgpack.encode(old.header))
    head |= {"parent": old.id, "depth": 2, "records": [], "marks": b"", "novel": [1, b"x"]}
    packed = msgspec.msgpack.encode(head)
    encoded = len(packed).to_bytes(4) + packed
    child = codec.Commit(
        objects.hasher(root.lineage)(encoded), msgspec.convert(head, codec.Header), encoded
    )
    objects.write_segment(root.lineage, [child], 0)
    for name in ("future/thing", f"sessions/{SESSION}/novel"):
        store.put(name, b"sealed")
    world.backend.objects |= {"README": b"bare", "future/thing (1)": b"a syncer's copy"}

    unknown, stray = rotated.run().notes

    assert unknown.endswith(f": README, future/thing, sessions/{SESSION}/novel.")
    assert "thing (1)" in stray
    assert rotated.backend.objects["README"] == b"bare"
    with rotated.reader() as host:
        assert host.store.backend.get("future/thing") == b"sealed"
        copied = SessionObjects(host.store, SESSION)
        (last,) = copied.read(max(copied.listing.segments))
    assert msgspec.msgpack.decode(last.encoded[4:])["novel"] == [1, b"x"]


def test_a_newer_commit_is_copied_as_it_is_or_asks_for_an_upgrade(world, copy):
    a = world.host("a")
    turns(a, 1)
    objects = find(a.host, SESSION)
    (root,) = objects.listing.segments
    header = objects.nodes(root)[0].header
    newer = msgspec.structs.replace(header, version=2, parent=root.tip, depth=2, records=())
    node = objects.write(root.lineage, newer, [])

    if copy.key == world.key:
        copy.run()
        assert any(name.endswith(node.id) for name in copy.backend.objects)
    else:
        assert "Upgrade sessync" in copy.run(fails=NewerDataError).damage[0]


@pytest.mark.parametrize("place", [1, 2], ids=["in the middle", "the newest"])
@pytest.mark.parametrize("is_lost", [False, True], ids=["altered", "lost"])
def test_damage_is_reported_and_never_looks_like_a_shorter_session(world, copy, place, is_lost):
    a = world.host("a")
    turns(a, 3)
    turns(a, 1, OTHER)
    name = world.segments()[place]
    world.backend.objects[name] = world.backend.objects[name][:-1]
    if is_lost:
        del world.backend.objects[name]

    for _ in range(2):
        (damage,) = copy.run(fails=DamagedError).damage
        assert SESSION in damage
    with copy.reader() as host:
        assert all(SESSION in line for line in check(host).damage or [""])
        assert check(host, SessionObjects(host.store, OTHER)).damage == []

    assert check(a.host, repair=True).damage == []
    copy.run()
    with copy.reader() as host:
        assert check(host, repair=True).damage == []
    copy.switch()
    assert world.forks() == [a.said()]


def test_a_destination_that_garbles_an_object_is_caught(world, pair):
    copy = Copy(world, None)
    real = copy.backend.put
    copy.backend.put = lambda name, data: real(name, data[:-1] if SESSION in name else data)
    with pytest.raises(StoreUnavailableError, match="other bytes"):
        copy.run()
    copy.backend.put = real
    copy.run()
    copy.assert_same()


def test_a_dry_run_counts_and_writes_nothing(world, hosts, copy):
    planned = copy.run(dry_run=True)
    assert copy.backend.objects == {}
    assert planned == copy.run()


@pytest.mark.parametrize("is_cut", [True, False])
def test_what_is_damaged_in_the_copy_is_written_again(world, hosts, copy, is_cut):
    copy.run()
    objects = copy.backend.objects
    name = next(name for name in objects if SESSION in name and "-root-" in name)
    objects[name] = objects[name][:20] + (b"" if is_cut else b"?" * len(objects[name][20:]))

    report = copy.run(verifies=not is_cut or copy.key != world.key)

    assert [name in note for note in report.notes] == [True]
    copy.assert_same()
    assert copy.run(verifies=True).objects == 0
