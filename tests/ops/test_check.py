"""Damage is named, never hidden, and is repaired by a host that still has the session."""

import re

import pytest

from sessync.errors import DamagedError
from sessync.ops.check import check
from sessync.ops.compact import compact
from sessync.sync.find import Query, list_sessions
from tests.support.world import SESSION


def remove(objects, name):
    del objects[name]


def flip(objects, name):
    data = bytearray(objects[name])
    data[len(data) // 2] ^= 1
    objects[name] = bytes(data)


def cut(objects, name):
    objects[name] = objects[name][:-9]


@pytest.fixture
def writer(world):
    a = world.host("a")
    for text in ("one", "two", "three"):
        a.ask(text)
        a.sync()
    a.restart()
    return a


@pytest.mark.parametrize("harm", [remove, flip, cut])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("keeps_state", [True, False])
def test_damage_is_named_then_repaired(world, writer, harm, position, keeps_state):
    harm(world.backend.objects, world.segments()[position])
    b = world.host("b")

    with pytest.raises(DamagedError, match=SESSION) as raised:
        b.restore()
    assert b.transcripts() == []
    if position:
        version = b.restore(at=re.search(r"--at (\w+)", str(raised.value))[1])
        assert b.said(version.id) == ["one", "two"][:position]
    assert SESSION in check(world.host("c").host, repair=True).damage[0]

    if not keeps_state:
        writer.lose_state()
    assert check(writer.host, repair=True).damage == []
    d = world.host("d")
    assert check(d.host).damage == []
    assert d.restore().siblings == ()
    assert d.said() == ["one", "two", "three"]


def test_losing_a_commit_of_bookkeeping_is_damage_too(world, writer):
    for _ in range(2):
        writer.append(writer.line("cost-state"))
        writer.sync()
    remove(world.backend.objects, world.segments()[-2])
    with pytest.raises(DamagedError):
        world.host("b").restore()


def test_a_session_with_only_its_card_left_is_damaged_not_unknown(world, writer):
    for name in [name for name in world.backend.objects if name.startswith("sessions/")]:
        remove(world.backend.objects, name)
    b = world.host("b")
    with pytest.raises(DamagedError, match=SESSION):
        b.restore()
    assert check(b.host).damage

    assert check(writer.host, repair=True).damage == []
    b.restore()
    assert b.said() == writer.said()


@pytest.mark.parametrize("harm", [remove, cut])
@pytest.mark.parametrize("area", ["catalog/", "catalog/feed", "catalog/projects"])
def test_any_host_rebuilds_cards(world, writer, harm, area):
    for name in [name for name in world.backend.objects if name.startswith(area)]:
        harm(world.backend.objects, name)
    b = world.host("b")
    assert check(b.host).damage

    assert check(b.host, repair=True).damage == []
    for query in (Query(), Query(str(b.project))):
        assert [card.summary.messages for card in list_sessions(b.host, query)] == [3]


def test_a_damaged_pack_is_passed_over_while_its_commits_are_still_there(world, writer):
    loose = dict(world.backend.objects)
    compact(writer.host)
    (pack,) = world.segments()
    world.backend.objects.update(loose)
    flip(world.backend.objects, pack)

    b = world.host("b")
    b.restore()
    assert b.said() == writer.said()
    assert pack in check(b.host).damage[0]
    assert check(b.host, repair=True).damage == []


def test_a_bad_line_is_named_but_is_no_damage(world, writer):
    writer.append(b"\0\0\0\n")
    writer.sync()
    report = check(writer.host)
    assert report.damage == []
    assert "line 4" in report.notes[0]
