import math

import pytest

from sessync.claude.files import LocalSession
from sessync.service.loop.schedule import MAX_NEWCOMERS, Pushed, Schedule, Timing
from sessync.service.threads import Backoff
from sessync.sync.push.session import Mode

ONE = LocalSession("folder", "one")
SENT = Pushed(committed=True)


@pytest.fixture
def schedule():
    return Schedule(Timing())


def test_a_lone_change_goes_after_the_debounce_and_is_finalised_when_quiet(schedule):
    schedule.changed(ONE, 0)
    assert schedule.take(0.09) is None
    assert schedule.take(0.1) == (ONE, Mode.LIVE)
    schedule.succeeded(ONE, SENT, 0.2)
    assert schedule.oldest_change() is None
    assert schedule.next_due() == Timing().quiet
    assert schedule.take(Timing().quiet) == (ONE, Mode.FINAL)
    schedule.succeeded(ONE, Pushed(), 13)
    assert ONE not in schedule


def test_a_busy_session_commits_once_a_second_and_never_lags_more(schedule):
    commits = 0
    for tick in range(1000):
        now = tick / 100
        if tick % 10 == 0:
            schedule.changed(ONE, now)
        if schedule.take(now):
            commits += 1
            schedule.succeeded(ONE, SENT, now)
        assert now - (schedule.oldest_change() or now) <= 1.01
    assert commits == 10


def test_a_change_during_a_push_waits_for_it_and_is_not_forgotten(schedule):
    schedule.changed(ONE, 0)
    assert schedule.take(20) == (ONE, Mode.FINAL)
    schedule.changed(ONE, 21)
    assert schedule.take(22) is None
    schedule.succeeded(ONE, SENT, 23)
    assert schedule.take(23) == (ONE, Mode.LIVE)


def test_a_look_that_commits_nothing_delays_no_change(schedule):
    schedule.changed(ONE, 0)
    schedule.take(0.1)
    schedule.succeeded(ONE, Pushed(committed=True, owes_more=True), 0.5)
    assert schedule.take(2) == (ONE, Mode.LIVE)
    schedule.succeeded(ONE, Pushed(), 2)
    schedule.changed(ONE, 2)
    assert schedule.next_due() == pytest.approx(2.1)


def test_failures_back_off_whatever_changes_until_the_store_is_back(schedule):
    schedule.changed(ONE, 0)
    for _ in range(10):
        schedule.take(now := schedule.next_due())
        schedule.failed(ONE, now)
        schedule.changed(ONE, now)
    assert 30 <= schedule.next_due() - now <= 60
    assert schedule.oldest_change() == 0
    schedule.retry_all(now)
    assert schedule.take(now)
    assert schedule.next_due() == math.inf


def test_a_flood_is_refused_but_a_known_session_is_not(schedule):
    schedule.changed(ONE, 0)
    schedule.take(1)
    accepted = [schedule.changed(LocalSession("copy", str(n)), 1) for n in range(1000)]
    assert sum(accepted) == MAX_NEWCOMERS
    assert schedule.changed(ONE, 1)


def test_backoff_has_jitter_and_stays_within_its_limit():
    backoff = Backoff(10)
    delays = [backoff.next() for _ in range(2000)]
    assert delays[0] <= 0.5
    assert all(5 <= delay <= 10 for delay in delays[5:])
    assert len(set(delays)) > 1000
