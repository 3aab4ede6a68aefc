"""Tell ``status`` and the log that code is waiting with a session that was pulled."""

import time
from collections.abc import Iterable

from sessync import log
from sessync.errors import StoreUnavailableError
from sessync.store import code
from sessync.sync.local.batch import each
from sessync.sync.local.host import Host

_LATER_LOOKS = (10, 70)
"""Seconds after a pull. Code is saved after its turn's card, and a large snapshot well after."""


class CodeNews:
    """It reads the store and asks git, and changes no checkout. For one thread."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._due: dict[str, list[float]] = {}

    def look(self, pulled: Iterable[str]) -> None:
        """Call after each poll. A store with no code costs one request for a poll that pulled."""
        host, now = self._host, time.monotonic()
        if (pulled := list(pulled)) and (host.settings.code or code.holds_any(host.store)):
            self._due |= {name: [now, *(now + gap for gap in _LATER_LOOKS)] for name in pulled}
        due = [name for name, times in self._due.items() if times[0] <= now]
        failed = each(host, due, self._look_at, str, recorded=None).failed if due else {}
        for error in failed.values():  # Any other failure is told when the code is asked for.
            if isinstance(error, StoreUnavailableError):
                raise error
        later = {name: [at for at in times if at > now] for name, times in self._due.items()}
        self._due = {name: times for name, times in later.items() if times}

    def _look_at(self, session_id: str) -> None:
        from sessync.sync.pull.code import look_for_waiting

        if look_for_waiting(self._host, session_id):
            log.info("code is waiting; `sessync status` says where", id=session_id)
