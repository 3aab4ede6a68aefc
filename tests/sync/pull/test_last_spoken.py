"""``claude --continue`` takes the newest transcript, which has to be the one last spoken in."""

import pytest

from sessync.sync.pull.follow import Follower
from sessync.sync.pull.restore import Request
from sessync.sync.pull.restore_all import restore_all
from tests.support.browsing import forked
from tests.support.world import SESSION

DAY = 86400


@pytest.fixture
def hosts(world):
    """The laptop has spoken in ``old``, and later the desktop in ``new``."""
    laptop, desktop = world.host("laptop"), world.host("desktop")
    for peer, name in ((laptop, "old"), (desktop, "new")):
        world.time += 60
        peer.ask(f"in {name}", session=name)
        peer.sync()
    return laptop, desktop


def times(peer):
    return {path.stem: path.stat().st_mtime for path in peer.transcripts()}


def continued(peer, *passed_over):
    newest = sorted(times(peer), key=times(peer).get, reverse=True)
    return next(name for name in newest if name not in passed_over)


def close_window(peer, session):
    peer.world.time += 60
    peer.append(peer.line("cost-state"), session)
    peer.sync()


def follow(peer):
    Follower(peer.host).poll()


def bring_all(peer):
    restore_all(peer.host, Request(peer.host.locator()))


@pytest.mark.parametrize("pull", [follow, bring_all])
@pytest.mark.parametrize("closes_first", [True, False])
def test_closing_an_old_window_does_not_put_it_first(world, hosts, pull, closes_first):
    laptop, _ = hosts
    if not closes_first:
        pull(laptop)
    close_window(laptop, "old")
    if closes_first:
        pull(laptop)
    assert continued(laptop) == "new"
    stored = set(world.backend.objects)
    laptop.sync()
    assert set(world.backend.objects) == stored

    laptop.ask("back here", session="old")
    close_window(laptop, "new")
    assert continued(laptop) == "old"


def test_one_that_was_asked_for_is_first_until_someone_speaks_in_another(hosts):
    laptop, desktop = hosts
    follow(laptop)
    laptop.world.time += 5
    laptop.restore("old")
    close_window(laptop, "new")
    assert continued(laptop) == "old"
    desktop.ask("more", session="new")
    desktop.sync()
    follow(laptop)
    assert continued(laptop) == "new"


def test_no_time_is_lowered(world, hosts):
    laptop, _ = hosts
    follow(laptop)
    world.time += 29 * DAY
    laptop.append(laptop.line("cost-state"), "old")
    before = times(laptop)
    laptop.sync()
    assert times(laptop)["new"] > times(laptop)["old"] == before["old"]


def test_a_scripts_session_does_not_hide_the_order_among_the_others(hosts):
    laptop, _ = hosts
    follow(laptop)
    prompt = laptop.message("user", "by a script", "script")
    laptop.append(prompt.replace(b'"cwd"', b'"entrypoint":"sdk-cli","cwd"'), "script")
    close_window(laptop, "old")
    assert (continued(laptop), continued(laptop, "script")) == ("script", "new")


def test_a_clock_that_runs_ahead_does_not_keep_its_session_first(hosts):
    laptop, desktop = hosts
    desktop.skew = DAY
    desktop.ask("tomorrow", session="new")
    desktop.sync()
    follow(laptop)
    laptop.ask("today", session="old")
    close_window(laptop, "old")
    assert continued(laptop) == "old"


def test_a_sibling_is_first_only_once_it_is_spoken_in_here(world):
    laptop, _ = forked(world)
    (sibling,) = laptop.restore().siblings
    laptop.lose_state()
    follow(laptop)
    close_window(laptop, sibling)
    assert continued(laptop) == SESSION
    laptop.ask("on the other side", session=sibling)
    laptop.sync()
    close_window(laptop, SESSION)
    assert continued(laptop) == sibling
