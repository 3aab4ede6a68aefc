"""One pass through every dependency, for ``.ci/versions``. `make test` covers each more deeply."""

import json
import subprocess
import urllib.request

from tests.support.desk import Session, settings_of
from tests.support.s3 import free_port
from tests.support.wait import wait_until


def fetch(url):
    with urllib.request.urlopen(url, timeout=30) as reply:
        return reply.read().decode()


def test_two_hosts_share_an_encrypted_bucket(machines, bucket, model):
    a, b = machines(store=bucket), machines(store=bucket)
    a.sessync("init")
    b.env["SESSYNC_KEY"] = a.sessync("key", "show").stdout
    session, address = Session(settings_of(a), a.project()), f"127.0.0.1:{free_port()}"
    session.say("before the daemon")
    with a.daemon("--listen", address, "--log-format", "json") as daemon:
        session.say("while it runs").wait_until_stored()
        assert "sessync_" in fetch(f"http://{address}/metrics")
        checks = {c["check"]: c["level"] for c in json.loads(a.sessync("doctor", "--json").stdout)}
        assert [checks[name] for name in ("access", "key", "watches", "service")] == ["ok"] * 4
    assert {json.loads(line)["level"] for line in daemon.log.splitlines()} == {"info"}

    assert session.id[:8] in b.sessync("list").stdout
    assert "it runs" in b.sessync("show", session.id).stdout
    b.sessync("restore", session.id, "--cwd", b.project())
    model.rules["on b"] = [{"text": "**Done.**\n```python\npass\n```"}]
    b.sessync("run", "--", "claude", "-p", "on b", "--resume", session.id, cwd=b.project())
    assert "on b" in session.stored().decode()

    with b.popen("sessync", "ui", stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = wait_until(ui.stdout.readline).strip()
            assert session.id in fetch(link)
            page = fetch(f"{link.replace('/?', '/session?')}&id={session.id}")
            assert "<strong>Done.</strong>" in page
        finally:
            ui.terminate()
