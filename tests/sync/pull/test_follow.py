import contextlib
import errno
from dataclasses import replace
from unittest import mock

import pytest

from sessync.errors import StoreUnavailableError
from sessync.ops.label import rename
from sessync.ops.ref_job import RefJob
from sessync.ops.status import read_status
from sessync.sync.find import Query, list_sessions, resolve
from sessync.sync.pull.follow import Follower
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from tests.support.desk import claim
from tests.support.machine import Machine
from tests.support.world import SESSION, Peer

DAY = 86400


@pytest.fixture
def a(world):
    return world.host("a")


@pytest.fixture
def b(world):
    return world.host("b")


@pytest.fixture
def poll(b):
    return Follower(b.host).poll


def turn(peer, text, session=SESSION):
    peer.ask(text, session=session)
    flush(peer.host).raise_failure("sent")


def cost(peer, job):
    before = peer.host.backend.requests.total()
    job()
    return peer.host.backend.requests.total() - before


def test_a_session_arrives_and_fast_forwards_with_no_echo(world, a, b, poll):
    for text in ("one", "two"):
        turn(a, text)
        assert poll() == [SESSION]
    assert b.said() == ["one", "two"]
    objects = set(world.backend.objects)
    flush(b.host)
    assert set(world.backend.objects) == objects


def test_an_idle_poll_costs_one_request(world, a, b, poll):
    turn(a, "one")
    turn(world.host("c", "not/on/b"), "elsewhere", "absent")
    turn(b, "own", "own")
    for _ in range(2):  # A session is watched for a minute after its card.
        poll()
        world.time += 100
    for _ in range(12):
        world.time += 61
        assert cost(b, poll) == 1


def test_a_hosts_own_cards_cost_nothing_to_follow(a):
    poll = Follower(a.host).poll
    turn(a, "one")
    poll()
    turn(a, "two")
    a.ask("ahead of its card")
    a.sync(Mode.LIVE)
    assert cost(a, poll) == 1


def test_a_live_session_is_left_alone_and_catches_up_once_closed(a, b, poll):
    turn(a, "one")
    poll()
    pid_file, before = claim(b.settings.claude_dir, SESSION), b.path().stat()
    turn(a, "two")
    assert poll() == []
    assert cost(b, poll) == 1
    assert b.path().stat() == before

    pid_file.unlink()
    b.restart()
    assert Follower(b.host).poll() == [SESSION]
    assert b.said() == ["one", "two"]


def test_a_live_session_with_a_sibling_costs_no_more_to_wait_for(a, b, poll):
    turn(a, "one")
    poll()
    turn(a, "on a")
    turn(b, "on b")
    poll()
    assert len(b.transcripts()) == 2
    claim(b.settings.claude_dir, SESSION)
    turn(a, "more on a")
    poll()
    assert cost(b, poll) == 1


def test_what_the_cli_swept_stays_in_the_store_and_is_not_pulled_back(world, a, b, poll):
    for number in range(60):
        b.ask(f"own {number}", session=f"own-{number}")
    flush(b.host)
    turn(a, "one")
    poll()
    for path in b.transcripts():
        path.unlink()
    flush(b.host)
    turn(a, "two")
    assert poll() == Follower(b.host).poll() == []
    assert b.transcripts() == []
    assert world.forks("own-7") == [["own 7"]]


def test_a_refs_session_is_left_out(a, b, poll):
    run = RefJob(a.host, "pr-1", str(a.project))
    run.start()
    a.ask("in CI")
    run.finish()
    assert poll() == []
    assert b.transcripts() == []


def test_old_and_excluded_sessions_are_left_out(world, a, b):
    turn(a, "old", "old")
    world.time += 15 * DAY
    turn(a, "recent")
    turn(world.host("c", "private"), "excluded", "excluded")
    (b.settings.home / "private").mkdir()
    b.settings = replace(b.settings, exclude=("private",))
    assert Follower(b.host).poll() == [SESSION]


def test_a_session_arrives_once_its_project_exists(world, a, b, poll):
    b.project.rmdir()
    turn(a, "one")
    assert poll() == []
    b.project.mkdir()
    world.time += 61
    assert poll() == [SESSION]


