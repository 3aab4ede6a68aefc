"""One session under one project key, as one adapter reads and writes it. It blocks."""

import contextlib
import time
from dataclasses import dataclass

from sessync import log
from sessync.claude.files import TRANSCRIPT
from sessync.errors import DamagedError, NoSuchSessionError, SessyncError
from sessync.remap.origin import Origin, arrive
from sessync.sdk import contents
from sessync.sdk.batch import Batch
from sessync.sdk.branch_index import Ledger
from sessync.sdk.card import Announcer
from sessync.sdk.contents import Contents
from sessync.sdk.tenants import Access
from sessync.store import branches, deletion
from sessync.store.branches import Branch
from sessync.store.commit import ROOT, Record
from sessync.store.names import Lineage, essential
from sessync.store.objects import Node, Stream
from sessync.store.packing import Effort, pack_branch
from sessync.store.tree import load_forks, load_tree
from sessync.store.writer import Appender, before_root

Version = tuple[int, frozenset[str]]


def version_of(stream: Stream) -> Version:
    """Changes with any commit or deletion, and mostly not with packing."""
    segments = essential(stream.listing.segments)
    tips = {segment.tip for segment in segments} - {segment.parent for segment in segments}
    return stream.listing.open_epoch, frozenset(tips)


@dataclass(frozen=True, slots=True)
class _Plan:
    """All that decides a batch's commits. After a failure it is used again, to the same effect."""

    batch: Batch
    ledger: Ledger
    origin: Origin
    now: int
    is_on_head: bool


