"""Bring the store up to date with one local session."""

import enum
import errno
import re
import time

import msgspec

from sessync import log
from sessync.claude.files import TRANSCRIPT, LocalSession, Stats, is_shared
from sessync.errors import DamagedError, SessyncError
from sessync.remap.filters import is_synced
from sessync.store.commit import ROOT
from sessync.store.deletion import deleted_marks
from sessync.store.names import Lineage
from sessync.store.objects import SessionObjects
from sessync.store.packing import LOOSE_COMMITS, PATIENCE_COMMITS, Effort, pack_branch
from sessync.sync.local.file_state import (
    KEPT,
    OUTDATED,
    Change,
    compare,
    measure,
    set_aside,
    signature_of,
    stamp_of,
)
from sessync.sync.local.host import Host
from sessync.sync.local.scan import begin_tracking, stored_id
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.stale_cli import goes_on_from_old_leaf
from sessync.sync.push import card
from sessync.sync.push.find_base import Reconciler, Rewrite
from sessync.sync.push.upload import ExcludedError, Upload

_ACTIVE_SECONDS = 30
_CLOCK_TICK_NS = 20_000_000
_ROUNDS = 5
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


class Mode(enum.Enum):
    LIVE = enum.auto()
    """The session is being written. Send whole lines in as few requests as possible."""
    FINAL = enum.auto()
    """It has gone quiet, or the caller is about to exit. Send all, check all, and tidy up."""
    VERIFY = enum.auto()
    """As ``FINAL``, and check the chain even if nothing has changed."""
    REPAIR = enum.auto()
    """As ``FINAL``, after comparing the files with all that is stored."""
    BEFORE_PULL = enum.auto()
    """Send all, but write nothing if the store has every byte: restoring needs only read access."""


def push(
    host: Host, local: LocalSession, mode: Mode, *, ref: str = "", known_new: bool = False
) -> SessionState | None:
    """Return the session's new state, or ``None`` if it is gone or the config leaves it out.

    ``known_new`` spares a request when the caller has just seen that the store lacks the id.
    """
    session_id = stored_id(host, local)
    with host.db.locked(session_id):
        known_new = known_new and session_id == local.id
        return push_locked(host, local, session_id, mode, ref=ref, known_new=known_new)


def push_locked(
    host: Host,
    local: LocalSession,
    session_id: str,
    mode: Mode,
    *,
    ref: str = "",
    known_new: bool = False,
) -> SessionState | None:
    try:
        for _ in range(_ROUNDS):
            tracked = host.db.get(local) or begin_tracking(host, local, session_id)
            if not host.claude.has(local) or not is_synced(host.settings, tracked.origin):
                return None
            if _PushAttempt(host, tracked, mode, ref, known_new).run():
                return tracked
            known_new = False
            mode = Mode.FINAL if mode is Mode.REPAIR else mode
    except ExcludedError:
        return None
    except BaseException:
        host.active.pop(local, None)
        raise
    raise SessyncError(f"Session {local.id} keeps changing in the store. Run `sessync check`.")


