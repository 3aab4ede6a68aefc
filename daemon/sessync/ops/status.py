"""How the sync stands on this host, from local files and state alone."""

import msgspec

from sessync.sync.local.facts import FAILURE, FORK, LAST_ERROR, LAST_SUCCESS, WARNING, Failure
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending
from sessync.sync.memory import bindings as memory


class Unsent(msgspec.Struct, frozen=True):
    id: str
    bytes: int


class Status(msgspec.Struct, frozen=True):
    store: str
    claude_dir: str
    sessions: int
    unsent: list[Unsent]
    unsent_bytes: int
    unsent_memory: int
    """Folders."""
    last_success: float | None
    last_error: Failure | None
    failing: dict[str, Failure]
    """By session id. An empty id stands for the store as a whole."""
    forks: dict[str, list[str]]
    """Each forked session's siblings on this host."""
    warnings: list[str]


def read_status(host: Host, work: list[Pending] | None = None) -> Status:
    """``work`` stands in for a scan of the config dir."""
    state = host.db
    work = list(pending(host)) if work is None else work
    unsent = [Unsent(item.local.id, item.unsent_bytes) for item in work if item.has_news]
    return Status(
        store=host.settings.store,
        claude_dir=str(host.settings.claude_dir),
        sessions=state.count(),
        unsent=unsent,
        unsent_bytes=sum(item.bytes for item in unsent),
        unsent_memory=len(memory.changed(host)),
        last_success=state.get_fact(LAST_SUCCESS),
        last_error=state.get_fact(LAST_ERROR),
        failing=state.facts(FAILURE),
        forks=state.facts(FORK),
        warnings=list(state.facts(WARNING).values()),
    )
