"""Find out whether a service that was just started does its job."""

import contextlib
import time
from typing import Any

from sessync.errors import SessyncError, StoreUnavailableError
from sessync.service import client
from sessync.service.setup.managers import Service
from sessync.settings import Settings

START_SECONDS = 15
"""For the daemon to answer at all."""
_STORE_SECONDS = 45
"""For it to have tried the store, which covers a helper for credentials and a first reply."""


def require_no_other_daemon(settings: Settings, service: Service) -> None:
    """One that was started by hand would keep the service out, and answer in its place."""
    if (status := daemon_status(settings)) and not service.is_active():
        raise SessyncError(
            f"A daemon that isn't the service is running (pid {status['pid']}). "
            "Stop it, then install the service."
        )


def confirm(settings: Settings, service: Service) -> dict[str, Any] | None:
    """Return the daemon's status once it reaches the store, and raise if it doesn't.

    ``None`` if the service runs, and neither could be learned in time.
    """
    began, status = time.monotonic(), None
    while time.monotonic() - began < (_STORE_SECONDS if status else START_SECONDS):
        status = daemon_status(settings)
        if status and status["store_up"]:
            return status
        if status and status["ready"] and (cause := store_problem(status)):
            raise StoreUnavailableError(
                f"The service runs, but doesn't reach the store: {cause}\n"
                "It keeps trying. It has none of this shell's keys, and no terminal."
            )
        time.sleep(0.2)
    if not service.is_active():
        raise SessyncError(f"The service has stopped again. See {service.where_logs_are}.")
    return None


def daemon_status(settings: Settings) -> dict[str, Any] | None:
    with contextlib.suppress(SessyncError):  # It may be stopping, or starting.
        return client.call(settings, "GET", "/v1/status")
    return None


def store_problem(status: dict[str, Any]) -> str | None:
    """The daemon's last error with the store as a whole."""
    return str(failure["message"]) if (failure := status["failing"].get("")) else None
