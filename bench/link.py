"""The network between a host and MinIO, run in a process of its own so that the harness's work
never delays a packet."""

import enum
import select
import socket
import socketserver
import threading
import time
from dataclasses import dataclass
from multiprocessing.managers import BaseManager
from urllib.parse import unquote

from bench.fast_link import FastLink
from tests.support.slow_link import SlowLink


class Shape(enum.Enum):
    """A round trip in milliseconds, and Mbit/s each way, where 0 means no cap."""

    CAPPED = 30, 100
    UNCAPPED = 30, 0
    GIGABIT = 2, 1000
    LOOPBACK = None
    """Straight to MinIO. A relay would slow the faster tool most, so nothing counts requests."""
    INSTANT = 0, 0
    """Only counts."""

    def __str__(self) -> str:
        if self is Shape.LOOPBACK:
            return "loopback, no cap"
        rtt, mbit = self.value
        cap = f"{mbit / 1000:g} Gbit/s" if mbit >= 1000 else f"{mbit} Mbit/s"
        return f"{rtt} ms, {cap if mbit else 'no cap'}"


@dataclass(frozen=True, slots=True)
class Traffic:
    """Bytes include HTTP's own."""

    requests: int
    puts: int
    sent: int
    received: int


@dataclass(frozen=True, slots=True)
class Stored:
    """A PUT, and when MinIO confirmed it, by ``time.monotonic``, which processes share."""

    path: str
    body: bytes
    at: float


class Link:
    def __init__(self, port: int, shape: Shape, tapped: bool = False) -> None:
        self._tap = _Tap(port) if tapped else None
        relay = FastLink if shape is Shape.GIGABIT else SlowLink
        self._link = relay(self._tap.server_address[1] if self._tap else port, *shape.value)

    def url(self) -> str:
        return self._link.url

    def traffic(self) -> Traffic:
        """What has passed since the last call."""
        requests, size = self._link.requests, self._link.bytes
        self._link.reset()
        return Traffic(requests.total(), requests["PUT"], size["up"], size["down"])

    def stored(self) -> list[Stored]:
        """On a tapped link, the PUTs since the last call."""
        log = self._tap.stored
        return [log.pop(0) for _ in range(len(log))]


class NoLink:
    """Stands in for the link of ``Shape.LOOPBACK``."""

    def __init__(self, url: str) -> None:
        self._url = url

    def url(self) -> str:
        return self._url

    def traffic(self) -> None:
        return None


class Network(BaseManager):
    """``Network().Link(...)`` makes a link in the network's process, and returns its proxy."""


Network.register("Link", Link)


class _Tap(socketserver.ThreadingTCPServer):
    """Sits at the store's end of a link, and records each PUT that succeeds."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _TappedConnection)
        self.upstream_port = upstream_port
        self.stored: list[Stored] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _TappedConnection(socketserver.BaseRequestHandler):
    server: _Tap

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as store:
            for end in (store, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self._relay(self.request, store)
            except ConnectionError:
                return

    def _relay(self, host: socket.socket, store: socket.socket) -> None:
        request = bytearray()
        while True:
            source = select.select([host, store], [], [])[0][0]
            if not (data := source.recv(1 << 18)):
                return
            if source is host:
                request += data
            elif data.startswith(b"HTTP/1.1 ") and not data.startswith(b"HTTP/1.1 100"):
                if request.startswith(b"PUT ") and data.startswith(b"HTTP/1.1 200"):
                    head, _, body = bytes(request).partition(b"\r\n\r\n")
                    path = unquote(head.split()[1])
                    self.server.stored.append(Stored(path, body, time.monotonic()))
                request.clear()
            (store if source is host else host).sendall(data)
