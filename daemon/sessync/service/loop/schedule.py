"""What is sent next, when, and how. No I/O and no clock: callers pass the time."""

import heapq
import itertools
import math

import msgspec

from sessync.claude.files import LocalSession
from sessync.sync.local.scan import Pending
from sessync.sync.push.plan import Mode
from sessync.system.threads import Backoff

MAX_NEWCOMERS = 128
_BACKLOG_BATCH = 500
_BULKY_BYTES = 32 << 20


class MemoryWork(msgspec.Struct, frozen=True):
    folder: str


Work = LocalSession | MemoryWork


class Live(msgspec.Struct, frozen=True):
    """One push of something that changed just now."""

    work: Work
    mode: Mode


class Backlog(msgspec.Struct, frozen=True):
    """Final pushes of sessions that changed while nobody watched. One batch runs at a time."""

    sessions: list[Pending]


class Timing(msgspec.Struct, frozen=True):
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
    code: float = 30
    """Between looks for edits by hand."""


class Progress(msgspec.Struct, frozen=True):
    committed: bool = False
    owes_more: bool = False


class _Entry(msgspec.Struct):
    changed_at: float
    unsent_since: float | None
    """The oldest change that no push has taken up."""
    sending_since: float | None = None
    """The oldest change in the push under way."""
    started_at: float | None = None
    due: float = math.inf
    not_before: float = -math.inf
    retry: Backoff = msgspec.field(default_factory=lambda: Backoff(60))


class Schedule:
    """Holds all unsent work. Live work goes first, and stays from its change until its final push.

    Not safe between threads.
    """

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._entries: dict[Work, _Entry] = {}
        self._newcomers: set[Work] = set()
        self._queue: list[tuple[float, int, Work]] = []
        self._turns = itertools.count()
        self._backlog: list[Pending] = []
        self._batch: list[Pending] = []
        self._backlog_entry = _Entry(0, None)

    def __contains__(self, work: Work) -> bool:
        return work in self._entries

    def folders(self) -> set[str]:
        waiting = {item.local.folder for item in (*self._backlog, *self._batch)}
        return waiting | {work.folder for work in self._entries if isinstance(work, LocalSession)}

    def oldest_change(self) -> float | None:
        entries = (*self._entries.values(), self._backlog_entry)
        times = (time for entry in entries for time in (entry.sending_since, entry.unsent_since))
        return min((time for time in times if time is not None), default=None)

    def changed(self, work: Work, now: float) -> bool:
        """Offer live work. A flood, as from a copied folder, is refused and left to the backlog."""
        if work not in self._entries:
            if len(self._newcomers) >= MAX_NEWCOMERS:
                return False
            self._newcomers.add(work)
        entry = self._entries.setdefault(work, _Entry(now, None))
        entry.changed_at = now
        if entry.unsent_since is None:
            entry.unsent_since = now
            if entry.started_at is None:
                self._plan(work, now + self._timing.debounce)
        return True

    def set_backlog(self, found: list[Pending], now: float) -> None:
        """Replace the backlog with what a scan found: the newest first, and huge ones last."""
        entry, under_way = self._backlog_entry, {item.local for item in self._batch}
        waiting = (item for item in found if item.local not in under_way)
        self._backlog = sorted(waiting, key=lambda i: (i.unsent_bytes > _BULKY_BYTES, -i.modified))
        entry.unsent_since = (entry.unsent_since or now) if any(i.has_news for i in found) else None

    def next_due(self) -> float:
        while self._queue:
            due, _, work = self._queue[0]
            if (entry := self._entries.get(work)) and entry.due == due:
                break
            heapq.heappop(self._queue)
        backlog = self._backlog_entry.not_before if self._backlog and not self._batch else math.inf
        return min(self._queue[0][0] if self._queue else math.inf, backlog)

    def take(self, now: float) -> Live | Backlog | None:
        """Work that is due. It isn't offered again before ``finished``."""
        if self.next_due() > now:
            return None
        if not self._queue or self._queue[0][0] > now:
            batch, self._backlog = self._backlog[:_BACKLOG_BATCH], self._backlog[_BACKLOG_BATCH:]
            self._batch = [item for item in batch if item.local not in self._entries]
            return Backlog(self._batch) if self._batch else self.take(now)
        *_, work = heapq.heappop(self._queue)
        entry = self._entries[work]
        self._newcomers.discard(work)
        entry.sending_since, entry.unsent_since = entry.unsent_since, None
        entry.started_at, entry.due = now, math.inf
        is_quiet = now >= entry.changed_at + self._timing.quiet
        return Live(work, Mode.FINAL if is_quiet else Mode.LIVE)

    def finished(self, job: Live | Backlog, progress: Progress | None, now: float) -> None:
        """Plan what follows a job. ``progress`` is ``None`` if it failed."""
        entry = self._entries[job.work] if isinstance(job, Live) else self._backlog_entry
        if progress is None:
            entry.not_before = now + entry.retry.next()
        else:
            entry.retry.reset()
        if isinstance(job, Backlog):
            self._backlog[:0], self._batch = [] if progress else self._batch, []
            entry.unsent_since = entry.unsent_since if self._backlog else None
            return
        started_at, since, timing = entry.started_at or 0, entry.sending_since, self._timing
        entry.started_at = entry.sending_since = None
        if progress is None:
            entry.unsent_since = entry.unsent_since if since is None else since
            self._plan(job.work, now)
            return
        if progress.committed:
            entry.not_before = started_at + timing.pace
        if entry.unsent_since is not None:
            self._plan(job.work, entry.unsent_since + timing.debounce)
        elif job.mode is Mode.FINAL:
            del self._entries[job.work]
        else:
            revisit = now + timing.revisit if progress.owes_more else math.inf
            self._plan(job.work, min(revisit, entry.changed_at + timing.quiet))

    def is_failing(self, work: Work) -> bool:
        return self._entries[work].retry.failures > 0

    def retry_all(self, now: float) -> None:
        self._backlog_entry.not_before = now
        for work, entry in self._entries.items():
            if entry.retry.failures and entry.started_at is None:
                entry.not_before = now
                self._plan(work, now)

    def _plan(self, work: Work, time: float) -> None:
        entry = self._entries[work]
        entry.due = max(time, entry.not_before)
        heapq.heappush(self._queue, (entry.due, next(self._turns), work))
