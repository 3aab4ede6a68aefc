"""The place in memory of a session that is in use."""

import threading
from collections.abc import Callable

from sessync.ops.session_store.access import Caller
from sessync.ops.session_store.queue import Loss, WriteQueue
from sessync.ops.session_store.session import Session


class Slot:
    """There is one for each session in use, so its lock orders all work on that session."""

    def __init__(
        self,
        caller: Caller,
        project_key: str,
        session_id: str,
        on_loss: Callable[[str, Loss], None],
    ) -> None:
        self.caller, self.project_key, self.id = caller, project_key, session_id
        self.name = repr((caller, project_key, session_id))
        self.queue = WriteQueue(lambda loss: on_loss(session_id, loss))
        self.lock = threading.Lock()
        self.session: Session | None = None
        self.claimed_in: set[str] = set()
        """The folders whose transcript of this id, if any, has been claimed."""
