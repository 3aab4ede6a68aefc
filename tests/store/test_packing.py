import contextlib
import itertools

import pytest

from sessync.claude.files import LocalSession
from sessync.errors import AccessDeniedError, StoreUnavailableError
from sessync.ops.compact import compact
from sessync.store.cards import CardState
from sessync.store.packing import LOOSE_COMMITS, PATIENCE_COMMITS
from sessync.store.tree import load_tree
from sessync.sync.push.plan import Mode
from tests.support.world import Crash, World


def write(peer, count, mode=Mode.LIVE):
    for _ in range(count):
        peer.ask(f"m{next(peer.world.numbers)}")
        peer.sync(mode)


def test_a_growing_session_stays_in_few_objects_and_keeps_every_commit(world):
    a = world.host("a")
    write(a, 150)
    assert len(world.segments()) <= 36
    a.sync()
    assert len(world.segments()) <= 12
    assert len(load_tree(world.objects()).nodes) == 150
    assert world.forks() == [a.said()]


@pytest.mark.parametrize("others", [0, 1, 3])
def test_a_growing_session_packs_later_for_each_other_that_is_packing(world, others):
    a = world.host("a")
    a.host.packing.update(LocalSession("other", str(n)) for n in range(others))
    due = LOOSE_COMMITS + others * PATIENCE_COMMITS
    write(a, due - 1)
    assert len(world.segments()) == due - 1
    write(a, 1)
    assert len(world.segments()) == 1
    assert world.forks() == [a.said()]


def test_a_pack_counts_as_under_way_until_it_ends_or_fails(world, monkeypatch):
    def fail(_names):
        assert a.host.packing == {a.local()}
        raise StoreUnavailableError("down")

    a = world.host("a")
    write(a, LOOSE_COMMITS - 1)
    monkeypatch.setattr(world.backend, "delete", fail)
    monkeypatch.setattr(CardState, "is_due", lambda *_, **__: False)
    with pytest.raises(StoreUnavailableError):
        write(a, 1)
    assert not a.host.packing


def test_a_late_branch_hangs_from_inside_a_pack(world, pair):
    a, b = pair
    write(a, 5)
    compact(a.host)
    assert len(world.segments()) == 1
    b.ask("late")
    b.sync()
    write(b, 3)
    compact(a.host)

    assert len(world.segments()) == 2
    assert world.forks() == sorted([a.said(), b.said()])


def test_a_host_that_may_not_delete_still_mirrors_and_packs(world, monkeypatch):
    def refuse(_names):
        raise AccessDeniedError("no")

    monkeypatch.setattr(world.backend, "delete", refuse)
    a, b = world.host("a"), world.host("b")
    write(a, 70)
    a.sync()
    b.restore()
    assert b.said() == a.said()
    assert b.host.backend.requests["get"] <= 8

    monkeypatch.undo()
    compact(b.host)
    assert len(world.segments()) == 1
    assert sum(name.startswith("catalog/feed/") for name in world.backend.objects) == 1


@pytest.mark.parametrize("rival", ["crash", "packer", "reader under a packer"])
def test_packing_is_safe_at_every_step(tmp_path, rival):
    for step in itertools.count(1):
        with contextlib.closing(World(tmp_path / str(step))) as world:
            world.backend.page_size = 3
            a, b = world.host("a"), world.host("b")
            write(a, 5)
            fired = []

            def pack(peer=a, fired=fired):
                fired.append(compact(peer.host)[1].raise_failure("compacted"))

            try:
                with world.fault(step, "crash" if rival == "crash" else pack):
                    b.restore() if rival.startswith("reader") else pack(b, [])
            except Crash:
                fired.append(b.restart())
            b.restore()
            assert b.said() == a.said()
            if not fired:
                break
    assert step > 8


def test_a_branch_from_inside_two_packs_goes_round_the_damaged_one(world):
    a, b = world.host("a"), world.host("b", "work/b")
    a.ask("first")
    a.sync()
    b.restore()
    for text in ("second", "third"):
        a.ask(text)
        a.sync()
    objects = world.objects()
    loose = sorted(objects.listing.segments)
    commits = [commit for segment in loose for commit in objects.read(segment)]
    short, _ = (objects.write_segment(loose[0].lineage, commits[:count], 1) for count in (2, 3))
    world.backend.delete([objects.prefix + segment.name for segment in loose])
    world.backend.objects[objects.prefix + short.name] = b"noise"

    b.ask("a fork")
    b.restart()
    b.sync()
    assert ["first", "a fork"] in world.forks()
