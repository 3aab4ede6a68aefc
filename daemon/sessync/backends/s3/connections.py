"""HTTP connections to one server, kept open between requests."""

import functools
import http.client
import select
import ssl
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from sessync.backends.s3.requests import PIECE_BYTES, Upload, read_body
from sessync.backends.s3.route import Server
from sessync.system.sockets import socket_options

CONNECT_SECONDS, READ_SECONDS, MOST_IDLE = 30, 60, 64
FAILURES = (OSError, ValueError, http.client.HTTPException)


class Connections:
    """Safe to share between threads. ``on_reply`` is given the headers of every reply."""

    def __init__(self, server: Server, on_reply: Callable[[Any], None]) -> None:
        self.server, self._on_reply, self._lock = server, on_reply, threading.Lock()
        self._idle: list[http.client.HTTPConnection] = []
        weakref.finalize(self, _close_all, self._idle)

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, name: str
    ) -> tuple[int, bytes]:
        """Return the status and the whole body, which is that of the object ``name``.

        Makes one try, and raises one of ``FAILURES`` if there is no whole reply.
        """
        connection = self._connection()
        try:
            connection.request(method, target, Upload(body) if body else body, headers)
            with connection.getresponse() as reply:
                self._on_reply(reply.headers)
                data = read_body(reply.read1, reply.length or 0, name)
                if reply.length:
                    raise http.client.IncompleteRead(b"", reply.length)
        except BaseException:
            connection.close()
            raise
        if connection.sock and len(self._idle) < MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reply.status, data

    def close(self) -> None:
        """Close the idle connections. Requests may still be sent."""
        with self._lock:
            _close_all(self._idle)

    def _connection(self) -> http.client.HTTPConnection:
        with self._lock:
            while self._idle:
                connection, closed = self._idle.pop(), select.poll()
                closed.register(connection.sock, select.POLLIN)
                if not closed.poll(0):
                    return connection
                connection.close()
            host, authorities = self.server.host, self.server.authorities
            options: dict[str, Any] = {"timeout": CONNECT_SECONDS, "blocksize": PIECE_BYTES}
            if self.server.uses_tls:
                connection = http.client.HTTPSConnection(host, context=_tls(authorities), **options)
            else:
                connection = http.client.HTTPConnection(host, **options)
        connection.connect()
        connection.sock.settimeout(READ_SECONDS)
        for option in socket_options():
            connection.sock.setsockopt(*option)
        return connection


@functools.cache
def _tls(authorities: str) -> ssl.SSLContext:
    """Checks certificates and host names. Loading the authorities costs more than a handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authorities)
    return context


def _close_all(connections: list[http.client.HTTPConnection]) -> None:
    while connections:
        connections.pop().close()