@pytest.mark.parametrize("skew", [-30 * DAY, -3600, 3600, 30 * DAY])
@pytest.mark.parametrize("whose", ["writer", "follower"])
def test_a_wrong_clock_hides_nothing(a, b, poll, whose, skew):
    poll()
    (a if whose == "writer" else b).skew = skew
    for text in ("one", "two"):
        turn(a, text)
        assert poll() == [SESSION]


def test_a_burst_longer_than_a_page_arrives_whole(world, a, b, poll):
    poll()
    world.backend.page_size = 7
    for number in range(20):
        turn(a, f"turn {number}", f"s-{number}")
    assert len(poll()) == 20


def test_an_outage_at_any_step_only_delays_the_pull(world, a, b, poll):
    for step in range(1, 12):
        turn(a, f"turn {step}")
        with world.fault(step, "fail"), contextlib.suppress(StoreUnavailableError):
            poll()
        poll()
        assert b.said() == a.said()


def test_a_new_session_is_pulled_at_once_after_an_outage(world, a, b, poll):
    poll()
    for step in range(1, 9):
        turn(a, f"turn {step}", f"s-{step}")
        with world.fault(step, "fail"), contextlib.suppress(StoreUnavailableError):
            poll()
        poll()
        assert b.said(f"s-{step}") == [f"turn {step}"]


def test_a_damaged_session_holds_up_no_other_and_shows_in_status(world, a, b, poll):
    turn(a, "lost", "damaged")
    turn(a, "sound")
    world.backend.objects[world.segments("damaged")[0]] = b"noise"
    assert poll() == [SESSION]
    assert "damaged" in read_status(b.host).failing
    for _ in range(10):
        world.time += 50
        poll()
    world.time -= 40
    assert cost(b, poll) == 1  # It rests between tries.


def test_ambiguous_checkouts_are_skipped_and_status_says_so(world, tmp_path):
    git = Machine(tmp_path / "git").git
    a, b = world.host("a"), world.host("b", "code/one")
    (second := b.project.with_name("two")).mkdir()
    for checkout in (a.project, b.project, second):
        git("init", cwd=checkout)
        git("remote", "add", "origin", "https://example.com/team/app", cwd=checkout)
    b.settings = replace(b.settings, checkouts=(second.parent,))
    poll = Follower(b.host).poll
    turn(a, "one")
    assert poll() == []
    (warning,) = read_status(b.host).warnings
    assert SESSION in warning
    assert "2 checkouts" in warning

    git("remote", "remove", "origin", cwd=second)
    world.time += 61
    assert poll() == [SESSION]
    assert read_status(b.host).warnings == []


