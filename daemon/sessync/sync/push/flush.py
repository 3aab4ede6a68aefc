"""Mirror many sessions at once. One that fails doesn't hold up the others."""

import heapq
from collections.abc import Sequence

from sessync.backends.base import Page
from sessync.claude.files import LocalSession
from sessync.errors import SessyncError
from sessync.store.commit import COMMIT_BYTES
from sessync.store.names import token
from sessync.sync.local.batch import SESSIONS_AT_ONCE, Outcome, each, record
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending
from sessync.sync.memory import bindings as memory
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push

_MANY = 8


def flush(
    host: Host, work: Sequence[Pending] | None = None, *, ref: str = "", mode: Mode = Mode.FINAL
) -> Outcome:
    """Make a final push of ``work``, or of all that is pending, and of changed memory."""
    try:
        host.recheck_store()
        work = list(pending(host)) if work is None else work
        unused = _unused_ids(host, [item.local for item in work if item.is_new])
    except SessyncError as error:
        record(host, "", error)
        raise

    def send(item: Pending) -> None:
        push(host, item.local, mode, ref=ref, known_new=item.local in unused)

    outcome = each(host, work, send, lambda item: item.local.id, at_once=_width(work))
    remembered = each(
        host, memory.changed(host, ref=ref), lambda f: memory.push(host, f), memory.subject
    )
    outcome.failed |= remembered.failed
    if not outcome.failed:
        record(host, "", None)
    return outcome


def _width(work: Sequence[Pending]) -> int:
    """Small sessions mostly wait for replies, so twice as many run if they fit the same memory."""
    wide = 2 * SESSIONS_AT_ONCE
    held = heapq.nlargest(wide, (min(item.unsent_bytes, COMMIT_BYTES) for item in work))
    return wide if sum(held) <= SESSIONS_AT_ONCE * COMMIT_BYTES else SESSIONS_AT_ONCE


def _unused_ids(host: Host, new: list[LocalSession]) -> set[LocalSession]:
    """One listing of the store's ids can stand in for a listing of each new session."""
    if len(new) < _MANY:
        return set()
    page = host.store.backend.list("sessions/", shallow=True) if host.store.id else Page([], False)
    used = {name.split("/")[1] for name in page.names}
    listed_to = page.names[-1] if page.more else "~"
    ids = [local.id for local in new]
    once = set(ids) if len(set(ids)) == len(ids) else {i for i in ids if ids.count(i) == 1}
    return {
        local
        for local in new
        if local.id in once and token(local.id) not in used
        if f"sessions/{token(local.id)}/" < listed_to
    }
