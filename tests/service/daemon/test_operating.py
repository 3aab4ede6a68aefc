"""What an operator sees of a daemon: readiness, its log, and the replies that an app passes on."""

import json
import re
import urllib.error
import urllib.request

import pytest

from sessync.backends.keys import Key
from sessync.claude.entries import encode
from sessync.sync.local.host import Host
from sessync.sync.push.flush import flush
from tests.support.desk import Session, settings_of
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until

FLAGS = ("--listen", "127.0.0.1:0", "--no-follow", "--log-format", "json")
TOKEN = {"SESSYNC_TOKEN": "open-sesame"}


def fetch(daemon, path, *lines):
    port = re.search(r'"port": ?(\d+)', daemon.log)[1]
    body = "".join(f"{json.dumps(line)}\n" for line in lines).encode() or None
    headers = {"Authorization": "Bearer open-sesame"}
    try:
        reply = urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers), timeout=30
        )
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode()


def events(log):
    return [json.loads(line) for line in log.splitlines()]


def test_it_is_ready_once_the_store_has_answered_and_keeps_batches_in_an_outage(machines, minio):
    with SlowLink(minio.port) as link:
        env = {**minio.env, **TOKEN, "AWS_ENDPOINT_URL": link.url}
        a = machines(store="s3://made-late/x", env=env | {"SESSYNC_KEY": Key.generate().text})
        with a.daemon(*FLAGS) as daemon:
            wait_until(lambda: "made-late" in daemon.log)
            assert [fetch(daemon, path)[0] for path in ("/readyz", "/healthz")] == [503, 200]

            minio.client.create_bucket(Bucket="made-late")
            wait_until(lambda: fetch(daemon, "/readyz")[0] == 200)

            link.down = True
            head, entry = {"tenant": "acme", "session_id": "s"}, {"type": "user", "uuid": "u"}
            assert fetch(daemon, "/v1/store/append", head, entry)[0] == 503
            wait_until(lambda: not json.loads(fetch(daemon, "/v1/status")[1])["store_up"])
            assert json.loads(fetch(daemon, "/v1/status")[1])["waiting_entries"] == 1
            assert fetch(daemon, "/readyz")[0] == 200
            link.down = False
        assert json.loads(a.sessync("list", "--json").stdout)[0]["id"] == "s"


def test_a_restore_gives_the_note_requests_are_logged_and_bad_ones_explained(machines):
    a, b = machines("a"), machines("b", env=TOKEN)
    session = Session(settings_of(a), a.project()).say("a secret")
    told = {"type": "prompt_snapshot", "text": f"Memory is in {session.path.parent}/memory/"}
    session.append(encode({"attachment": told}))
    flush(Host(settings_of(a)))
    with b.daemon(*FLAGS, "--agent-claude-dir", "/home/agent/.claude") as daemon:
        reply = fetch(daemon, "/v1/restore", {"session_id": session.id, "cwd": "/workspace"})
        assert "/home/agent/.claude/projects/-workspace/memory/" in json.loads(reply[1])["note"]
        assert fetch(daemon, "/v1/flush", {})[0] == 200
        assert fetch(daemon, "/v1/flush", {"session_id": "unknown"})[0] == 404

        for lines, words in (
            (["text"], "first line"),
            ([{"tennant": "acme"}], "tennant"),
            ([{"tenant": "", "session_id": "s"}], "tenant's name"),
            ([{"project_key": "p"}, {"type": "user"}], "session id is empty"),
            ([{"session_id": "s", "cwd": "."}], "absolute"),
            ([{"session_id": "s"}, {"type": "user"}, 7], "Line 3"),
        ):
            status, text = fetch(daemon, "/v1/store/append", *lines)
            assert (status, words in text) == (400, True), text
    logged = [(line["event"], line["id"]) for line in events(daemon.log) if "id" in line]
    assert {
        ("served a restore request", session.id),
        ("served a flush request", None),
        ("a flush request failed", "unknown"),
    } <= set(logged)
    assert "a secret" not in daemon.log


@pytest.mark.parametrize("flags", [("--ref", "pr-1"), ("--key-file", "missing")])
def test_the_last_fatal_line_is_json_too(machines, flags):
    done = machines().sessync("daemon", *flags, env={"SESSYNC_LOG_FORMAT": "json"}, check=False)
    last = events(done.stderr)[-1]
    assert (last["level"], last["exit_code"]) == ("error", done.returncode)
    assert last["error"]
