"""HTTP/1.1 connections to one server, kept open between requests."""

import functools
import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

import httptools

from sessync.backends.limits import check_readable
from sessync.backends.s3.requests import PIECE_BYTES, STEP_SECONDS, Steps, note_progress
from sessync.backends.s3.route import Server
from sessync.system.sockets import socket_options

if TYPE_CHECKING:
    from ssl import SSLContext

A = TypeVar("A")
T = TypeVar("T")

CONNECT_SECONDS, READ_SECONDS, MOST_IDLE = 30, 60, 64
FAILURES = (OSError, ValueError, httptools.HttpParserError, httptools.HttpParserUpgrade)
_CALL_BYTES = 2 * PIECE_BYTES
_FRAMING_BYTES = 1 << 20
"""Room for a reply's headers and chunk sizes, beside its body."""


class _Reply:
    """Filled in by the parser."""

    def __init__(self) -> None:
        self._headers: dict[bytes, bytes] = {}
        self.pieces: list[bytes] = []
        self.status, self.is_whole, self.keeps_alive = 0, False, False
        self.on_header, self.on_body = self._headers.__setitem__, self.pieces.append
        self.parser = httptools.HttpResponseParser(self)

    def headers(self) -> dict[bytes, bytes]:
        """By their names in lower case."""
        return dict(zip(map(bytes.lower, self._headers), self._headers.values(), strict=True))

    def on_headers_complete(self) -> None:
        if self.status:
            raise ValueError("a second reply to one request")
        self.status = self.parser.get_status_code()

    def on_message_complete(self) -> None:
        self.is_whole, self.keeps_alive = True, self.parser.should_keep_alive()


class Connections:
    """Safe to share between threads. ``on_reply`` is given the date of every reply."""

    def __init__(self, server: Server, on_reply: Callable[[str], None]) -> None:
        self.server, self._on_reply, self._lock = server, on_reply, threading.Lock()
        self._idle: list[socket.socket] = []
        weakref.finalize(self, _close_all, self._idle)

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, name: str
    ) -> Steps[tuple[int, bytes]]:
        """Return the reply's status and body. ``name`` stands for it if it is too large.

        Makes one try, and raises one of ``FAILURES`` unless the reply is known to be whole.
        """
        lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
        if not "".join(lines).isprintable():
            raise ValueError("a header isn't one line of text")
        head = "\r\n".join([*lines, "", ""]).encode("ascii")
        if not (connection := self._idle_connection()):
            yield True
            connection = self._connect()
        reply, with_head = _Reply(), max(0, _CALL_BYTES - len(head))
        try:
            yield from _write(connection, memoryview(head + body[:with_head]))
            yield from _write(connection, memoryview(body)[with_head:])
            yield from self._read(connection, reply, name)
        except BaseException:
            connection.close()
            raise
        finally:
            # They refer to each other, and the body must not wait for a collection.
            del reply.parser
        if reply.keeps_alive and reply.status >= 200 and len(self._idle) < MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reply.status, b"".join(reply.pieces)

    def close(self) -> None:
        """Close the idle connections. Requests may still be sent."""
        with self._lock:
            _close_all(self._idle)

    def _read(self, connection: socket.socket, reply: _Reply, name: str) -> Steps[None]:
        received = 0
        while not reply.is_whole:
            if not (data := (yield from _patiently(connection.recv, _CALL_BYTES))):
                raise ConnectionError
            check_readable(name, (received := received + len(data)) - _FRAMING_BYTES)
            had_headers = bool(reply.status)
            reply.parser.feed_data(data)
            if reply.status and not had_headers:
                headers = reply.headers()
                self._on_reply(headers.get(b"date", b"").decode("latin-1"))
                check_readable(name, int(headers.get(b"content-length", 0)))

    def _idle_connection(self) -> socket.socket | None:
        with self._lock:
            while self._idle:
                connection, closed = self._idle.pop(), select.poll()
                closed.register(connection, select.POLLIN)
                if not closed.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self) -> socket.socket:
        server, address = self.server, urlsplit(f"//{self.server.host}")
        tls = None
        if server.uses_tls:
            with self._lock:
                tls = _tls(server.authorities, os.stat(server.authorities).st_ctime_ns)
        port = address.port or (443 if tls else 80)
        connection = socket.create_connection((address.hostname, port), CONNECT_SECONDS)
        for option in socket_options():
            connection.setsockopt(*option)
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=address.hostname)
        connection.settimeout(STEP_SECONDS)
        return connection


def _write(connection: socket.socket, data: memoryview) -> Steps[None]:
    while data:
        sent = yield from _patiently(connection.send, data[:_CALL_BYTES])
        data = data[sent:]


def _patiently(call: Callable[[A], T], argument: A) -> Steps[T]:
    """Send or receive once, in as many steps as that takes, up to ``READ_SECONDS``."""
    until = time.monotonic() + READ_SECONDS
    while True:
        try:
            result = call(argument)
        except TimeoutError as error:
            if error.errno or time.monotonic() > until:  # With a number, it is the kernel's.
                raise
            yield False
        else:
            note_progress()
            yield False
            return result


@functools.lru_cache(2)
def _tls(authorities: str, _changed_at: int) -> "SSLContext":
    """Checks certificates and host names. Loading the authorities costs more than a handshake."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authorities)
    return context


def _close_all(connections: list[socket.socket]) -> None:
    while connections:
        connections.pop().close()
