import math

import pytest

from sessync.claude.files import LocalSession
from sessync.service.loop.schedule import MAX_NEWCOMERS, Agenda, Pushed, Timing
from sessync.service.threads import Backoff
from sessync.sync.push.session import Mode

ONE = LocalSession("folder", "one")
SENT = Pushed(committed=True)


@pytest.fixture
def agenda():
    return Agenda(Timing())


def test_a_lone_change_goes_after_the_debounce_and_is_finalised_when_quiet(agenda):
    agenda.changed(ONE, 0)
    assert agenda.take(0.09) is None
    assert agenda.take(0.1) == (ONE, Mode.LIVE)
    agenda.succeeded(ONE, SENT, 0.2)
    assert agenda.oldest_change() is None
    assert agenda.next_due() == Timing().quiet
    assert agenda.take(Timing().quiet) == (ONE, Mode.FINAL)
    agenda.succeeded(ONE, Pushed(), 13)
    assert ONE not in agenda


def test_a_busy_session_commits_once_a_second_and_never_lags_more(agenda):
    commits = 0
    for tick in range(1000):
        now = tick / 100
        if tick % 10 == 0:
            agenda.changed(ONE, now)
        if agenda.take(now):
            commits += 1
            agenda.succeeded(ONE, SENT, now)
        assert now - (agenda.oldest_change() or now) <= 1.01
    assert commits == 10


def test_a_change_during_a_push_waits_for_it_and_is_not_forgotten(agenda):
    agenda.changed(ONE, 0)
    assert agenda.take(20) == (ONE, Mode.FINAL)
    agenda.changed(ONE, 21)
    assert agenda.take(22) is None
    agenda.succeeded(ONE, SENT, 23)
    assert agenda.take(23) == (ONE, Mode.LIVE)


def test_a_look_that_commits_nothing_delays_no_change(agenda):
    agenda.changed(ONE, 0)
    agenda.take(0.1)
    agenda.succeeded(ONE, Pushed(committed=True, owes_more=True), 0.5)
    assert agenda.take(2) == (ONE, Mode.LIVE)
    agenda.succeeded(ONE, Pushed(), 2)
    agenda.changed(ONE, 2)
    assert agenda.next_due() == pytest.approx(2.1)


def test_failures_back_off_whatever_changes_until_the_store_is_back(agenda):
    agenda.changed(ONE, 0)
    for _ in range(10):
        agenda.take(now := agenda.next_due())
        agenda.failed(ONE, now)
        agenda.changed(ONE, now)
    assert 30 <= agenda.next_due() - now <= 60
    assert agenda.oldest_change() == 0
    agenda.retry_all(now)
    assert agenda.take(now)
    assert agenda.next_due() == math.inf


def test_a_flood_is_refused_but_a_known_session_is_not(agenda):
    agenda.changed(ONE, 0)
    agenda.take(1)
    accepted = [agenda.changed(LocalSession("copy", str(n)), 1) for n in range(1000)]
    assert sum(accepted) == MAX_NEWCOMERS
    assert agenda.changed(ONE, 1)


def test_backoff_has_jitter_and_stays_within_its_limit():
    backoff = Backoff(10)
    delays = [backoff.next() for _ in range(2000)]
    assert delays[0] <= 0.5
    assert all(5 <= delay <= 10 for delay in delays[5:])
    assert len(set(delays)) > 1000
