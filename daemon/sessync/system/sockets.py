"""Socket options that not every system has."""

import socket

_UNSENT_BYTES = 128 << 10


def small_send_queue() -> list[tuple[int, int, int]]:
    """Options that keep the kernel from taking megabytes at once, so that a writer sees progress.

    Bytes that are under way don't count against the limit, so it costs no speed.
    """
    try:
        option = (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        with socket.socket() as trial:
            trial.setsockopt(*option)
    except (AttributeError, OSError):
        return []
    return [option]
