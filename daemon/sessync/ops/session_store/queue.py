"""Write one session's batches in the order of their calls, whichever thread gets to them."""

import threading
from collections import deque
from collections.abc import Callable

import msgspec

from sessync.errors import SessyncError, StoreUnavailableError
from sessync.ops.session_store.batch import Batch


class Loss(msgspec.Struct, eq=False):
    """A batch that will never be stored, unless its caller sends it again."""

    entries: int
    cause: SessyncError
    is_known: bool = False
    """The batch itself was at fault, and its own call has raised the cause."""


class Ticket(msgspec.Struct, eq=False):
    batch: Batch
    is_done: bool = False
    error: Exception | None = None
    loss: Loss | None = None
    is_abandoned: bool = False
    """Its call has failed or was cancelled, so nobody waits for the result."""
    size: int = 0
    """In bytes, once it has had to wait."""


class WriteQueue:
    """A batch that meets an outage stays first in line, even once the SDK has given up on it.

    Later messages name its entries as their parents, so without it a resume would lose all
    history before the gap. ``on_loss`` hears of a batch that fails for good with nobody waiting.
    """

    def __init__(self, on_loss: Callable[[Loss], None]) -> None:
        self._on_loss, self._guard = on_loss, threading.Lock()
        self._tickets: deque[Ticket] = deque()
        self._losses: list[Loss] = []
        self._may_come_again: Ticket | None = None
        """The last to enter, unless its caller has seen it succeed."""

    @property
    def tickets(self) -> list[Ticket]:
        with self._guard:
            return list(self._tickets)

    @property
    def losses(self) -> list[Loss]:
        with self._guard:
            return list(self._losses)

    @property
    def weight(self) -> int:
        """Roughly the bytes that it holds besides what is waiting."""
        ticket = self._may_come_again
        return ticket.size if ticket and ticket.is_done else 0

    def enter(self, batch: Batch) -> Ticket:
        """Never waits for I/O. The retry of a batch takes that batch's place."""
        with self._guard:
            last = self._may_come_again
            if last and last.is_done and last.batch == batch:
                if not last.loss:
                    self._may_come_again = last if batch.number else None
                    return last
                self._losses.remove(last.loss)
            ticket = next((t for t in self._tickets if _is_retry(batch, t)), None)
            if ticket is None:
                self._tickets.append(ticket := Ticket(batch))
            ticket.is_abandoned, self._may_come_again = False, ticket
            return ticket

    def drain(self, write: Callable[[Batch], None], last: Ticket | None = None) -> None:
        """Write the batches that wait, up to ``last``. For one thread at a time.

        Only an outage is raised. Any other error ends its own ticket, since it would come again.
        """
        tickets = self.tickets
        if last:
            tickets = tickets[: tickets.index(last) + 1] if last in tickets else []
        for ticket in tickets:
            try:
                if not ticket.is_done:
                    write(ticket.batch)
            except StoreUnavailableError:
                raise
            except Exception as error:
                self.give_up(ticket, error)
            else:
                self._end(ticket)

    def give_up(self, ticket: Ticket, error: Exception) -> None:
        # The text of an unexpected error may quote an entry.
        cause = SessyncError(f"Writing it failed with {type(error).__name__}.")
        loss = Loss(len(ticket.batch.entries), error if isinstance(error, SessyncError) else cause)
        if self._end(ticket, error, loss) and ticket.is_abandoned:
            self._on_loss(loss)

    def forget(self) -> None:
        """Drop what nobody waits for, and the record of losses, as the session is deleted."""
        with self._guard:
            self._tickets = deque(t for t in self._tickets if not t.is_abandoned)
            self._losses, self._may_come_again = [], None

    def _end(
        self, ticket: Ticket, error: Exception | None = None, loss: Loss | None = None
    ) -> bool:
        """Return false if another thread has ended it."""
        with self._guard:
            if ticket not in self._tickets:
                return False
            self._tickets.remove(ticket)
            ticket.error, ticket.loss, ticket.is_done = error, loss, True
            self._losses += [loss] if loss else []
            # Over HTTP, the reply that says so may still be lost.
            is_seen = not (loss or ticket.is_abandoned or ticket.batch.number)
            if ticket is self._may_come_again and is_seen:
                self._may_come_again = None
            return True


def _is_retry(batch: Batch, ticket: Ticket) -> bool:
    return (ticket.is_abandoned or bool(batch.number)) and ticket.batch == batch
