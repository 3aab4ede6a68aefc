"""Mirror many sessions at once. One that fails doesn't hold up the others."""

import heapq
from collections.abc import Callable, Iterable, Sequence

import msgspec

from sessync.backends.base import Page
from sessync.claude.files import LocalSession
from sessync.errors import NoSuchSessionError, SessyncError, UsageError
from sessync.store.commit import COMMIT_BYTES
from sessync.store.names import token
from sessync.sync.local import checkouts
from sessync.sync.local.batch import SESSIONS_AT_ONCE, Outcome, catch_expected, each, record
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending, unreadable_folders
from sessync.sync.local.spread import spread, workers_for
from sessync.sync.local.tenant_runs import HeldBack, held_back
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.folder import memory_subject
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push

_MANY = 8
_NEAR_SECONDS, _NEAR_SESSIONS = 0.008, 8
_CARD_PUTS = 4


class Flushed(Outcome):
    sent: dict[LocalSession, int] = msgspec.field(default_factory=dict)
    """The bytes of each session that had something new."""
    sent_memory: int = 0
    """Folders."""
    sent_code: int = 0
    """Checkouts."""
    code_warnings: list[str] = msgspec.field(default_factory=list)
    """What code stayed behind. They name files, so they aren't for logs."""
    deleted: list[LocalSession] = msgspec.field(default_factory=list)
    """Not sent, since they were deleted from the store and haven't gone on."""
    left_out: list[LocalSession] = msgspec.field(default_factory=list)
    """Not sent, since the config excludes them or they have just gone."""
    held: dict[LocalSession, HeldBack] = msgspec.field(default_factory=dict)
    """Not sent, since they are or may be a tenant's."""

    def add(self, sessions: "Flushed") -> None:
        """Take in what became of other sessions."""
        self.sent.update(sessions.sent)
        self.held.update(sessions.held)
        self.deleted.extend(sessions.deleted)
        self.left_out.extend(sessions.left_out)

    def require_stored(self) -> None:
        """Fail for a session that was asked for by name, and is not in the store."""
        for local in self.deleted:
            raise NoSuchSessionError(deleted_notice(local.id))
        for local, held in self.held.items():
            raise UsageError(held.explained(local.id))
        for local in self.left_out:
            raise UsageError(
                f"Session {local.id} is in a project that the config leaves out, so it was not "
                "sent. Change `include` or `exclude`."
            )


def deleted_notice(session_id: str) -> str:
    return (
        f"Session {session_id} was deleted from the store, so this copy is not sent. To store it "
        f"again, run `sessync sync --again {session_id}`, or go on with the conversation."
    )


def flush(
    host: Host,
    select: Callable[[], Iterable[Pending]] | None = None,
    *,
    ref: str = "",
    mode: Mode = Mode.FINAL,
    with_code: bool = True,
    may_fork: bool = False,
) -> Flushed:
    """Make a final push of the sessions that are selected, or of all, then memory, then code.

    ``select`` is called once the store has been asked: a new one makes every session pending.
    With ``may_fork``, many sessions are shared among workers.
    """
    result = Flushed()
    try:
        host.recheck_store()
        generation, work = host.db.generation(), list(select() if select else pending(host))
        unused = _unused_ids(host, [item.local for item in work if item.is_new])
    except SessyncError as error:
        record(host, "", error)
        raise
    host.on_total(sum(item.unsent_bytes for item in work))

    def send(item: Pending) -> Flushed:
        pushed = push(host, item.local, mode, ref=ref, known_new=item.local in unused)
        if pushed is None and (held := held_back(host.claude, item.local)):
            return Flushed(held={item.local: held})
        if pushed is None or pushed.state.stored.deleted:
            return Flushed(deleted=[item.local]) if pushed else Flushed(left_out=[item.local])
        return Flushed(sent={item.local: pushed.sent_bytes} if pushed.commits else {})

    workers = workers_for(len(work)) if may_fork else 0
    if workers and catch_expected(host.store.set_up):  # Or each worker would write a marker.
        workers = 0
    at_once = _width(work)
    if workers and not host.directory_store and host.backend.round_trip_seconds < _NEAR_SECONDS:
        # There is little to wait for, and each thread more costs CPU.
        at_once, host.store.most_in_turn = min(at_once, _NEAR_SESSIONS * workers), _CARD_PUTS
    with spread(host, send, work, workers, at_once) as job:
        sent = each(host, work, lambda i: result.add(job(i)), lambda i: i.local.id, at_once=at_once)
    result.failed |= sent.failed
    if not select:
        catch_expected(lambda: memory.review(host))  # A push reports what is in the way.
    folders, committed = memory.changed(host, ref=ref), list[bool]()
    result.failed |= each(
        host, folders, lambda f: committed.append(memory.push(host, f)), memory_subject
    ).failed
    result.sent_memory = sum(committed)
    result.failed |= {} if select else unreadable_folders(host)
    if host.db.generation() != generation:  # The store was emptied meanwhile.
        again = flush(host, select, ref=ref, mode=mode, with_code=with_code)
        again.sent |= result.sent
        return again
    if with_code:
        flush_code(host, result, [item.local.id for item in work] if select else None)
    if not result.failed:
        record(host, "", None)
    return result


def flush_code(host: Host, result: Flushed, session_ids: Iterable[str] | None = None) -> None:
    """Save these sessions' checkouts, or all with a recent one, if the config asks for that."""
    if not host.settings.code:
        return
    from sessync.sync.push import code

    sent = [local.id for local in result.sent]
    if session_ids is None:
        checkouts.survey(host)
        uses = checkouts.recent_uses(host, also=sent)
    else:
        uses = checkouts.uses_of(host, session_ids)
    result.sent_code, result.code_warnings, outcome = code.save_all(host, checkouts.by_place(uses))
    result.code_warnings += checkouts.without_repository(host, sent)
    result.failed |= outcome.failed


def _width(work: Sequence[Pending]) -> int:
    """How many sessions to push at once.

    Small ones mostly wait for replies, so twice as many run if they fit the same memory.
    """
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
