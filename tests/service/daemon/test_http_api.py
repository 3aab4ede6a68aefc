import json
import re
import stat
import urllib.error
import urllib.request
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sessync.errors import NoSuchSessionError, SessionLiveError, StoreUnavailableError, UsageError
from sessync.service.client import call, socket_path
from sessync.sync.local.host import Host
from sessync.sync.push.flush import flush
from tests.support.desk import Session, claim, settings_of
from tests.support.machine import Machine
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until

LISTEN = ("--listen", "127.0.0.1:0", "--no-follow")


def fetch(daemon, path, token=None, body=None):
    port = re.search(r"port=(\d+)", daemon.log)[1]
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers)
    try:
        reply = urllib.request.urlopen(request, timeout=30)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode()


def metrics(daemon):
    families = text_string_to_metric_families(fetch(daemon, "/metrics")[1])
    return {family.name: sum(sample.value for sample in family.samples) for family in families}


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    root = tmp_path_factory.mktemp("api")
    return Machine(root / "a", env={"SESSYNC_STORE": root / "store"})


@pytest.fixture(scope="module")
def daemon(a):
    with a.daemon(*LISTEN, env={"SESSYNC_TOKEN": "open-sesame\n"}) as daemon:
        yield daemon


@pytest.fixture
def settings(a, daemon):
    return settings_of(a)


def test_on_tcp_only_v1_needs_the_token(daemon):
    assert [fetch(daemon, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    for token, status in ((None, 401), ("wrong", 401), ("sésame", 401), ("open-sesame", 200)):
        assert fetch(daemon, "/v1/status", token)[0] == status
        assert fetch(daemon, "/v1/flush", token, b"")[0] == status
    assert "open-sesame" not in daemon.log


def test_the_socket_is_private_and_short_whatever_the_state_folder(settings, tmp_path):
    for path in (socket_path(settings), socket_path(settings).parent):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    deep = replace(settings, state_dir=tmp_path / ("long" * 40))
    assert len(str(socket_path(deep))) < 100
    assert call(deep, "GET", "/healthz") is None


def test_a_flush_answers_once_durable_and_the_session_is_listed(a, settings):
    session = Session(settings, a.project("listed")).say("hello").append(b'{"torn')
    reply = call(settings, "POST", "/v1/flush", {"session_id": session.id})
    assert reply == {"durable": True, "session_id": session.id, "warnings": []}
    assert session.is_stored()
    (listed,) = call(settings, "GET", f"/v1/sessions?limit=5&cwd={a.home}/listed")["sessions"]
    assert (listed["id"], listed["title"]) == (session.id, "hello")
    (hit,) = call(settings, "GET", f"/v1/search?text=ELL&cwd={a.home}/listed")["hits"]
    assert (hit["id"], hit["excerpt"], hit["highlight"]) == (session.id, "hello", [1, 4])


def test_restore_brings_a_session_unless_it_is_live(a, settings, machines):
    b = machines(store=settings.store)
    session = Session(settings_of(b), b.project()).say("on b")
    flush(Host(settings_of(b)))
    body = {"session_id": session.id[:8], "cwd": str(a.project("here"))}
    assert call(settings, "POST", "/v1/restore", body)["transcript"] == str(
        a.transcript(session.id)
    )

    session.say("more")
    flush(Host(settings_of(b)))
    claim(a.claude_dir, session.id)
    with pytest.raises(SessionLiveError):
        call(settings, "POST", "/v1/restore", body)


@pytest.mark.parametrize(
    ("method", "path", "body", "kind", "says"),
    [
        ("POST", "/v1/flush", {"session_id": "../nope"}, NoSuchSessionError, "Check the id"),
        ("POST", "/v1/flush", {"sessionId": "x"}, UsageError, "unknown field"),
        ("POST", "/v1/flush", {"session_id": " "}, UsageError, "session_id"),
        ("POST", "/v1/restore", None, UsageError, "Give one of"),
        ("POST", "/v1/restore", {"latest": True, "cwd": "."}, UsageError, "absolute"),
        ("POST", "/v1/restore", {"ref": "none", "cwd": "/w"}, NoSuchSessionError, "no session"),
        ("GET", "/v1/sessions?limit=-1", None, UsageError, "limit"),
        ("GET", "/v1/flush", None, UsageError, "Not Allowed"),
    ],
)
def test_errors_come_back_as_their_class(settings, method, path, body, kind, says):
    with pytest.raises(kind, match=says):
        call(settings, method, path, body)


@pytest.mark.parametrize(
    ("body", "status"), [(b"{", 400), (b"\xff", 400), (b" " * 70_000, 413)], ids=range(3)
)
def test_a_bad_body_is_refused_in_json(daemon, body, status):
    code, text = fetch(daemon, "/v1/flush", "open-sesame", body)
    assert (code, json.loads(text)["exit_code"]) == (status, 2)


def test_an_outage_shows_in_metrics_and_flushes_but_not_in_health(machines, bucket):
    a = machines(store=bucket)
    with SlowLink(bucket.server.port) as link, a.daemon(*LISTEN, "--endpoint", link.url) as daemon:
        assert fetch(daemon, "/v1/status", "any")[0] == 403
        link.down = True
        session = Session(settings_of(a), a.project()).say("offline")
        with pytest.raises(StoreUnavailableError):
            call(settings_of(a, AWS_ENDPOINT_URL=link.url), "POST", "/v1/flush")
        wait_until(lambda: metrics(daemon)["sessync_store_up"] == 0)
        wait_until(lambda: metrics(daemon)["sessync_unsent_bytes"] == session.path.stat().st_size)
        seen = metrics(daemon)
        assert min(seen[f"sessync_{n}"] for n in ("lag_seconds", "errors", "requests")) > 0
        assert fetch(daemon, "/healthz")[0] == 200

        link.down = False
        session.wait_until_stored()
        wait_until(lambda: metrics(daemon)["sessync_lag_seconds"] == 0)
        assert metrics(daemon)["sessync_unsent_bytes"] == metrics(daemon)["sessync_forks"] == 0
