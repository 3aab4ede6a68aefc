from dataclasses import replace
from unittest import mock

import pytest

from sessync.service.loop.polling import Poller


@pytest.fixture
def wake():
    return mock.Mock()


def pace(poller):
    poller.poll()
    return poller.rest()


def test_it_slows_after_ten_quiet_minutes_until_any_host_speaks(world, pair, wake):
    a, b = pair
    poller = Poller(b.host, wake)
    world.time += 590
    assert pace(poller) == 10
    world.time += 20
    assert pace(poller) == 40
    a.ask("morning")
    a.sync()
    assert pace(poller) == 10
    assert b.said()[-1] == "morning"

    world.time += 610
    assert pace(poller) == 40
    for _ in range(3):
        poller.note_activity()
    assert (wake.call_count, pace(poller)) == (1, 10)


@pytest.mark.parametrize("age", [86400, -86400])
def test_a_new_daemon_goes_by_the_age_of_the_cards(world, pair, wake, age):
    world.time += age
    poller = Poller(pair[1].host, wake)
    assert pace(poller) == 40
    poller.poll_now()
    assert (wake.call_count, pace(poller)) == (1, 10)


def test_a_pace_that_the_user_set_is_kept(world, wake):
    b = world.host("b")
    b.settings = replace(b.settings, poll_seconds=10)
    poller = Poller(b.host, wake)
    assert pace(poller) == 10
    poller.note_activity()
    wake.assert_not_called()


def test_a_pull_that_fails_keeps_the_polls_quick(world, wake):
    a, b = world.host("a"), world.host("b")
    a.ask("lost")
    a.sync()
    world.backend.objects[world.segments()[0]] = b"noise"
    world.time += 3600
    assert pace(Poller(b.host, wake)) == 10
