"""Forks can be seen, and one side can be given the id."""

from unittest import mock

import pytest

from sessync.ops.check import check
from sessync.ops.compact import compact
from sessync.ops.delete import delete
from sessync.ops.status import read_status
from sessync.sync.find import Query, list_sessions
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.pull.follow import Follower
from tests.support.browsing import data_of, forked, sessync
from tests.support.desk import claim
from tests.support.world import SESSION, find, said

LAPTOPS, DESKTOPS = ["start", "on-laptop"], ["start", "on-desktop"]


@pytest.fixture
def hosts(world):
    """Each has its own side under the id, and the other's beside it."""
    laptop, desktop = forked(world)
    for peer in (laptop, desktop):
        peer.poll = Follower(peer.host).poll
        peer.poll()
    world.time += 100
    for peer in (laptop, desktop):
        peer.poll()
    return laptop, desktop


def held(peer):
    """What is said under the id, and then in each sibling."""
    others = [said(path.read_bytes()) for path in peer.transcripts() if path.stem != SESSION]
    return [peer.said(), *sorted(others)]


def sibling(peer):
    (name,) = (path.stem for path in peer.transcripts() if path.stem != SESSION)
    return name


def listed_sides(peer, *args):
    (row,) = (row for row in data_of(peer, "list", *args) if row["id"] == SESSION)
    return {side["host"]: side["last_prompt"] for side in row["sides"]}


def settlements(world):
    return sorted(name for name in world.backend.objects if "-settled-" in name)


def test_list_shows_each_sides_host_and_last_prompt(world, hosts):
    laptop, desktop = hosts
    laptop.answer("a reply")
    laptop.sync()
    desktop.poll()
    # Opening the other side to look at it doesn't make it this host's.
    desktop.append(desktop.line("cost-state"), sibling(desktop))
    desktop.sync()
    third = world.host("third")
    both = {"laptop": "on-laptop", "desktop": "on-desktop"}
    assert listed_sides(third) == listed_sides(third, "--cwd", third.project) == both
    shown = sessync(third, "list")
    assert "2 sides" in shown.stdout
    assert f"sessync settle {SESSION[:8]} HOST" in shown.stderr
    assert '"on-laptop"' in shown.stderr


def test_a_side_whose_card_is_far_back_in_the_feed_is_found(world, hosts):
    laptop, _ = hosts
    for number in range(8):
        laptop.ask(f"other {number}", session=f"other-{number}")
    laptop.sync()
    laptop.ask("again")
    laptop.sync()
    third, world.backend.page_size = world.host("third"), 4
    assert listed_sides(third, "--limit", 1) == {"laptop": "again", "desktop": "on-desktop"}
    (card,) = list_sessions(third.host, Query(limit=1))
    before = third.host.backend.requests.total()
    assert len(CatalogCache(third.host).forks_of([card])[0]) == 2
    assert third.host.backend.requests.total() - before == 1

    for number in range(8):
        laptop.ask(f"later {number}", session=f"other-{number}")
    laptop.sync()
    assert len(listed_sides(third)) == 2


def test_closing_an_old_window_is_listed_as_no_fork_from_its_own_object_alone(world, pair):
    a, b = pair
    for number in range(5):
        b.ask(f"turn {number}")
        b.sync()
    a.append(a.line("cost-state"))
    a.sync()
    third = world.host("third")
    with mock.patch.object(world.backend, "get", wraps=world.backend.get) as get:
        assert listed_sides(third) == {}
    assert sum(call.args[0].startswith("sessions/") for call in get.call_args_list) == 1


@pytest.mark.parametrize("who", ["laptop", "desktop", "third"])
def test_every_host_follows_and_keeps_the_other_side(world, hosts, who):
    laptop, desktop = hosts
    third, before = world.host("third"), dict(world.backend.objects)
    assert len(listed_sides(third)) == 2
    sessync({"laptop": laptop, "desktop": desktop}.get(who, third), "settle", "5e55", " LAPTOP")
    for peer in hosts:
        peer.poll()
    third.restore()
    for peer in (laptop, desktop, third):
        assert held(peer) == [LAPTOPS, DESKTOPS]
        assert read_status(peer.host).forks == {}
        assert listed_sides(peer) == {}
        peer.sync()
    assert before.items() <= world.backend.objects.items()
    assert len(world.commits()) == 3
    assert check(third.host).damage == check(third.host).notes == []

    desktop.ask("together")
    desktop.sync()
    laptop.poll()
    assert held(laptop) == [[*LAPTOPS, "together"], DESKTOPS]
    assert read_status(laptop.host).forks == {}


