"""When the daemon polls: often while any host is at work, and seldom when all are quiet."""

import math
import time
from collections.abc import Callable, Iterable

from sessync import log
from sessync.claude.opened import opened_folders
from sessync.store import code
from sessync.sync.local.batch import each
from sessync.sync.local.host import Host
from sessync.sync.pull.follow import Follower

BUSY_SECONDS = 10
QUIET_SECONDS = 40
_QUIET_AFTER_SECONDS = 600
_LATER_LOOKS = (10, 70)
"""Seconds after a pull. Code is saved after its turn's card, and a large snapshot well after."""


class Poller:
    """``poll`` runs in one thread, which ``wake`` rouses. Any thread may call the rest."""

    def __init__(self, host: Host, wake: Callable[[], None]) -> None:
        self._host, self._wake, self._follower = host, wake, Follower(host)
        self._code_news = _CodeNews(host)
        self._active_at, self._is_slow = -math.inf, False
        self._opened = opened_folders(host.settings.claude_dir)

    def poll(self) -> None:
        self._code_news.look(self._follower.poll())

    def rest(self) -> float:
        """Seconds until the next poll."""
        if (chosen := self._host.settings.poll_seconds) is not None:
            return chosen
        quiet = min(self._follower.quiet_seconds(), abs(self._host.clock() - self._active_at))
        self._is_slow = quiet >= _QUIET_AFTER_SECONDS
        return QUIET_SECONDS if self._is_slow else BUSY_SECONDS

    def note_activity(self) -> None:
        """Someone is at work on this host, so a quiet spell is over."""
        self._active_at = self._host.clock()
        if self._is_slow:
            self._is_slow = False
            self._wake()

    def poll_now(self) -> None:
        """Poll, and look again for the places of sessions that have none."""
        self._active_at = self._host.clock()
        self._follower.reconsider()
        self._wake()

    def look_for_clones(self) -> None:
        """Poll if Claude Code has been opened in a new folder."""
        known, self._opened = self._opened, opened_folders(self._host.settings.claude_dir)
        if self._opened - known:
            self.poll_now()


class _CodeNews:
    """Tells ``status`` and the log that code is waiting with a session that was pulled.

    It reads the store and asks git, and changes no checkout. For one thread.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._due: dict[str, list[float]] = {}

    def look(self, pulled: Iterable[str]) -> None:
        """Call after each poll. A store with no code costs one request for a poll that pulled."""
        host, now = self._host, time.monotonic()
        if (pulled := list(pulled)) and (host.settings.code or code.holds_any(host.store)):
            self._due |= {name: [now, *(now + gap for gap in _LATER_LOOKS)] for name in pulled}
        due = [name for name, times in self._due.items() if times[0] <= now]
        # Any other failure is told when the code is asked for.
        each(host, due, self._look_at, str, recorded=None).raise_outage()
        later = {name: [at for at in times if at > now] for name, times in self._due.items()}
        self._due = {name: times for name, times in later.items() if times}

    def _look_at(self, session_id: str) -> None:
        from sessync.sync.pull.code import look_for_waiting

        if look_for_waiting(self._host, session_id):
            log.info("code is waiting; `sessync status` says where", id=session_id)
