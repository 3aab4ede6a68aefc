"""Bring the store up to date with one local session: observe, plan, upload, then tidy up."""

import msgspec
from msgspec.structs import replace

from sessync import log
from sessync.claude.files import TRANSCRIPT, LocalSession, Stats
from sessync.errors import DamagedError, SessyncError, local_file_error
from sessync.remap.filters import is_synced
from sessync.store.names import Item, Lineage
from sessync.store.objects import SessionObjects
from sessync.store.packing import LOOSE_COMMITS, PATIENCE_COMMITS, Effort, pack_branch
from sessync.store.writer import can_extend
from sessync.sync.local.file_state import Change, signature_of, stamp_of
from sessync.sync.local.forks import note_prompt
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import put_first
from sessync.sync.local.scan import begin_tracking, stored_id
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.stale_cli import Continues
from sessync.sync.local.tenant_runs import held_back
from sessync.sync.memory import bindings as memory
from sessync.sync.push.card import announce, announce_activity, learn_labels
from sessync.sync.push.find_base import find_base
from sessync.sync.push.observe import Observed, observe
from sessync.sync.push.plan import ChangedMeanwhileError, Check, Mode, how_to_check, plan_upload
from sessync.sync.push.upload import ExcludedError, Upload

_ACTIVE_SECONDS = 30
_TURN_CARD_SECONDS = 3
_CLOCK_TICK_NS = 20_000_000
_TRIES = 5


class Pushed(msgspec.Struct, frozen=True):
    state: SessionState
    commits: int
    sent_bytes: int = 0


def push(
    host: Host, local: LocalSession, mode: Mode, *, ref: str = "", known_new: bool = False
) -> Pushed | None:
    """Send what is new. Return ``None`` if the session is gone, excluded or a tenant's.

    ``known_new`` spares a request when the caller has just seen that the store lacks the id.
    """
    session_id = stored_id(host, local)
    with host.db.locked(session_id):
        known_new = known_new and session_id == local.id
        before = host.db.get(local)
        pushed = push_locked(host, local, session_id, mode, ref=ref, known_new=known_new)
    is_written = pushed and pushed.commits and not ref
    if pushed and is_written and before and before.summary.mark == pushed.state.summary.mark:
        put_first(host, local.folder)  # Nothing was said, as when an old window is closed.
    return pushed


def push_locked(
    host: Host,
    local: LocalSession,
    session_id: str,
    mode: Mode,
    *,
    ref: str = "",
    known_new: bool = False,
) -> Pushed | None:
    """As ``push``, for a caller that holds the session's lock."""
    commits = sent = 0
    for _ in range(_TRIES):
        state = host.db.get(local) or begin_tracking(host, local, session_id)
        unreadable: dict[str, OSError] = {}
        files = host.claude.files(local, state.summary.slugs, unreadable=unreadable)
        if not files or not host.claude.has(local) or not is_synced(host.settings, state.origin):
            return None
        if not state.header and (held := held_back(host.claude, local)):
            if not mode & (Mode.COMPARE | Mode.ONLY_NEWS):  # Neither a repair nor a restore.
                return None
            if held.tenant_key:
                state = state.with_stored(lineage=Lineage(host.store.scope(held.tenant_key)))
        if ref and ref != state.ref:
            state = replace(state, ref=ref, card=state.card.owed())
        is_new = known_new and not (state.header or state.files or state.needs_compare)
        attempt = _PushAttempt(host, mode, is_new)
        try:
            if saved := attempt.run(state, files, unreadable):
                return Pushed(saved, commits + attempt.commits, sent + attempt.sent_bytes)
            mode &= ~(Mode.COMPARE | Mode.REPLACE_TIP)
        except ExcludedError:
            return None
        except BaseException as error:
            host.active.pop(local, None)
            if not isinstance(error, ChangedMeanwhileError):
                raise
        commits, sent, known_new = commits + attempt.commits, sent + attempt.sent_bytes, False
    raise SessyncError(f"Session {local.id} keeps changing while it is sent. Run `sessync check`.")