class Session:
    """For one thread at a time."""

    def __init__(self, access: Access, project_key: str, session_id: str) -> None:
        self.access, self._key, self._id = access, project_key, session_id
        self._joined: str | None = None
        """The scope of the session that this key was served, where it isn't the key's own."""
        self._ledger: Ledger | None = None
        """Where this adapter's CLI stands, as far as loads and appends show."""
        self._current_at: Version | None = None
        self._served: Origin | None = None
        self._has_written = False
        self._unconfirmed: _Plan | None = None
        self._announcer = Announcer()

    @property
    def weight(self) -> int:
        return self._ledger.weight if self._ledger else 0

    def find(self, *, anywhere: bool = True) -> Stream:
        if self._joined:
            stream = Stream(self.access.store, self._id, self._joined)
            if stream.listing.segments:
                return stream
        return self.access.find(self._key, self._id, anywhere=anywhere)

    def read(self, stream: Stream, *, to_resume: bool = False) -> Contents:
        """With ``to_resume``, the next append is taken to go on from what this returns."""

        def read() -> Contents:
            forks = _whole_forks(stream)
            branch = self._head(forks)
            settings, here = self.access.settings, None
            if place := self.access.place(self._key, branch):
                source = branch.tip.header.origin
                here = arrive(settings, source, place, local_id=self._id, rules=settings.remap)
            found = contents.read(stream, branch, forks, here, settings.remap)
            if to_resume:
                self._served = here or branch.tip.header.origin
                self._join(stream)
                # A load may also be a reader's, beside a CLI that is still on its own branch.
                if not (self._has_written and self._has_moved_on(branch)):
                    self._ledger, self._has_written = Ledger.of(stream, branch, found), False
                    self._current_at = version_of(stream)
            return found

        try:
            return stream.attempt(read)
        except NoSuchSessionError:
            return Contents({})

    def write(self, batch: Batch) -> None:
        # With any_project, only a batch that goes on from something may join another key's session.
        goes_on = bool(batch.parent) or all(
            entry.get("type") in ("custom-title", "tag") for entry in batch.entries
        )
        stream = self.find(anywhere=goes_on and not batch.removes)
        self._join(stream)
        plan = self._unconfirmed
        is_retry = plan and plan.batch is batch and _can_extend(stream, plan.ledger.tip)
        if not (plan and is_retry):
            plan = stream.attempt(lambda: self._plan(stream, batch))
        ledger, self._unconfirmed, self._current_at = plan.ledger, plan, None
        new = batch.new_entries(ledger)
        if changes := list(batch.changes(ledger, new)):
            appender = Appender(stream, ledger.tip, plan.origin, plan.now)
            for path, data in ledger.borrowed.items():
                appender.add(Record(path, keep=0), [data])
            for record, data in changes:
                appender.add(record, [data])
            tip, version = appender.finish(), version_of(stream)
            summary = ledger.folded(batch.path, new)
            branch = Branch(tip, absorbed=ledger.absorbed)
            if summary and self._announcer.publish(stream, branch, summary):
                _clear_if_deleted(stream, tip)
            ledger.advance(tip, [record for record, _ in changes], new)
            _pack(stream, tip)
        else:
            version = version_of(stream)
        self._unconfirmed = None
        self._served = None if batch.cwd and batch.path == TRANSCRIPT else self._served
        if ledger is self._ledger:
            self._has_written |= batch.has("user", "assistant")
            self._current_at = version if plan.is_on_head and not is_retry else None

    def delete(self) -> None:
        self._joined = None
        stream = self.find(anywhere=False)
        if stream.listing.items:
            deletion.delete_session(stream)
            deletion.forget(stream.store, [stream])
        self._ledger, self._served, self._announcer = None, None, Announcer()

    def _plan(self, stream: Stream, batch: Batch) -> _Plan:
        ledger, is_on_head = self._base(stream, batch)
        served = self._served if ledger.tip.header.origin.cwd else None
        origin = batch.origin(self.access.settings, self._key, ledger, served)
        return _Plan(batch, ledger, origin, int(time.time() * 1000), is_on_head)

    def _base(self, stream: Stream, batch: Batch) -> tuple[Ledger, bool]:
        """The commit to extend, and whether it is the tip that readers get."""
        if self._ledger and not _can_extend(stream, self._ledger.tip):
            self._ledger, self._announcer = None, Announcer()
            stream.store.refresh()  # The whole store may have been emptied.
        listing, own = stream.listing, self._ledger
        if not listing.segments:
            scope = stream.store.scope(self._key, from_sdk=True)
            self._ledger = Ledger(before_root(self._id, Lineage(scope, listing.open_epoch)))
            return self._ledger, True
        if own and self._current_at == version_of(stream):
            return own, True
        head = self._head(load_forks(stream))
        is_aside = False
        if own and self._has_moved_on(head):
            # Another writer has added conversation. Going on from the old one is a fork: in one
            # file the CLI would resume one side and hide the other.
            parent = batch.parent
            if parent in own.uuids.get(batch.path, ()) or not (parent or batch.path == TRANSCRIPT):
                return own, False
            is_aside = not parent and not batch.has("user", "assistant")
        if own and not is_aside and own.catch_up(stream, head):
            return own, True
        head = self._head(forks := _whole_forks(stream))
        ledger = Ledger.of(stream, head, contents.read(stream, head, forks))
        self._ledger = own if is_aside else ledger
        return ledger, True

    def _join(self, stream: Stream) -> None:
        is_own = stream.scope == stream.store.scope(self._key, from_sdk=True)
        self._joined = None if is_own else stream.scope

    def _head(self, forks: list[Branch]) -> Branch:
        if self._ledger and self._has_written:
            return branches.follow(forks, self._ledger.tip.header.summary)
        return branches.choose(forks, self._ledger.tip.header.summary if self._ledger else None)

    def _has_moved_on(self, head: Branch) -> bool:
        return bool(self._ledger and self._ledger.tip.header.summary.mark != head.summary.mark)


def _whole_forks(stream: Stream) -> list[Branch]:
    if not stream.listing.segments:
        return load_forks(stream)  # It raises the error that fits: absent, or lost.
    tree = load_tree(stream)
    tree.require_sound(stream)
    return tree.forks


def _can_extend(stream: Stream, tip: Node) -> bool:
    with contextlib.suppress(DamagedError):
        stream.chain(tip.id, tip.header.depth)
        return stream.listing.is_open(tip.lineage)
    return False


def _clear_if_deleted(stream: Stream, tip: Node) -> None:
    """A deletion that finished while this append was under way has missed its commit and card."""
    stream.refresh()
    if all(segment.lineage != tip.lineage for segment in stream.listing.segments):
        deletion.remove_closed(stream)
        deletion.forget(stream.store, [stream])


def _pack(stream: Stream, tip: Node) -> None:
    try:
        if tip.header.parent != ROOT and stream.listing.is_open(tip.lineage):
            pack_branch(stream, tip.id, tip.header.depth, Effort.GROWING)
    except SessyncError as error:  # The entries are stored, so the append has succeeded.
        log.warning("a session could not be packed", id=stream.id, error=str(error))
