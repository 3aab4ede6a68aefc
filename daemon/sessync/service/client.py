"""Call the daemon over its Unix socket.

A person waits for this at each resume, and importing ``http.client`` takes a tenth of that wait. A
request of HTTP/1.0 needs none of it: the reply is not chunked, and ends with the connection.
"""

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Any

from sessync import errors
from sessync.errors import SessyncError
from sessync.settings import Settings
from sessync.sync.local.state_dir import DAEMON_LOCK, socket_in, state_directory


def socket_path(settings: Settings) -> Path:
    return socket_in(state_directory(settings))


def call(
    settings: Settings,
    method: str,
    path: str,
    body: dict[str, Any] | None = None,
    timeout: float = 30,
) -> dict[str, Any] | None:
    """Return the reply, or ``None`` if no daemon listens. Its errors are raised as their class."""
    return call_at(socket_path(settings), method, path, body, timeout)


def ask_to_poll(settings: Settings) -> None:
    """Have the daemon poll at once, if one listens. This waits for no poll, and never fails."""
    with contextlib.suppress(SessyncError):
        call(settings, "POST", "/v1/poll", timeout=1)


def daemons_on_other_stores(settings: Settings) -> list[str]:
    """A warning for each daemon that mirrors this config dir to a store that is not the set one."""
    warnings, own = [], state_directory(settings)
    for lock in settings.state_dir.glob(f"*/{DAEMON_LOCK}"):
        with contextlib.suppress(SessyncError):
            address = socket_in(lock.parent)
            status = lock.parent != own and call_at(address, "GET", "/v1/status", None, 2)
            if status and status["claude_dir"] == str(settings.claude_dir):
                warnings.append(
                    f"A daemon (pid {status['pid']}) still mirrors to {status['store']}, and not "
                    f"to {settings.store}. Run `sessync service install`, or restart that daemon."
                )
    return warnings


def call_at(
    address: Path, method: str, path: str, body: dict[str, Any] | None, timeout: float
) -> dict[str, Any] | None:
    data = json.dumps(body).encode() if body else b""
    head = f"{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            if address.stat().st_uid != os.getuid():
                return None
            connection.connect(os.fspath(address))
        except OSError:
            return None
        try:
            connection.sendall(head.encode() + data)
            with connection.makefile("rb") as response:
                headers, _, content = response.read().partition(b"\r\n\r\n")
            reply: dict[str, Any] = json.loads(content)
        except TimeoutError:
            raise SessyncError(
                f"The daemon did not answer within {timeout:g} s. See `sessync status`."
            ) from None
        except (OSError, ValueError):
            raise SessyncError("The daemon stopped before it answered. Try again.") from None
    if headers.split()[1] != b"200":
        raise getattr(errors, reply["kind"], SessyncError)(reply["error"])
    return reply


def error_reply(error: SessyncError) -> dict[str, Any]:
    """The form in which the daemon sends an error."""
    kind = next(cls for cls in type(error).__mro__ if cls.__module__ == errors.__name__)
    return {"error": str(error), "kind": kind.__name__, "exit_code": error.exit_code}
