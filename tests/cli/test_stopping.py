"""What a signal does to a command while a request to the store hangs."""

import contextlib
import http.client
import signal
import subprocess
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.support.agent import agent, started
from tests.support.scenes import start_session
from tests.support.wait import wait_until


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.hangs_on and self.server.hangs_on in self.path:
            self.server.is_hanging.set()
            self.server.is_closed.wait()
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        ) as s3:
            s3.request(self.command, self.path, body, dict(self.headers))
            reply = s3.getresponse()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())

    do_PUT = do_DELETE = do_GET  # noqa: N815


@pytest.fixture
def relay(bucket):
    """Passes requests on to the bucket, but never answers one whose path holds ``hangs_on``."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as server:
        server.upstream, server.hangs_on = bucket.server.port, None
        server.is_hanging, server.is_closed = threading.Event(), threading.Event()
        server.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.is_closed.set()
        server.shutdown()


@pytest.fixture
def a(machines, bucket, relay):
    # A runner that is started in the background ignores Ctrl-C, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield machines(store=bucket, env=relay.env)
    signal.signal(signal.SIGINT, before)


def status_after(number, process, relay):
    try:
        assert relay.is_hanging.wait(60)
        process.send_signal(number)
        return process.wait(20)  # A request is given up only after minutes.
    finally:
        process.kill()


def test_ctrl_c_ends_a_sync(a, relay):
    for seed in range(2):
        start_session(a, seed=seed)
    relay.hangs_on = "/sessions/sessions/"
    with a.popen("sessync", "sync", stderr=subprocess.PIPE, text=True) as process:
        assert status_after(signal.SIGINT, process, relay) == 1
        assert process.stderr.read().endswith("\nAborted!\n")


def test_ctrl_c_ends_the_page_and_leaves_no_copy(a, relay):
    talk = start_session(a)
    a.sessync("sync")
    relay.hangs_on = f"/{talk.id}/"
    with a.popen("sessync", "ui", stdout=subprocess.PIPE, text=True) as process:
        link = urllib.parse.urlsplit(process.stdout.readline().strip())
        with contextlib.closing(http.client.HTTPConnection(link.netloc)) as browser:
            browser.request("GET", f"/session?{link.query}&id={talk.id}")
            assert status_after(signal.SIGINT, process, relay) == 0
    assert list((a.root / "tmp").iterdir()) == []


def test_sigterm_ends_a_daemon_that_is_reloading(machines, bucket, relay, tmp_path):
    a, config = (
        machines(store=None, env={**bucket.server.env, **relay.env}),
        tmp_path / "config.yaml",
    )
    config.write_text("store: ~/store")
    with a.daemon("--config", config) as daemon:
        config.write_text(f"store: {bucket.url}")
        relay.hangs_on = bucket.name
        daemon.process.send_signal(signal.SIGHUP)
        assert status_after(signal.SIGTERM, daemon.process, relay) == 0
    assert "reloaded the config" not in daemon.log, "It waited for the request to time out."


def test_no_signal_cuts_the_final_flush_of_run_short(a, relay):
    relay.hangs_on = "/sessions/sessions/"
    process, session = started(a, "--flush-deadline=3", *agent("say('unsent'); print(talk.id)"))
    with process:
        wait_until(lambda: not psutil.Process(process.pid).children())
        process.send_signal(signal.SIGINT)
        assert status_after(signal.SIGTERM, process, relay) == 4
        assert session in process.stderr.read()
