"""The installed hooks, run by the real CLI or as it runs them."""

import json
import re
import socket
import time

import pytest

from sessync.claude.hook_settings import SettingsFile
from tests.support.machine import TOOLS
from tests.support.scenes import heard, listed, say, start_session
from tests.support.wait import wait_until
from tests.support.workload import Conversation


def fire(machine, event, session, **options):
    payload = {"hook_event_name": event, "session_id": session, "transcript_path": "x", "cwd": "/"}
    command = SettingsFile(machine.claude_dir).installed()[event]
    return machine.run("sh", "-c", command, input=json.dumps(payload), **options)


def prefix_of(request, messages):
    """Without cache markers, which move to the end of each request."""

    def plain(value):
        if isinstance(value, dict):
            value = {k: plain(v) for k, v in value.items() if k != "cache_control"}
            if isinstance(value.get("content"), str) and "role" in value:
                value["content"] = [{"type": "text", "text": value["content"]}]
        return list(map(plain, value)) if isinstance(value, list) else value

    return plain([request["system"], request["tools"], request["messages"][:messages]])


def test_installing_keeps_a_linked_file_and_passes_on_its_flags_as_text(machines):
    a = machines(store=None)
    talk, store = start_session(a), "it's $(touch made) a store"
    dotfile = a.home / "dotfile.json"
    dotfile.write_text('{"model": "mine"}')
    dotfile.chmod(0o640)
    (a.claude_dir / "settings.json").symlink_to(dotfile)

    assert "Would" in a.sessync("hooks", "install", "--dry-run").stderr
    assert dotfile.read_text() == '{"model": "mine"}'
    a.sessync("--store", store, "hooks", "install")
    assert "already" in a.sessync("hooks", "install", "--store", store).stderr
    assert fire(a, "Stop", talk.id, cwd=talk.cwd, env={"PATH": "/bin"}).stdout == ""

    wait_until(lambda: list((a.home / store).glob("catalog/feed/*")))
    assert not list(a.home.rglob("made"))
    a.sessync("hooks", "uninstall")
    assert json.loads(dotfile.read_text()) == {"model": "mine"}
    assert (a.claude_dir / "settings.json").is_symlink()
    assert dotfile.stat().st_mode & 0o777 == 0o640


def test_with_hooks_alone_the_real_cli_mirrors_a_session_to_its_last_byte(machines, tmp_path):
    a, b = machines(), machines()
    a.sessync("hooks", "install")
    session = a.claude("hello", cwd=a.project())["session_id"]

    wait_until(lambda: json.loads(a.sessync("status", "--json").stdout)["unsent"] == [])
    b.sessync("restore", session, "--cwd", a.project())
    assert b.transcript(session).read_bytes() == a.transcript(session).read_bytes()


def test_the_note_reaches_the_model_once_for_each_move_and_the_prefix_is_unchanged(machines, model):
    # Under this variable the hooks only give the note, so no flush runs behind the test's back.
    a, b = (machines(env={"SESSYNC_MIRRORED": "1"}) for _ in range(2))
    places = {a: a.project(), b: b.project("work/other")}
    model.rules["BIG"] = [{"tool": "Bash", "input": {"command": "seq 1 60000"}}]
    for host in (a, b):
        host.sessync("hooks", "install")
    session = a.claude("BIG", *TOOLS, cwd=places[a])["session_id"]

    last = a
    for host, notes in [(a, 0), (b, 1), (b, 1), (a, 2), (b, 3)]:
        before = model.turns[-1]
        if host is not last:
            last.sessync("sync")
            host.sessync("restore", session, "--cwd", places[host])
        host.claude("go on", "--resume", session, *TOOLS, cwd=places[host])
        last, count = host, len(before["messages"])

        assert prefix_of(model.turns[-1], count) == prefix_of(before, count)
        told = re.findall(r"has moved.*?`(.*?)`.*?`(.*?)`", heard(model))
        assert len(told) == notes
        folder = host.transcript(session).parent
        assert told[-1:] in ([], [(f"{folder}/memory/", f"{folder}/{session}/tool-results/")])


def test_the_person_and_not_the_model_is_warned_once_that_it_went_on_elsewhere(machines, model):
    a, b = machines("laptop"), machines("desktop")
    session = a.claude("start", cwd=a.project())["session_id"]
    a.sessync("sync")
    a.sessync("hooks", "install")
    assert fire(a, "UserPromptSubmit", session).stdout == ""
    b.sessync("run", "--", "claude", "-p", "elsewhere", "--resume", session, cwd=b.project())

    objects = ("--output-format", "stream-json", "--verbose")
    shown = a.run("claude", "-p", "here", "--resume", session, *objects, cwd=a.project()).stdout

    assert "has gone on at desktop" in shown
    assert "has gone on" not in json.dumps(model.turns[-1])
    assert fire(a, "UserPromptSubmit", session).stdout == ""


def test_a_store_that_never_answers_holds_up_no_hook(machines, bucket):
    a = machines(store=bucket)
    talk = start_session(a)
    a.sessync("sync")
    a.sessync("hooks", "install")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        a.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert fire(a, "Stop", talk.id).stdout == ""
        with silent.accept()[0]:  # The flush still waits, and the hook has returned.
            done = fire(a, "UserPromptSubmit", talk.id)
    assert (done.stdout, done.stderr) == ("", "")


def test_a_flush_that_fails_quietly_shows_in_status(machines, tmp_path):
    a = machines()
    talk = start_session(a)
    a.sessync("hooks", "install")
    (tmp_path / "store/meta").mkdir(parents=True)
    (tmp_path / "store/meta/1-abc-0123456789abcdef").touch()

    assert fire(a, "SessionEnd", talk.id).stderr == ""

    error = wait_until(
        lambda: json.loads(a.sessync("status", "--json", check=False).stdout)["last_error"]
    )
    assert "no key" in error["message"]


def test_the_flush_goes_through_a_daemon_which_alone_may_have_the_key(machines):
    a = machines()
    key = {"SESSYNC_KEY": a.sessync("key", "new").stdout}
    with a.daemon(env=key):
        talk = start_session(a)
        a.sessync("hooks", "flush", talk.id)
        say(a, talk, "more")
        a.sessync("hooks", "flush", talk.id)
        a.sessync("hooks", "flush", "closed-before-its-first-prompt")
        a.env |= key
        assert listed(a)[0]["messages"] == 4
        assert json.loads(a.sessync("status", "--json").stdout)["last_error"] is None


@pytest.mark.parametrize("broken", [{"SESSYNC_STORE": ""}, {"SESSYNC_LOG_LEVEL": "loud"}])
def test_a_broken_set_up_neither_fails_a_hook_nor_speaks_to_the_model(machines, broken):
    a = machines()
    a.sessync("hooks", "install")
    done = fire(a, "UserPromptSubmit", "id", env=broken)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_start_of_claude_has_the_daemon_poll_at_once(machines):
    a, b = machines(), machines(env={"SESSYNC_POLL_SECONDS": "86400"})
    b.project()
    first, later = (Conversation(str(a.project()), seed, time.time()) for seed in range(2))
    say(a, first, "first")
    a.sessync("sync")
    with b.daemon():
        wait_until(lambda: b.transcripts(first.id))
        say(a, later, "later")
        a.sessync("sync")
        event = {"hook_event_name": "SessionStart", "session_id": "new", "transcript_path": "new"}
        b.sessync("hooks", "handle", input=json.dumps(event | {"cwd": str(b.project())}))
        wait_until(lambda: b.transcripts(later.id))
