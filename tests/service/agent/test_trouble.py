"""What the hooks and the status line say from local state."""

import json
import os
import time

import pytest

from sessync.errors import StoreUnavailableError
from sessync.service.agent import hooks, notices
from sessync.service.agent.status_line import describe_session
from sessync.service.agent.trouble import find_trouble
from sessync.sync.local.batch import record
from sessync.sync.local.facts import PULL_FAILURE
from sessync.sync.local.quick_status import quick_status
from tests.support.world import SESSION

DOWN = StoreUnavailableError("The store is \x1b[2Jdown. Plug it in.\nNot sent: x.")


@pytest.fixture
def a(world, pair):
    world.time = time.time()
    return pair[0]


def fail(peer, subject="", *, ago, **options):
    peer.skew = time.time() - peer.world.time - ago
    record(peer.host, subject, DOWN, **options)


def trouble(peer):
    return find_trouble(peer.settings, quick_status(peer.settings, peer.path()))


def fire(peer, name, settings=None):
    transcript = str(peer.path().with_stem("new"))
    event = {"session_id": "new", "transcript_path": transcript, "cwd": str(peer.project)}
    payload = json.dumps({"hook_event_name": name, **event}).encode()
    return hooks.answer(payload, settings or (lambda: peer.settings), [])


def test_trouble_is_a_minute_of_failures_with_no_success_between(a):
    fail(a, ago=0)
    assert trouble(a) is None
    record(a.host, "", None)
    for ago in (130, 0):
        fail(a, ago=ago)
    assert trouble(a).line == (
        "Mirroring on a has been failing for 2 min. The store is down. Plug it in. "
        "Then run `sessync sync`."
    )
    record(a.host, "", None)
    assert trouble(a) is None


def test_a_failure_counts_only_while_its_session_is_here(a):
    fail(a, "swept", ago=130)
    fail(a, "another", ago=130, topic=PULL_FAILURE)
    assert trouble(a) is None
    fail(a, SESSION, ago=130, topic=PULL_FAILURE)
    assert trouble(a)


def test_it_is_said_to_the_person_at_each_start_and_seldom_before_a_prompt(a, monkeypatch):
    assert fire(a, "SessionStart") == fire(a, "UserPromptSubmit") == {}
    fail(a, ago=130)
    assert list(fire(a, "UserPromptSubmit")) == ["systemMessage"]
    assert fire(a, "UserPromptSubmit") == {}
    assert list(fire(a, "SessionStart")) == ["systemMessage"]
    later = time.time() + 1900
    monkeypatch.setattr(time, "time", lambda: later)
    assert "failing for 33 min" in fire(a, "UserPromptSubmit")["systemMessage"]


def test_a_config_that_cannot_be_read_is_named_at_the_start(a):
    def settings():
        raise StoreUnavailableError("Line 3 is wrong.")

    assert fire(a, "SessionStart", settings) == {
        "systemMessage": "sessync: The hooks can't mirror. Line 3 is wrong."
    }


def test_lines_that_were_left_are_shown_once_and_only_there_and_soon(a):
    notices.leave(a.settings, f"{a.project}/", ["One\x07.", "", "Two."])
    notices.leave(a.settings, str(a.project), ["Two."])
    notices.leave(a.settings, "/", ["Elsewhere."])
    assert fire(a, "SessionStart") == {"systemMessage": "sessync: One.\nsessync: Two."}
    assert fire(a, "SessionStart") == {}
    for path in (a.settings.state_dir / "notices").iterdir():
        os.utime(path, (0, 0))
    assert notices.take(a.settings, "/") == []


def test_the_status_line_follows_a_sessions_state(a, pair):
    def state(session=SESSION):
        return describe_session(a.settings, a.path(session))

    assert (state(), state("new")) == ("stored", "nothing to send")
    a.ask("here")
    a.ask("begun", session="new")
    assert (state(), state("new")) == ("unsent changes", "not stored")
    pair[1].ask("there")
    pair[1].sync()
    a.restart()
    a.sync()
    assert state() == "changed elsewhere"
    (sibling,) = a.restore().siblings
    assert state() == state(sibling) == "forked, see `sessync status`"
    fail(a, ago=130)
    assert state() == "not mirroring, see `sessync doctor`"
    a.restart()
    next(a.settings.state_dir.glob("*/state.db")).write_bytes(b"damaged" * 1000)
    assert state() == "not stored"
