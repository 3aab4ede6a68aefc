"""Keep the batches that an outage holds up, send them when it ends, and say what is not stored."""

import atexit
import contextlib
import threading
import warnings
from collections.abc import Callable
from queue import Empty, SimpleQueue

from sessync import log
from sessync.errors import SessyncError, StoreUnavailableError
from sessync.ops.session_store.access import Caller
from sessync.ops.session_store.queue import Loss, Ticket, WriteQueue
from sessync.ops.session_store.session import Session
from sessync.system.threads import Backoff, spawn
from sessync.text import first_few

MAX_WAITING_BYTES = 128 << 20
FIRST_RETRY_SECONDS = 4.0
"""At least half of this passes, in which the SDK makes its own retries."""
_LAST_RETRY_SECONDS = 10
_NAMED_AT_MOST = 10


class Slot:
    """There is one for each session in use, so its lock orders all work on that session."""

    def __init__(self, caller: Caller, project_key: str, session_id: str) -> None:
        self.caller, self.project_key, self.id = caller, project_key, session_id
        self.name = repr((caller, project_key, session_id))
        self.queue = WriteQueue(lambda loss: _report_loss(session_id, loss))
        self.lock = threading.Lock()
        self.session: Session | None = None
        self.claimed_in: set[str] = set()
        """The folders whose transcript of this id, if any, has been claimed."""


class Backlog:
    """Holds each slot that has batches in line or has lost some, so that no cache drops it.

    While batches wait, a thread tries them again, and so does the process as it exits. ``send``
    drains a slot's queue. Safe to share between threads.
    """

    def __init__(self, send: Callable[[Slot], None]) -> None:
        self._send, self._guard = send, threading.Lock()
        self._slots: dict[Slot, None] = {}
        self._is_retrying = False
        self._dropped: SimpleQueue[None] = SimpleQueue()

    def review(self, slot: Slot) -> None:
        """Call after any change to a slot's queue."""
        with self._guard:
            if slot.queue.tickets or slot.queue.losses:
                self._slots[slot] = None
            else:
                self._slots.pop(slot, None)

    def keep(self, slot: Slot, ticket: Ticket, cause: SessyncError) -> None:
        """Let a batch wait. If there is no room it is given up, and an error says so."""
        ticket.size = ticket.size or ticket.batch.size
        if sum(t.size for held in self._held() for t in held.queue.tickets) > MAX_WAITING_BYTES:
            full = type(cause)(
                f"{cause} {MAX_WAITING_BYTES >> 20} MiB of entries are waiting for the store, so "
                f"{_entries(len(ticket.batch.entries))} of session {slot.id} could not be kept."
            )
            slot.queue.give_up(ticket, full)
            raise full from cause

    def abandon(self, ticket: Ticket) -> None:
        """Take over a batch whose caller no longer waits. Never waits for I/O."""
        ticket.is_abandoned = True
        with self._guard:
            if not self._is_retrying and not ticket.is_done:
                self._is_retrying = True
                atexit.register(self._at_exit)
                spawn("sdk-retry", self._retry)

    def owner_dropped(self) -> None:
        """Try at once, and warn if that fails. Safe inside the garbage collector."""
        self._dropped.put(None)

    @property
    def is_waiting(self) -> bool:
        return any(slot.queue.tickets for slot in self._held())

    @property
    def waiting_entries(self) -> int:
        """Those that nobody waits for."""
        tickets = (ticket for slot in self._held() for ticket in slot.queue.tickets)
        return sum(len(ticket.batch.entries) for ticket in tickets if ticket.is_abandoned)

    def flush(self, session_id: str | None = None, *, known: bool = True) -> SessyncError | None:
        """Try what waits, of one session or all. Return an error that names all that isn't stored.

        Without ``known``, it leaves out the batches whose own calls have raised their fault.
        """
        slots = [slot for slot in self._held() if session_id in (None, slot.id)]
        causes = list(filter(None, [self._try(slots)]))
        parts = _waiting(slots) if causes else []
        for slot in slots:
            if losses := [loss for loss in slot.queue.losses if known or not loss.is_known]:
                lost = sum(loss.entries for loss in losses)
                parts.append(f"{_entries(lost)} of session {slot.id} (given up)")
                causes.append(losses[-1].cause)
        return type(causes[0])(f"{causes[0]}\nNot stored: {_listed(parts)}.") if parts else None

    def _held(self) -> list[Slot]:
        with self._guard:
            return list(self._slots)

    def _try(self, slots: list[Slot]) -> SessyncError | None:
        """Send until the store fails, and return that failure."""
        try:
            for slot in slots:
                if slot.queue.tickets:
                    self._send(slot)
        except SessyncError as error:
            return error
        except RuntimeError:  # Python 3.12 starts no thread once it has begun to exit.
            return StoreUnavailableError("No request to the store could be started.")
        return None

    def _retry(self) -> None:
        backoff = Backoff(_LAST_RETRY_SECONDS, FIRST_RETRY_SECONDS)
        while self._goes_on():
            was_dropped = False
            with contextlib.suppress(Empty):
                self._dropped.get(timeout=backoff.next())
                was_dropped = True
            slots = self._held()
            if (cause := self._try(slots)) and was_dropped:
                _alert(
                    "A SessyncStore was dropped without aclose(). These are tried again for as "
                    f"long as the process lives: {_listed(_waiting(slots))}. {cause}"
                )

    def _goes_on(self) -> bool:
        with self._guard:
            self._is_retrying = any(t.is_abandoned for s in self._slots for t in s.queue.tickets)
            if not self._is_retrying:
                atexit.unregister(self._at_exit)
            return self._is_retrying

    def _at_exit(self) -> None:
        slots = self._held()
        if cause := self._try(slots):
            _alert(
                f"The process is ending, and these are lost: {_listed(_waiting(slots))}. {cause}"
            )


def _report_loss(session_id: str, loss: Loss) -> None:
    """Say that a batch was given up, where no call is left to raise an error."""
    _alert(f"{_entries(loss.entries)} of session {session_id} can't be stored. {loss.cause}")


def _alert(message: str) -> None:
    """A program that imports sessync shows no log by default, but it does show warnings."""
    log.error("entries are not stored", error=message)
    with contextlib.suppress(RuntimeWarning):  # As under -W error. It must not stop the others.
        if not log.is_configured():
            warnings.warn(f"sessync: {message}", RuntimeWarning, stacklevel=1)


def _waiting(slots: list[Slot]) -> list[str]:
    return [
        f"{_entries(sum(len(t.batch.entries) for t in tickets))} of session {slot.id}"
        for slot in slots
        if (tickets := slot.queue.tickets)
    ]


def _entries(count: int) -> str:
    """A batch of none is the removal of a subpath."""
    return {0: "a removal", 1: "1 entry"}.get(count, f"{count} entries")


def _listed(parts: list[str]) -> str:
    return first_few(parts, _NAMED_AT_MOST)