@pytest.mark.parametrize("who", [0, 1])
def test_an_open_session_changes_sides_only_once_it_is_closed(hosts, who):
    laptop, desktop = hosts
    windows = [claim(peer.settings.claude_dir, SESSION) for peer in hosts]
    assert data_of(hosts[who], "settle", SESSION, "laptop")["waiting"] == bool(who)
    for peer in hosts:
        peer.poll()
        assert read_status(peer.host).forks == {}
    assert desktop.said() == DESKTOPS
    assert not laptop.host.db.wanting_pull()

    desktop.append(desktop.line("cost-state"))
    windows[1].unlink()
    desktop.poll()
    assert held(desktop) == [LAPTOPS, DESKTOPS]
    assert listed_sides(laptop) == {}


@pytest.mark.parametrize("has_followed", [True, False])
def test_a_later_prompt_on_the_other_side_opens_the_fork_again(hosts, has_followed):
    laptop, desktop = hosts
    sessync(laptop, "settle", SESSION, "laptop")
    if not has_followed:
        claim(desktop.settings.claude_dir, SESSION)
    desktop.poll()
    other = sibling(desktop) if has_followed else SESSION
    desktop.answer("the rest of a reply", other)
    desktop.sync()
    assert listed_sides(laptop) == {}
    assert read_status(desktop.host).forks == {}

    desktop.ask("not done", session=other)
    desktop.sync()
    laptop.poll()
    assert listed_sides(laptop) == {"laptop": "on-laptop", "desktop": "not done"}
    for peer in hosts:
        assert read_status(peer.host).forks == {SESSION: [sibling(peer)]}
    assert laptop.said() == LAPTOPS


def test_a_choice_can_be_changed_and_outlasts_packing_and_lost_state(world, hosts):
    laptop, desktop = hosts
    sessync(laptop, "settle", SESSION, "laptop")
    desktop.poll()
    sessync(desktop, "settle", SESSION, sibling(desktop)[:8])
    compact(desktop.host)
    laptop.lose_state()
    laptop.restore()
    assert held(laptop) == held(desktop) == [DESKTOPS, LAPTOPS]
    assert len(settlements(world)) == 2
    delete(laptop.host, find(laptop.host, SESSION))
    assert settlements(world) == []


def test_a_new_fork_of_the_chosen_side_leaves_the_old_one_settled(hosts):
    laptop, desktop = hosts
    sessync(desktop, "settle", SESSION, "laptop")
    for peer in hosts:
        peer.ask(f"again-{peer.name}")
        peer.sync()
    assert listed_sides(laptop) == {"laptop": "again-laptop", "desktop": "again-desktop"}
    desktop.poll()
    assert desktop.said()[-1] == "again-desktop"
    assert len(read_status(desktop.host).forks[SESSION]) == 1

    error = sessync(laptop, "settle", SESSION, "desktop", status=2).exception
    assert "Several sides fit 'desktop'" in str(error)
    (row,) = data_of(laptop, "list")
    sessync(laptop, "settle", SESSION, row["sides"][0]["commit"])
    assert laptop.said()[-1] == "again-desktop"


def test_a_damaged_settlement_leaves_the_fork_open(world, hosts):
    laptop, desktop = hosts
    sessync(laptop, "settle", SESSION, "laptop")
    world.backend.objects[settlements(world)[0]] = b"noise"
    desktop.poll()
    assert held(desktop) == [DESKTOPS, LAPTOPS]
    assert SESSION in read_status(desktop.host).forks
    world.time += 1
    sessync(laptop, "settle", SESSION, "laptop")
    desktop.poll()
    assert held(desktop) == [LAPTOPS, DESKTOPS]


def test_bad_choices_and_a_dry_run_change_nothing(world, hosts):
    laptop, _ = hosts
    laptop.ask("alone", session="alone")
    laptop.sync()
    before = dict(world.backend.objects)
    for args, words in (
        ([SESSION], '"on-desktop"'),
        ([SESSION, "phone"], "No side fits 'phone'"),
        ([SESSION, " "], "is empty"),
        (["alone", "laptop"], "nothing to settle"),
    ):
        assert words in str(sessync(laptop, "settle", *args, status=2).exception)
    assert "Would give" in sessync(laptop, "settle", SESSION, "desktop", "--dry-run").stderr
    assert world.backend.objects == before
    assert laptop.said() == LAPTOPS
