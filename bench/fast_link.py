"""A relay that holds 1 Gbit/s and leaves the cores to the programs that are measured.

It delays, caps and counts as ``SlowLink`` does, which copies every byte through Python and can't
keep up with many connections at this rate. Here bytes wait in a pipe, and never leave the kernel.
"""

import collections
import contextlib
import fcntl
import os
import queue
import socket
import threading
import time

from tests.support.slow_link import REQUEST_LINE

_PIECE_BYTES = 256 << 10
_PIECES_QUEUED = 2
_PEEK_BYTES = 4096


class FastLink:
    """Serves until its process ends. Linux only."""

    def __init__(self, upstream_port: int, rtt_ms: float, mbit: float) -> None:
        self._upstream, self._delay = ("127.0.0.1", upstream_port), rtt_ms / 2000
        self._seconds_per_byte = 8 / (mbit * 1e6)
        self._busy_until, self._lock = {"up": 0.0, "down": 0.0}, threading.Lock()
        self.reset()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        _start(self._accept)

    def reset(self) -> None:
        self.requests: collections.Counter[str] = collections.Counter()
        self.bytes = {"up": 0, "down": 0}

    def _accept(self) -> None:
        while True:
            _start(self._serve, self._listener.accept()[0])

    def _serve(self, host: socket.socket) -> None:
        with host, socket.create_connection(self._upstream) as store:
            for end in (host, store):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            up = _start(self._relay, "up", host, store)
            self._relay("down", store, host)
            up.join()

    def _relay(self, way: str, source: socket.socket, sink: socket.socket) -> None:
        outlet, inlet = os.pipe()
        with contextlib.suppress(PermissionError):  # A small pipe only costs more calls.
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIECE_BYTES)
        pieces: queue.Queue[tuple[float, int] | None] = queue.Queue(_PIECES_QUEUED)
        delivery = _start(_deliver, pieces, outlet, sink)
        with contextlib.suppress(OSError):
            # A splice that waited for bytes would keep the pipe locked, so the peek waits.
            while head := source.recv(_PEEK_BYTES, socket.MSG_PEEK):
                size = os.splice(source.fileno(), inlet, _PIECE_BYTES)
                pieces.put((self._admit(way, head, size), size))
        pieces.put(None)
        delivery.join()
        os.close(inlet)

    def _admit(self, way: str, head: bytes, size: int) -> float:
        """Count a piece, and return when it reaches the other end."""
        with self._lock:
            if way == "up" and (request := REQUEST_LINE.match(head)):
                self.requests["LIST" if b"list-type=" in request[2] else request[1].decode()] += 1
            self.bytes[way] += size
            start = max(self._busy_until[way], time.monotonic())
            self._busy_until[way] = start + size * self._seconds_per_byte
            return self._busy_until[way] + self._delay


def _deliver(pieces: queue.Queue, outlet: int, sink: socket.socket) -> None:
    """Pass each piece on when it is due, until ``None`` comes. Closes the pipe's outlet."""
    arriving = iter(pieces.get, None)
    with contextlib.suppress(OSError):
        for due, size in arriving:
            time.sleep(max(0, due - time.monotonic()))
            left = size
            while left:
                left -= os.splice(outlet, sink.fileno(), left)
        sink.shutdown(socket.SHUT_WR)
    os.close(outlet)
    for _ in arriving:  # After a failure, so that the sender isn't left waiting for room.
        pass


def _start(work, *arguments) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
