"""Options for a connection to the store, some of which not every system has."""

import functools
import socket

_UNSENT_BYTES = 128 << 10


@functools.cache
def socket_options() -> tuple[tuple[int, int, int], ...]:
    """No delay, keep-alive, and a limit on unsent bytes, so that a writer sees its progress.

    Bytes that are under way don't count against the limit, so it costs no speed.
    """
    usual = (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    try:
        small_queue = (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        with socket.socket() as trial:
            trial.setsockopt(*small_queue)
    except (AttributeError, OSError):
        return usual
    return *usual, small_queue