class _PushAttempt:
    """One try. It saves only states that a durable commit, or a read of the store, justifies."""

    def __init__(self, host: Host, mode: Mode, is_new: bool) -> None:
        self._host, self._mode, self._is_new = host, mode, is_new
        self._opened: SessionObjects | None = None
        self._has_compared = False
        self.commits = self.sent_bytes = 0

    def run(
        self, state: SessionState, files: Stats, unreadable: dict[str, OSError]
    ) -> SessionState | None:
        """Return the saved state, or ``None`` if the session needs another try."""
        host, mode, slugs = self._host, self._mode, state.summary.slugs
        tip, inode, at = host.active.get(state.local, ("", 0, 0.0))
        is_active = (tip, inode) == (state.tip, files[TRANSCRIPT].st_ino)
        is_active &= abs(host.clock() - at) < _ACTIVE_SECONDS

        seen = observe(host, state, files, unreadable, quick=is_active and Mode.FINAL not in mode)
        if check := how_to_check(state, seen, mode, is_active=is_active):
            state, seen = self._send(_noting(state, seen), seen, check)
        if not state.stored.deleted and (self.commits or Mode.ONLY_NEWS not in mode):
            state = self._tidy_up(state)

        state, is_whole = _stamped(_noting(state, seen), seen)
        state = host.db.save(state)
        for path, error in seen.unreadable.items():
            raise local_file_error(
                error, host.claude.path(state.local, path if "/" in path else f"{path}/")
            )
        is_done = (is_whole and not state.needs_compare) or Mode.FINAL not in mode
        return state if is_done and state.summary.slugs == slugs else None

    def _objects(self, state: SessionState) -> SessionObjects:
        if self._opened is None:
            scope = state.lineage.scope or self._host.store.scope(state.folder)
            items: list[Item] | None = [] if self._is_new else None
            self._opened = SessionObjects(self._host.store, state.session, scope, items=items)
        return self._opened

    def _send(
        self, state: SessionState, seen: Observed, check: Check
    ) -> tuple[SessionState, Observed]:
        host, objects = self._host, self._objects(state)
        if self._is_new:  # There is nothing to compare with.
            state, check = state.with_stored(lineage=Lineage(objects.scope or "")), Check.TRUST
        base = find_base(host, objects, state, seen, check, self._mode)
        state, self._opened, self._has_compared = base.state, base.objects, check is Check.COMPARE
        if state.stored.deleted:
            return state, seen
        if check is not Check.TRUST:
            base = replace(base, state=(state := learn_labels(base.objects, state)))
            began_ns = seen.began_ns
            seen = observe(host, state, base.files, seen.unreadable, quick=seen.is_quick)
            seen.began_ns = began_ns
            is_rewritten = seen.changes[TRANSCRIPT] is Change.REWRITTEN and not base.cut
            if is_rewritten and TRANSCRIPT in state.files:
                raise ChangedMeanwhileError
        plan = plan_upload(base, seen)
        if check is Check.COMPARE and Mode.ONLY_NEWS not in self._mode and state.header:
            memory.bind(host, state.origin, ref=state.ref)  # The binding may be lost as well.
            memory.take_up(host, state.origin, state.header.memory, state.header.origin)
        if plan and Mode.FINAL not in self._mode and not base.cut:
            base = replace(base, state=announce_activity(host, base.objects, state))
            state = base.state
        upload = Upload(host, base, seen, final=Mode.FINAL in self._mode)
        for committed in upload.run(plan):
            host.remember_store()
            host.on_progress(upload.sent_bytes - self.sent_bytes)
            self.sent_bytes = upload.sent_bytes
            # A new session's root is saved with its card. Until then, a comparison would find it.
            is_root = self._is_new and committed.depth == 1
            state = committed if is_root else host.db.save(committed)
            self.commits += 1
        host.active[state.local] = state.tip, seen.files[TRANSCRIPT].st_ino, host.clock()
        note_prompt(host, state)
        log.debug("mirrored", id=state.id, commits=self.commits)
        return state, seen

    def _tidy_up(self, state: SessionState) -> SessionState:
        """Write the card, check the chain and pack, as far as the mode calls for."""
        host, mode = self._host, self._mode
        state = self._announced(state)
        if Mode.CHECK_CHAIN not in mode and not (Mode.FINAL in mode and state.needs_verify):
            patience = LOOSE_COMMITS + PATIENCE_COMMITS * len(host.packing)
            is_due = state.stored.unpacked_commits >= patience
            return self._packed(state, Effort.GROWING) if is_due else state
        objects = self._objects(state)
        is_first = (self.commits, state.depth) == (1, 1) and len(objects.all_items) == 1
        if state.header and not is_first:
            objects.refresh()
            if not objects.retry_if_listing_changed(lambda: can_extend(objects, state.base)):
                return replace(state, needs_compare=True)
            if state.needs_verify:
                state = self._announced(learn_labels(objects, state))
                state = state if Mode.ONLY_NEWS in mode else self._packed(state, Effort.QUIET)
        return replace(state, needs_verify=False)

    def _announced(self, state: SessionState) -> SessionState:
        is_due = state.card.is_due(state.summary, self._host.clock(), least_gap=_TURN_CARD_SECONDS)
        if state.card.is_owed and (is_due or Mode.FINAL in self._mode):
            return announce(self._host, self._objects(state), state)
        return state

    def _packed(self, state: SessionState, effort: Effort) -> SessionState:
        host, objects = self._host, self._objects(state)
        host.packing.add(state.local)
        try:
            state = host.db.save(state)
            if effort is Effort.GROWING:
                objects.refresh()
            packed = pack_branch(objects, state.tip, state.depth, effort)
        except DamagedError as error:
            log.warning("damage was found while packing", id=state.id, error=str(error))
            # A comparison that has just been made went round it, and sent all that it held.
            return replace(state, needs_compare=not self._has_compared)
        finally:
            host.packing.discard(state.local)
        counts_anew = packed or effort is Effort.GROWING
        return state.with_stored(unpacked_commits=0) if counts_anew else state


def _noting(state: SessionState, seen: Observed) -> SessionState:
    """The state, with what was learned from the files alone."""
    if seen.continues is Continues.FROM_PULLED_TIP:
        state = state.with_restored(pulled=None)
    return state.with_stored(files={**state.files, **seen.not_own}) if seen.not_own else state


def _stamped(state: SessionState, seen: Observed) -> tuple[SessionState, bool]:
    """Record which files are wholly stored, and return whether all are."""
    files, is_whole, is_certain = dict(state.files), not seen.was_overtaken, not seen.unreadable
    is_skimmed = seen.is_quick and Change.APPENDED in seen.changes.values()
    for path, info in seen.files.items():
        known = files.get(path)
        if known is None or known.size != info.st_size:
            is_whole = False
        elif known.stamp != stamp_of(info):
            # A write within the same tick of the clock would leave the stamp as it is.
            if is_skimmed or abs(seen.began_ns - info.st_ctime_ns) < _CLOCK_TICK_NS:
                is_certain = False
            else:
                files[path] = replace(known, stamp=stamp_of(info))
    signature = signature_of(seen.files) if is_whole and is_certain else 0
    return replace(state.with_stored(files=files), signature=signature), is_whole
