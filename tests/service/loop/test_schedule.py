import math

import pytest

from sessync.claude.files import LocalSession
from sessync.service.loop.schedule import MAX_NEWCOMERS, Backlog, Live, Progress, Schedule, Timing
from sessync.sync.local.scan import Pending
from sessync.sync.push.plan import Mode
from sessync.system.threads import Backoff

ONE = LocalSession("folder", "one")
LIVE = Live(ONE, Mode.LIVE)
SENT = Progress(committed=True)


@pytest.fixture
def schedule():
    return Schedule(Timing())


def test_a_lone_change_goes_after_the_debounce_and_is_finalised_when_quiet(schedule):
    schedule.changed(ONE, 0)
    assert schedule.take(0.09) is None
    assert schedule.take(0.1) == Live(ONE, Mode.LIVE)
    schedule.finished(LIVE, SENT, 0.2)
    assert schedule.oldest_change() is None
    assert schedule.next_due() == Timing().quiet
    assert schedule.take(Timing().quiet) == Live(ONE, Mode.FINAL)
    schedule.finished(Live(ONE, Mode.FINAL), Progress(), 13)
    assert ONE not in schedule


def test_a_busy_session_commits_once_a_second_and_never_lags_more(schedule):
    commits = 0
    for tick in range(1000):
        now = tick / 100
        if tick % 10 == 0:
            schedule.changed(ONE, now)
        if schedule.take(now):
            commits += 1
            schedule.finished(LIVE, SENT, now)
        assert now - (schedule.oldest_change() or now) <= 1.01
    assert commits == 10


def test_a_change_during_a_push_waits_for_it_and_is_not_forgotten(schedule):
    schedule.changed(ONE, 0)
    assert schedule.take(20) == Live(ONE, Mode.FINAL)
    schedule.changed(ONE, 21)
    assert schedule.take(22) is None
    schedule.finished(LIVE, SENT, 23)
    assert schedule.take(23) == Live(ONE, Mode.LIVE)


def test_a_look_that_commits_nothing_delays_no_change(schedule):
    schedule.changed(ONE, 0)
    schedule.take(0.1)
    schedule.finished(LIVE, Progress(committed=True, owes_more=True), 0.5)
    assert schedule.take(2) == Live(ONE, Mode.LIVE)
    schedule.finished(LIVE, Progress(), 2)
    schedule.changed(ONE, 2)
    assert schedule.next_due() == pytest.approx(2.1)


def test_failures_back_off_whatever_changes_until_the_store_is_back(schedule):
    schedule.changed(ONE, 0)
    for _ in range(10):
        schedule.take(now := schedule.next_due())
        schedule.finished(LIVE, None, now)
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


def test_the_backlog_waits_for_live_work_and_comes_again_after_a_failure(schedule):
    old, newer = (Pending(LocalSession("folder", str(n)), True, 1, modified=n) for n in (1, 2))
    schedule.set_backlog([old, newer], 5)
    schedule.changed(ONE, 5)
    assert schedule.take(6) == LIVE
    batch = schedule.take(6)
    assert batch == Backlog([newer, old])

    schedule.set_backlog([old, newer], 7)
    assert schedule.take(7) is None
    schedule.finished(batch, None, 8)
    assert schedule.take(8) is None
    assert schedule.take(9) == batch
    schedule.finished(batch, Progress(), 10)
    schedule.finished(LIVE, SENT, 10)
    assert schedule.oldest_change() is None


def test_backoff_has_jitter_and_stays_within_its_limit():
    backoff = Backoff(10)
    delays = [backoff.next() for _ in range(2000)]
    assert delays[0] <= 0.5
    assert all(5 <= delay <= 10 for delay in delays[5:])
    assert len(set(delays)) > 1000
