"""When a prompt is held, and when the transcript under an open window may be replaced."""

import dataclasses
import json
import os
import threading

import pytest

from sessync.service.agent import stale_window
from sessync.service.agent.event import Event, window_pid
from sessync.service.agent.status_line import describe_session
from tests.support.desk import claim
from tests.support.world import SESSION

PID = os.getpid()
START = ["start", "started"]


@pytest.fixture
def a(pair):
    """A host with its window open, whose session has gone on at the other."""
    a, b = pair
    b.ask("elsewhere")
    b.sync()
    claim(a.settings.claude_dir, SESSION)
    return a


def prompt(peer, text="go on", *, pid=PID, session=SESSION, prompt_id="new"):
    event = Event("UserPromptSubmit", session, str(peer.path(session)), "/", "", text, prompt_id)
    return stale_window.on_prompt(peer.host, peer.local(session), event, pid)


def only_warns(reply):
    return not reply.holds_prompt and "gone on at b, and this copy lacks" in reply.to_person[0]


def test_only_the_same_prompt_goes_ahead_and_both_sides_are_kept(world, a):
    assert f"/resume {SESSION}" in prompt(a).to_person[0]
    assert a.said() == [*START, "elsewhere"]
    assert describe_session(a.settings, a.path()) == f"behind, type /resume {SESSION}"
    assert prompt(a, f"go on/resume {SESSION}").holds_prompt
    assert prompt(a).holds_prompt
    assert only_warns(prompt(a, "go on "))

    a.append(a.message("user", "go on", parent="uuid-started"))
    assert prompt(a, "and on").to_person == []
    assert sorted(side[-1] for side in world.forks()) == ["elsewhere", "go on"]


def test_a_window_that_has_reloaded_is_not_held_again(world, a):
    prompt(a)
    stale_window.forget_hold(a.host, SESSION, PID)
    assert stale_window.on_opening(a.host, a.local()) == []
    assert prompt(a, "other words").to_person == []


def test_the_config_turns_the_hold_into_one_warning(a):
    a.restart()
    a.settings = dataclasses.replace(a.settings, catch_up=False)
    assert "is held" not in stale_window.on_opening(a.host, a.local())[0]
    assert only_warns(prompt(a))
    assert prompt(a).to_person == []
    assert a.said() == START


@pytest.mark.parametrize(
    "how", [{"pid": None}, {"text": "<task-notification>done"}, {"prompt_id": "running"}]
)
def test_what_is_not_a_persons_new_turn_is_never_held(a, how):
    a.append(a.line("system", promptId="running"))
    assert only_warns(prompt(a, **how))
    assert a.said() == START


@pytest.mark.parametrize(
    ("entrypoint", "attended", "pid"),
    [("cli", "1", 7), ("cli", "0", None), ("sdk-cli", "0", None), ("sdk-py", "1", None)],
)
def test_only_the_attended_cli_is_a_window(monkeypatch, entrypoint, attended, pid):
    monkeypatch.setenv("CLAUDE_PID", "7")
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", entrypoint)
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ATTENDED", attended)
    assert window_pid() == pid


def test_a_second_window_keeps_the_transcript_as_it_is(a):
    other = {"pid": os.getppid(), "sessionId": SESSION}
    (a.settings.claude_dir / f"sessions/{os.getppid()}.json").write_text(json.dumps(other))
    assert only_warns(prompt(a))
    assert a.said() == START


def test_a_prompt_that_was_never_sent_makes_it_a_fork_already(world, a):
    a.ask("offline")
    assert only_warns(prompt(a))
    assert world.forks() == [[*START, "elsewhere"], [*START, "offline"]]


def test_nobody_is_held_while_the_store_is_down(world, a):
    with world.fault(1, "fail"):
        assert prompt(a).to_person == []
    assert prompt(a).holds_prompt


def test_a_catch_up_that_is_given_up_replaces_nothing_later(a, monkeypatch):
    real, may_go_on, done = stale_window.catch_up, threading.Event(), threading.Event()

    def late(*arguments):
        may_go_on.wait()
        try:
            real(*arguments)
        finally:
            done.set()

    monkeypatch.setattr(stale_window, "catch_up", late)
    monkeypatch.setattr(stale_window, "CATCH_UP_SECONDS", 0)
    reply = prompt(a)
    may_go_on.set()
    assert done.wait(30)
    assert only_warns(reply)
    assert a.said() == START


@pytest.mark.parametrize("cause", ["a turn that ended after the hand-over", "an edit"])
def test_a_transcript_that_the_window_could_not_go_on_in_waits_for_its_close(pair, a, cause):
    if cause == "an edit":
        pair[1].rewrite(pair[1].read().replace(b'"content":"start"', b'"content":"edited"'))
        pair[1].sync()
    else:
        a.answer("the rest of the answer")
    before = a.read()
    held = prompt(a)
    assert held.holds_prompt
    assert f"exit and run `sessync resume {SESSION}`" in held.to_person[0]
    assert "/resume" not in describe_session(a.settings, a.path())
    assert only_warns(prompt(a))
    assert a.read() == before


def test_a_window_on_the_other_side_of_a_fork_catches_up_too(pair):
    a, b = pair
    for peer in pair:
        peer.ask(f"from {peer.name}")
        peer.sync()
    (sibling,) = a.restore().siblings
    b.ask("more")
    b.sync()
    claim(a.settings.claude_dir, sibling)
    assert prompt(a, session=sibling).holds_prompt
    assert (a.said(sibling), a.said()) == ([*START, "from b", "more"], [*START, "from a"])
