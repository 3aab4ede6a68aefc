"""Connections that go silent, told apart from a link or a server that is only slow."""

import contextlib
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sessync.backends.base import MissingObjectError
from sessync.backends.s3 import requests
from sessync.backends.s3.backend import S3Backend
from sessync.config import load_settings
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until

SILENCE = 0.5
LARGE = random.Random(0).randbytes(3 << 20)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(requests, "SILENCE_SECONDS", SILENCE)


def soon(job, *args):
    """Fail well before a socket's own timeout would end the wait."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(job, *args).result(20)
    finally:
        pool.shutdown(wait=False)


def test_every_kind_of_request_gets_past_silent_connections(bucket, open_s3):
    with SlowLink(bucket.server.port, rtt_ms=20) as link, ThreadPoolExecutor(6) as pool:
        backend = open_s3(bucket, endpoint=link.url)

        def after_a_change_of_network(job, *args):
            list(pool.map(backend.list, "abcdef"))  # More idle connections than botocore retries.
            link.go_silent()
            return soon(job, *args)

        after_a_change_of_network(backend.put, "large", LARGE)
        assert after_a_change_of_network(backend.get, "large") == LARGE
        assert after_a_change_of_network(backend.list, "").names == ["large"]
        after_a_change_of_network(backend.delete, ["large"])
        with pytest.raises(MissingObjectError):
            after_a_change_of_network(backend.get, "large")


def test_a_download_that_goes_silent_halfway_is_fetched_again(bucket, open_s3):
    bucket.write("large", LARGE)
    with SlowLink(bucket.server.port, mbit=40) as link, ThreadPoolExecutor(1) as pool:
        download = pool.submit(soon, open_s3(bucket, endpoint=link.url).get, "large")
        wait_until(lambda: link.bytes["down"])
        link.go_silent()
        assert download.result() == LARGE


def test_transfers_that_queue_on_a_slow_link_are_sent_once(bucket, open_s3):
    with SlowLink(bucket.server.port, mbit=12) as link:
        backend = open_s3(bucket, endpoint=link.url)
        backend.put("large", LARGE)
        assert backend.get("large") == LARGE
    assert (link.requests["PUT"], link.requests["GET"]) == (1, 1)


class SlowToStore(BaseHTTPRequestHandler):
    """Lists at once. It takes an upload at its own pace, and answers after a delay."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.reply(b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")

    def do_PUT(self):
        self.server.puts.append(self.path)
        left = int(self.headers["Content-Length"])
        while left and (piece := self.rfile.read(min(left, 1 << 15))):
            left -= len(piece)
            time.sleep(0.02)
        time.sleep(self.server.delay)
        self.reply(b"")

    def reply(self, body):
        with contextlib.suppress(OSError):
            self.send_response_only(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowToStore) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        server.puts, server.delay = [], 0
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.backend = S3Backend(load_settings(store="s3://bucket", endpoint=endpoint))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_upload_that_keeps_moving_is_sent_once(server):
    server.backend.put("a", LARGE)
    assert server.puts == ["/bucket/a"]


def test_a_slow_server_is_waited_for_and_then_spared_repeats(server):
    server.delay = 4 * SILENCE

    def times_sent():
        server.puts.clear()
        server.backend.put("a", b"x")
        return len(server.puts)

    wait_until(lambda: times_sent() > 1)
    assert times_sent() == 1


def test_an_attempt_that_was_overtaken_sends_nothing_more(bucket, open_s3):
    before = set(threading.enumerate())
    with SlowLink(bucket.server.port) as link:
        backend = open_s3(bucket, endpoint=link.url)
        backend.list("")
        link.go_silent()
        soon(backend.put, "a", b"x")
        backend.delete(["a"])
        link.cut()  # botocore would now retry the first attempt.
        started = set(threading.enumerate()) - before
        wait_until(lambda: not [t for t in started if "s3-request" in t.name and t.is_alive()])
    assert bucket.names() == []