def follow_for(world, follower, seconds):
    for _ in range(seconds // 10):
        world.time += 10
        follower.poll()


def mid_turn(peer, text):
    peer.append(peer.message("assistant", text).replace(b'"end_turn"', b'"tool_use"'))


@pytest.mark.parametrize("pause", [1, 20, 50, 100, 7200])
@pytest.mark.parametrize("write", [mid_turn, Peer.answer])
def test_the_last_commit_of_a_host_that_died_before_its_card_arrives(world, pair, pause, write):
    a, b = pair
    follower = Follower(b.host)
    a.answer("with a card")
    a.sync()
    follower.poll()
    follow_for(world, follower, min(pause, 100))
    world.time += pause % 10 + max(0, pause - 100)

    write(a, "last words")
    with world.failing_commit(1, lands=True), pytest.raises(StoreUnavailableError):
        a.sync(Mode.LIVE)
    follow_for(world, follower, 30)
    assert b.said()[-1] == "last words"


def test_a_follower_that_slept_through_a_hosts_death_gets_its_last_commit(world, pair):
    a, b = pair
    Follower(b.host).poll()
    world.time += 7200
    mid_turn(a, "last words")
    with world.failing_commit(1, lands=True), pytest.raises(StoreUnavailableError):
        a.sync(Mode.LIVE)
    world.time += 7200
    Follower(b.host).poll()
    assert b.said()[-1] == "last words"


def test_a_session_is_watched_only_for_a_while(world, pair):
    a, b = pair
    follower = Follower(b.host)
    a.ask("more")
    a.sync()
    follow_for(world, follower, 100)
    before = b.host.backend.requests.total()
    follow_for(world, follower, 100)
    assert b.host.backend.requests.total() - before == 10


@pytest.mark.parametrize("is_held", [True, False])
def test_commits_that_land_after_their_cards_are_pulled(world, is_held):
    a, b, objects = world.host("a"), world.host("b"), world.backend.objects
    follower = Follower(b.host)
    if is_held:
        a.ask("one")
        a.write_file("memory/MEMORY.md", "old")
        flush(a.host)
        follow_for(world, follower, 100)
    before = set(objects)
    a.ask("two")
    a.write_file("memory/MEMORY.md", "new")
    flush(a.host)
    is_data = lambda name: name.startswith(("sessions/", "memory/"))  # noqa: E731
    late = {name: objects.pop(name) for name in filter(is_data, set(objects) - before)}

    follow_for(world, follower, 600)
    assert "may still come" in read_status(b.host).failing[SESSION].message
    objects |= late
    follow_for(world, follower, 60)
    assert b.said() == a.said()
    assert b.side_file("memory/MEMORY.md").read_text() == "new"
    assert read_status(b.host).failing == {}


def test_a_follower_catches_up_within_a_minute_of_a_full_disk(world, pair):
    a, b = pair
    follower = Follower(b.host)
    a.ask("more")
    a.sync()
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        follow_for(world, follower, 900)
    flush(b.host)
    assert "No space" in read_status(b.host).failing[SESSION].message

    follow_for(world, follower, 50)
    assert b.said() == a.said()
    assert read_status(b.host).failing == {}


def test_a_follower_catches_up_within_a_minute_of_a_gap_in_the_chain(world, pair):
    a, b = pair
    follower = Follower(b.host)
    for text in ("two", "three"):
        a.ask(text)
        a.sync()
    data = world.backend.objects.pop(name := world.segments()[1])
    follow_for(world, follower, 900)
    assert SESSION in read_status(b.host).failing

    world.backend.objects[name] = data
    follow_for(world, follower, 50)
    assert b.said() == a.said()


@pytest.mark.parametrize("asleep", [5, 600])
@pytest.mark.parametrize("steps", ["pull", "live pull", "live", "pull live"])
def test_a_title_that_was_set_while_the_writer_slept_stays_in_the_list(world, pair, asleep, steps):
    a, b = pair
    rename(b.host, resolve(b.host, SESSION), "Named")
    world.time += asleep
    a.answer("on waking")
    for step in steps.split():
        Follower(a.host).poll() if step == "pull" else a.sync(Mode.LIVE)
    flush(a.host)
    for query in (Query(), Query(str(a.project))):
        (card,) = list_sessions(b.host, query)
        assert (card.summary.title, card.summary.messages) == ("Named", 3)


@pytest.mark.parametrize("page_size", [32, 3])
def test_a_new_follower_lists_its_sessions_together(world, a, b, poll, page_size):
    a.write_file("memory/MEMORY.md", "notes")
    for text in ("one", "two"):
        for number in range(24):
            a.ask(f"{text} {number}", session=f"s-{number}")
        flush(a.host)
    world.time += 3600
    world.backend.page_size = page_size
    assert len(poll()) == 24
    assert all(b.said(f"s-{n}") == [f"one {n}", f"two {n}"] for n in range(24))
    assert b.side_file("memory/MEMORY.md").read_text() == "notes"
    if page_size > 3:
        assert b.host.backend.requests["list"] < 10


def test_sessions_that_were_just_uploaded_are_watched_together(world, a, b):
    for number in range(24):
        a.ask("hello", session=f"s-{number}")
    flush(a.host)
    follower = Follower(b.host)
    assert len(follower.poll()) == 24
    before = b.host.backend.requests["list"]
    follow_for(world, follower, 100)
    assert b.host.backend.requests["list"] - before < 24
