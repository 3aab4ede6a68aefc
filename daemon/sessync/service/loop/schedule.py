"""When each active session is pushed next, and how. No I/O and no clock: callers pass the time."""

import heapq
import math
from dataclasses import dataclass, field

from sessync.claude.files import LocalSession
from sessync.service.threads import Backoff
from sessync.sync.push.session import Mode

MAX_NEWCOMERS = 128


@dataclass(frozen=True, slots=True)
class Timing:
    """In seconds."""

    debounce: float = 0.1
    """From a change to its push, which gathers the writes of one batch."""
    pace: float = 1.0
    """Between the commits of a busy session."""
    revisit: float = 1.5
    """Between looks at a session that owes a card or has an unfinished line."""
    quiet: float = 12
    """From the last change to the final push."""
    tick: float = 0.5
    """Between stats of the recently active transcripts."""
    scan: float = 2
    """The least between scans of everything."""


@dataclass(frozen=True, slots=True)
class Pushed:
    committed: bool = False
    owes_more: bool = False


@dataclass(slots=True)
class _Entry:
    changed_at: float
    unsent_since: float | None
    """The oldest change that no push has taken up."""
    sending_since: float | None = None
    """The oldest change in the push under way."""
    started_at: float | None = None
    due: float = math.inf
    not_before: float = -math.inf
    retry: Backoff = field(default_factory=lambda: Backoff(60))


class Schedule:
    """Holds a session from its first change until its final push. Not safe between threads."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._entries: dict[LocalSession, _Entry] = {}
        self._newcomers: set[LocalSession] = set()
        self._queue: list[tuple[float, LocalSession]] = []

    def __contains__(self, local: LocalSession) -> bool:
        return local in self._entries

    def folders(self) -> set[str]:
        return {local.folder for local in self._entries}

    def oldest_change(self) -> float | None:
        times = (t for e in self._entries.values() for t in (e.sending_since, e.unsent_since))
        return min((time for time in times if time is not None), default=None)

    def changed(self, local: LocalSession, now: float) -> bool:
        """Refuses a flood, as from a copied folder, which would queue ahead of live sessions."""
        if local not in self._entries:
            if len(self._newcomers) >= MAX_NEWCOMERS:
                return False
            self._newcomers.add(local)
        entry = self._entries.setdefault(local, _Entry(now, None))
        entry.changed_at = now
        if entry.unsent_since is None:
            entry.unsent_since = now
            if entry.started_at is None:
                self._plan(local, now + self._timing.debounce)
        return True

    def next_due(self) -> float:
        while self._queue:
            due, local = self._queue[0]
            if (entry := self._entries.get(local)) and entry.due == due:
                return due
            heapq.heappop(self._queue)
        return math.inf

    def take(self, now: float) -> tuple[LocalSession, Mode] | None:
        """A session that is due. It isn't offered again before ``succeeded`` or ``failed``."""
        if self.next_due() > now:
            return None
        _, local = heapq.heappop(self._queue)
        entry = self._entries[local]
        self._newcomers.discard(local)
        entry.sending_since, entry.unsent_since = entry.unsent_since, None
        entry.started_at, entry.due = now, math.inf
        return local, Mode.FINAL if self._is_quiet(entry, now) else Mode.LIVE

    def succeeded(self, local: LocalSession, pushed: Pushed, now: float) -> None:
        entry, timing = self._entries[local], self._timing
        assert entry.started_at is not None
        was_final = self._is_quiet(entry, entry.started_at)
        if pushed.committed:
            entry.not_before = entry.started_at + timing.pace
        entry.started_at = entry.sending_since = None
        entry.retry.reset()
        if entry.unsent_since is not None:
            self._plan(local, entry.unsent_since + timing.debounce)
        elif was_final:
            del self._entries[local]
        else:
            revisit = now + timing.revisit if pushed.owes_more else math.inf
            self._plan(local, min(revisit, entry.changed_at + timing.quiet))

    def failed(self, local: LocalSession, now: float) -> None:
        entry = self._entries[local]
        if entry.sending_since is not None:
            entry.unsent_since = entry.sending_since
        entry.started_at = entry.sending_since = None
        entry.not_before = now + entry.retry.next()
        self._plan(local, now)

    def is_failing(self, local: LocalSession) -> bool:
        return self._entries[local].retry.failures > 0

    def retry_all(self, now: float) -> None:
        for local, entry in self._entries.items():
            if entry.retry.failures and entry.started_at is None:
                entry.not_before = now
                self._plan(local, now)

    def _is_quiet(self, entry: _Entry, now: float) -> bool:
        return now >= entry.changed_at + self._timing.quiet

    def _plan(self, local: LocalSession, time: float) -> None:
        entry = self._entries[local]
        entry.due = max(time, entry.not_before)
        heapq.heappush(self._queue, (entry.due, local))
