"""When the daemon polls: often while any host is at work, and seldom when all are quiet."""

import math
from collections.abc import Callable

from sessync.claude.opened import opened_folders
from sessync.service.loop.code_news import CodeNews
from sessync.sync.local.host import Host
from sessync.sync.pull.follow import Follower

BUSY_SECONDS = 10
QUIET_SECONDS = 40
_QUIET_AFTER_SECONDS = 600


class Poller:
    """``poll`` runs in one thread, which ``wake`` rouses. Any thread may call the rest."""

    def __init__(self, host: Host, wake: Callable[[], None]) -> None:
        self._host, self._wake, self._follower = host, wake, Follower(host)
        self._code_news = CodeNews(host)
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
