"""How the sync stands on this host, from local files and state alone."""

import msgspec

from sessync.claude.files import is_session_id
from sessync.ops import attention
from sessync.ops.attention import Behind, HeldSide, Unplaced
from sessync.sync.local.checkouts import code_warnings
from sessync.sync.local.facts import (
    FAILURE,
    FORK,
    LAST_ERROR,
    LAST_SUCCESS,
    NEW_STORE_AT,
    PULL_FAILURE,
    WARNING,
)
from sessync.sync.local.heard import last_heard
from sessync.sync.local.host import Host
from sessync.sync.local.project import open_doubts
from sessync.sync.local.quick_status import Failure
from sessync.sync.local.scan import Pending, pending, unclaimed_warnings, unreadable_folders
from sessync.sync.local.upgrade import restart_advice
from sessync.sync.memory import bindings as memory

NEW_STORE = (
    "The store is a new one: it was emptied or made anew. Each host sends all that it holds again, "
    "and what no host holds is gone."
)
_NEW_STORE_MS = 86_400_000
_TITLED = 100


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
    """By session id, ``memory:FOLDER`` or a folder's name. Empty text stands for the store."""
    forks: dict[str, list[str]]
    """The siblings on this host of each session whose fork is open."""
    warnings: list[str]
    host: str
    hosts: dict[str, float]
    """When each other host was last heard from, the most recent first."""
    sides: dict[str, list[HeldSide]] = {}
    behind: list[Behind] = []
    no_place: list[Unplaced] = []
    titles: dict[str, str] = {}
    """By id, for the sessions that are named above. Of a long list, only the first have one."""


def read_status(host: Host, work: list[Pending] | None = None, *, brief: bool = False) -> Status:
    """Say how the sync stands. ``work`` stands in for a scan of the config dir.

    ``brief`` leaves the fields from ``sides`` on empty, and so reads no transcript for them.
    """
    state = host.db
    failing = state.facts(PULL_FAILURE) | state.facts(FAILURE)
    failing |= {name: Failure(host.clock(), str(e)) for name, e in unreadable_folders(host).items()}
    warnings = [*state.facts(WARNING).values(), *filter(None, [restart_advice(host.settings)])]
    if host.now_ms() - (state.get_fact(NEW_STORE_AT) or 0) < _NEW_STORE_MS:
        warnings.append(NEW_STORE)
    warnings += open_doubts(host) + code_warnings(host)
    warnings += symlink_warnings(host) + unclaimed_warnings(host) if work is None else []
    work = list(pending(host)) if work is None else work
    unsent = [Unsent(item.local.id, item.unsent_bytes) for item in work if item.has_news]
    status = Status(
        store=host.settings.store,
        claude_dir=str(host.settings.claude_dir),
        sessions=state.count(),
        unsent=unsent,
        unsent_bytes=sum(item.bytes for item in unsent),
        unsent_memory=len(memory.changed(host)),
        last_success=state.get_fact(LAST_SUCCESS),
        last_error=state.get_fact(LAST_ERROR),
        failing=failing,
        forks=state.facts(FORK),
        warnings=warnings,
        host=host.settings.host,
        hosts=last_heard(host),
    )
    return status if brief else _described(host, status)


def _described(host: Host, status: Status) -> Status:
    sides, behind = attention.held_forks(host), attention.behind(host)
    named = [*sides, *(session.id for session in behind), *list(status.failing)[:_TITLED]]
    named += [item.id for item in status.unsent[:_TITLED]]
    titles = {name: attention.title_of(host, name) for name in filter(is_session_id, named)}
    return msgspec.structs.replace(
        status,
        sides=sides,
        behind=behind,
        no_place=attention.unplaced(host),
        titles={name: title for name, title in titles.items() if title},
    )


def symlink_warnings(host: Host) -> list[str]:
    return [
        f"{path} is a symlink, so it isn't synced. Put the real file or folder in its place."
        for path in host.claude.skipped_symlinks()
    ]