class _PushAttempt:
    def __init__(
        self, host: Host, tracked: SessionState, mode: Mode, ref: str, known_new: bool
    ) -> None:
        self._host, self._tracked, self._mode, self._known_new = host, tracked, mode, known_new
        self._began = time.time_ns()
        self._files: Stats = host.claude.files(tracked.local, tracked.summary.slugs)
        self._unreadable: dict[str, OSError] = {}
        self._changes: dict[str, Change] = {}
        self._opened: SessionObjects | None = None
        self._skipped_reading = False
        if ref and ref != tracked.ref:
            tracked.ref, tracked.card_owed = ref, True

    def run(self) -> bool:
        """Return whether the job is done, or else needs another round."""
        host, tracked, mode = self._host, self._tracked, self._mode
        if TRANSCRIPT not in self._files:
            return True
        slugs = tracked.summary.slugs
        tracked.suspect |= mode is Mode.VERIFY and tracked.behind
        self._compare()
        commits = 0
        if tracked.suspect or mode is Mode.REPAIR or self._has_news():
            commits = self._send()
        if not tracked.deleted and (mode is not Mode.BEFORE_PULL or commits):
            self._publish()
            if mode is Mode.VERIFY or (mode is not Mode.LIVE and tracked.unsettled):
                if not self._settle(commits):
                    tracked.suspect = True
                    host.db.save(tracked)
                    return False
            elif tracked.loose >= LOOSE_COMMITS + PATIENCE_COMMITS * len(host.packing):
                self._pack(Effort.GROWING)
        is_whole = self._stamp()
        host.db.save(tracked)
        for path, error in self._unreadable.items():
            raise SessyncError(
                f"Session {tracked.id}: its {path.partition('/')[0]} file can't be read "
                f"({error.strerror}). Check its name, owner and permissions."
            )
        return tracked.summary.slugs == slugs and (is_whole or mode is Mode.LIVE)

    @property
    def _objects(self) -> SessionObjects:
        if self._opened is None:
            store, tracked = self._host.store, self._tracked
            if not tracked.lineage.scope:
                tracked.lineage = Lineage(store.scope(tracked.folder))
            self._opened = SessionObjects(store, tracked.session, tracked.lineage.scope)
            if self._known_new and not tracked.header:
                self._opened.assume_empty()
        return self._opened

    def _compare(self) -> None:
        tracked, self._changes = self._tracked, {}
        quick = self._mode is Mode.LIVE and self._is_active()
        for path, info in list(self._files.items()):
            local = self._host.claude.path(tracked.local, path)
            try:
                if _NOT_UTF_8.search(path):
                    raise OSError(errno.EILSEQ, "its name isn't valid UTF-8")
                self._changes[path] = compare(local, info, tracked.files.get(path), quick=quick)
            except OSError as error:
                if path == TRANSCRIPT:
                    raise
                del self._files[path]
                if not isinstance(error, FileNotFoundError):
                    self._unreadable[path] = error
            else:
                self._skipped_reading |= quick and self._changes[path] is Change.APPENDED
        main = LocalSession(tracked.folder, tracked.session)
        is_idle_sibling = tracked.is_sibling and self._changes[TRANSCRIPT] is Change.NONE
        if is_idle_sibling and self._host.claude.has(main):
            # The plan's file is shared, and it was the main copy that changed it.
            for path in filter(is_shared, self._changes):
                if self._changes[path] is not Change.NONE:
                    tracked.files[path] = set_aside(self._host.claude.path(main, path), KEPT)
                    self._changes[path] = Change.NONE

    def _removed(self) -> list[str]:
        """Tasks that the CLI deleted. The sweep takes the whole folder, which removes nothing."""
        tracked, here = self._tracked, self._files.keys() | self._unreadable.keys()
        had = (path for path, known in tracked.files.items() if known.source != OUTDATED)
        gone = [path for path in had if path.startswith("tasks/") and path not in here]
        return gone if gone and self._host.claude.path(tracked.local, "tasks/").is_dir() else []

    def _has_news(self) -> bool:
        header = self._tracked.header
        changed = any(change is not Change.NONE for change in self._changes.values())
        return changed or bool(header and header.partial) or bool(self._removed())

    def _is_active(self) -> bool:
        tip, inode, at = self._host.active.get(self._tracked.local, ("", 0, 0.0))
        same = (tip, inode) == (self._tracked.tip, self._files[TRANSCRIPT].st_ino)
        return same and abs(self._host.clock() - at) < _ACTIVE_SECONDS

    def _send(self) -> int:
        host, tracked, objects = self._host, self._tracked, self._objects
        change = self._changes[TRANSCRIPT]
        stale_cli = change is Change.APPENDED and self._has_stale_cli()
        in_doubt = (
            tracked.suspect
            or tracked.deleted
            or stale_cli
            or self._mode is Mode.REPAIR
            or change is Change.REWRITTEN
            or (tracked.behind and change is not Change.NONE)
        )
        rewrite = None
        if in_doubt or not self._is_active():
            before = tracked.copy()

            def find_afresh() -> Rewrite | None:
                tracked.reset_to(before)  # A try that failed may have got halfway.
                self._opened = objects
                return self._find_base(in_doubt, stale_cli)

            rewrite = objects.retry_if_listing_changed(find_afresh)
            tracked.suspect = False
            if tracked.deleted:
                return 0
            self._compare()
            if self._changes[TRANSCRIPT] is Change.REWRITTEN and TRANSCRIPT in tracked.files:
                raise SessyncError(f"Session {tracked.id} was rewritten while it was read.")
        if stale_cli or change is Change.REWRITTEN:
            tracked.pulled = None
        upload = Upload(host, objects, tracked, self._files, rewrite)
        upload.run(self._changes, self._removed(), final=self._mode is not Mode.LIVE)
        self._unreadable |= upload.unreadable
        host.active[tracked.local] = (tracked.tip, self._files[TRANSCRIPT].st_ino, host.clock())
        log.debug("mirrored", id=tracked.id, commits=upload.commits)
        return upload.commits

    def _find_base(self, in_doubt: bool, stale_cli: bool) -> Rewrite | None:
        tracked = self._tracked
        if not tracked.header and not self._objects.listing.items:
            self._join_tenant()
        objects, listing = self._objects, self._objects.listing
        reconciler = Reconciler(self._host, objects, tracked, self._files)
        if not in_doubt and self._chain_is_whole():
            if any(segment.depth > tracked.depth for segment in listing.segments):
                reconciler.catch_up(self._changes)
            return None
        if tracked.header and not listing.items:
            self._host.recheck_store()
        if listing.deletions and not (tracked.header and listing.is_open(tracked.lineage)):
            # Such as a commit that this host wrote before it had heard of the deletion.
            self._host.store.delete_if_allowed(
                [objects.prefix + item.name for item in listing.left_behind]
            )
            if reconciler.conversation()[0].mark in deleted_marks(objects, listing.deletions):
                self._stay_deleted()
                return None
            tracked.move_to(None)
        epoch = max(listing.open_epoch, tracked.lineage.epoch)
        tracked.lineage, tracked.deleted = Lineage(tracked.lineage.scope, epoch), False
        rewritten = self._changes[TRANSCRIPT] is Change.REWRITTEN and TRANSCRIPT in tracked.files
        return reconciler.from_scratch(rewritten=rewritten, stale_cli=stale_cli)

    def _join_tenant(self) -> None:
        """A session that began in the SDK adapter, and was restored here before state was lost."""
        tracked, objects = self._tracked, self._objects
        for other in objects.sessions():
            reconciler = Reconciler(self._host, other, tracked, self._files)
            if reconciler.shares_history() or (
                (mark := reconciler.conversation()[0].mark)
                and mark in deleted_marks(other, other.listing.deletions)
            ):
                tracked.lineage, self._opened = Lineage(other.scope or ""), other
                return

    def _stay_deleted(self) -> None:
        tracked, claude = self._tracked, self._host.claude
        self._host.store.delete_if_allowed(tracked.card_objects)
        tracked.move_to(None)
        tracked.files = {
            path: measure(claude.path(tracked.local, path), info.st_size)
            for path, info in self._files.items()
        }
        tracked.deleted, tracked.card_objects, tracked.pulled = True, (), None
        tracked.card_owed = tracked.unsettled = tracked.wants_pull = tracked.behind = False

    def _has_stale_cli(self) -> bool:
        tracked = self._tracked
        if not tracked.pulled:
            return False
        verdict = goes_on_from_old_leaf(self._host.claude.path(tracked.local), tracked.pulled)
        if verdict is False:
            tracked.pulled = None
        return bool(verdict)

    def _chain_is_whole(self) -> bool:
        tracked, objects = self._tracked, self._objects
        try:
            objects.chain(tracked.tip, tracked.depth)
        except DamagedError:
            return False
        return objects.listing.is_open(tracked.lineage)

    def _publish(self) -> None:
        host, tracked = self._host, self._tracked
        if tracked.card_owed and (self._mode is not Mode.LIVE or card.is_due(host, tracked)):
            card.announce(host, self._objects, tracked)

    def _settle(self, commits: int) -> bool:
        """Require an unbroken chain from the tip to a root. An id's very first commit is one."""
        tracked, objects = self._tracked, self._objects
        is_first = (commits, tracked.depth) == (1, 1) and len(objects.all_items) == 1
        if tracked.tip != ROOT and not is_first:
            objects.refresh()
            if not objects.retry_if_listing_changed(self._chain_is_whole):
                return False
            if self._mode is not Mode.BEFORE_PULL and tracked.unsettled:
                card.learn_labels(objects, tracked)
                self._publish()
                self._pack(Effort.QUIET, refresh=False)
        tracked.unsettled = False
        return True

    def _pack(self, effort: Effort, *, refresh: bool = True) -> None:
        tracked, objects = self._tracked, self._objects
        self._host.packing.add(tracked.local)
        try:
            self._host.db.save(tracked)
            if refresh:
                objects.refresh()
            packed = pack_branch(objects, tracked.tip, tracked.depth, effort)
        except DamagedError as error:
            log.warning("damage was found while packing", id=tracked.id, error=str(error))
            tracked.suspect = True
        else:
            if packed or effort is Effort.GROWING:
                tracked.loose = 0
        finally:
            self._host.packing.discard(tracked.local)

    def _stamp(self) -> bool:
        """Record which files are wholly stored, and return whether all are."""
        tracked = self._tracked
        is_whole = is_certain = True
        for path, info in self._files.items():
            known = tracked.files.get(path)
            if known is None or known.size != info.st_size:
                is_whole &= path in self._unreadable
            elif known.stamp != stamp_of(info):
                # A write within the same tick of the clock would leave the stamp as it is.
                if self._skipped_reading or abs(self._began - info.st_ctime_ns) < _CLOCK_TICK_NS:
                    is_certain = False
                else:
                    tracked.files[path] = msgspec.structs.replace(known, stamp=stamp_of(info))
        complete = is_whole and is_certain and not self._unreadable
        tracked.signature = signature_of(self._files) if complete else 0
        return is_whole
