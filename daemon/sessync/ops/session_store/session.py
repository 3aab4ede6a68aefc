"""One session under one project key, as one adapter reads and writes it. It blocks."""

import time

import msgspec

from sessync import log
from sessync.claude.files import TRANSCRIPT
from sessync.errors import NoSuchSessionError, SessyncError
from sessync.ops.session_store import contents
from sessync.ops.session_store.access import Access
from sessync.ops.session_store.batch import Batch
from sessync.ops.session_store.branch_index import BranchIndex
from sessync.ops.session_store.card import Announcer
from sessync.ops.session_store.contents import Contents
from sessync.remap.origin import Origin, arrive, describe
from sessync.store import branches, deletion, tenants
from sessync.store.branches import Branch
from sessync.store.commit import ROOT, Record
from sessync.store.names import Lineage, ends_of, without_packed
from sessync.store.objects import Node, SessionObjects
from sessync.store.packing import Effort, pack_branch
from sessync.store.tree import load_conversations, sound_tree
from sessync.store.writer import CommitWriter, before_root, can_extend, with_fields

Version = tuple[int, frozenset[str]]


def version_of(objects: SessionObjects) -> Version:
    """Changes with any commit or deletion, and mostly not with packing."""
    segments = without_packed(objects.listing.segments)
    tips = ends_of(segments)
    return objects.listing.open_epoch, frozenset(tips)


class _Plan(msgspec.Struct, frozen=True):
    """All that decides a batch's commits. After a failure it is used again, to the same effect."""

    batch: Batch
    index: BranchIndex
    origin: Origin
    now: int
    is_on_head: bool


class Session:
    """For one thread at a time."""

    def __init__(self, access: Access, project_key: str, session_id: str) -> None:
        self.access, self._key, self._id = access, project_key, session_id
        self._dialect = access.caller.dialect
        self._joined: str | None = None
        """The scope of the session that this key was served, where it isn't the key's own."""
        self._index: BranchIndex | None = None
        """Where this adapter's CLI stands, as far as loads and appends show."""
        self._current_at: Version | None = None
        self._served: Origin | None = None
        self._has_written = False
        self._unconfirmed: _Plan | None = None
        self._announcer = Announcer()

    @property
    def weight(self) -> int:
        return self._index.weight if self._index else 0

    def find(self, *, anywhere: bool = True) -> SessionObjects:
        if self._joined:
            objects = SessionObjects(self.access.store, self._id, self._joined)
            if objects.listing.segments:
                return objects
        return self.access.find(self._key, self._id, anywhere=anywhere)

    def read(
        self, objects: SessionObjects, *, to_resume: bool = False, sdk_key: str = ""
    ) -> Contents:
        """With ``to_resume``, the next append is taken to go on from what this returns.

        ``sdk_key`` is as in a batch.
        """

        def read() -> Contents:
            forks = sound_tree(objects).conversations
            branch = self._head(forks)
            settings, here = self.access.settings, None
            if place := self.access.place(sdk_key or self._key, branch):
                source = branch.tip.header.origin
                here = arrive(source, describe(settings, place, local_id=self._id), settings.remap)
            found = contents.read(objects, branch, forks, here, settings.remap)
            if to_resume:
                self._served = here or branch.tip.header.origin
                self._join(objects)
                # A load may also be a reader's, beside a CLI that is still on its own branch.
                if not (self._has_written and self._has_moved_on(branch)):
                    self._index = BranchIndex.of(objects, branch, found, self._dialect)
                    self._has_written, self._current_at = False, version_of(objects)
            return found

        try:
            return objects.retry_if_listing_changed(read)
        except NoSuchSessionError:
            return Contents({})

    def write(self, batch: Batch) -> None:
        # With any_project, only a batch that goes on from something may join another key's session.
        goes_on = bool(batch.parent) or all(
            entry.get("type") in ("custom-title", "tag") for entry in batch.entries
        )
        objects = self.find(anywhere=goes_on and not batch.removes)
        self._join(objects)
        plan = self._unconfirmed
        is_retry = plan and plan.batch is batch and can_extend(objects, plan.index.tip)
        if not (plan and is_retry):
            plan = objects.retry_if_listing_changed(lambda: self._plan(objects, batch))
        index, self._unconfirmed, self._current_at = plan.index, plan, None
        new = batch.new_entries(index)
        if changes := list(batch.changes(index, new)):
            base = Branch(index.tip, absorbed=index.absorbed)
            self._announcer.before_commit(objects, base, index.sdk_summary, plan.now)
            writer = CommitWriter(objects, index.tip, plan.now, with_fields(origin=plan.origin))
            for path, data in index.borrowed.items():
                writer.add_chunks(Record(path, keep=0), [data])
            for record, data in changes:
                writer.add_chunks(record, [data])
            tip, version = writer.finish(), version_of(objects)
            summary = index.folded(batch.path, new)
            branch = Branch(tip, absorbed=index.absorbed)
            if summary is not None and self._announcer.publish(objects, branch, summary):
                _clear_if_deleted(objects, tip)
            index.advance(tip, [record for record, _ in changes], new)
            _pack(objects, tip)
        else:
            version = version_of(objects)
        self._unconfirmed = None
        self._served = None if batch.cwd and batch.path == TRANSCRIPT else self._served
        if index is self._index:
            self._has_written |= batch.has("user", "assistant")
            self._current_at = version if plan.is_on_head and not is_retry else None

    def delete(self) -> None:
        self._joined = None
        objects = self.find(anywhere=False)
        if objects.listing.items:
            outside = self.access.caller.tenant and tenants.mirrored_outside(objects)
            doomed = [outside, objects] if outside else [objects]
            for one in doomed:
                deletion.delete_session(one)
            deletion.forget(objects.store, doomed)
        self._index, self._served, self._announcer = None, None, Announcer()

    def _plan(self, objects: SessionObjects, batch: Batch) -> _Plan:
        index, is_on_head = self._base(objects, batch)
        served = self._served if index.tip.header.origin.cwd else None
        origin = batch.origin(self.access, self._key, index, served)
        return _Plan(batch, index, origin, int(time.time() * 1000), is_on_head)

    def _base(self, objects: SessionObjects, batch: Batch) -> tuple[BranchIndex, bool]:
        """The commit to extend, and whether it is the tip that readers get."""
        if self._index and not can_extend(objects, self._index.tip):
            self._index, self._announcer = None, Announcer()
            objects.store.refresh()  # The whole store may have been emptied.
        listing, own = objects.listing, self._index
        if not listing.segments:
            scope = objects.store.scope(self._key, from_sdk=True)
            root = before_root(self._id, Lineage(scope, listing.open_epoch))
            self._index = BranchIndex(root, self._dialect)
            return self._index, True
        if own and self._current_at == version_of(objects):
            return own, True
        head = self._head(load_conversations(objects))
        is_aside = False
        if own and self._has_moved_on(head):
            # Another writer has added conversation. Going on from the old one is a fork: in one
            # file the CLI would resume one side and hide the other.
            parent = batch.parent
            if parent in own.uuids.get(batch.path, ()) or not (parent or batch.path == TRANSCRIPT):
                return own, False
            is_aside = not parent and not batch.has("user", "assistant")
        if own and not is_aside and own.catch_up(objects, head):
            return own, True
        head = self._head(forks := sound_tree(objects).conversations)
        index = BranchIndex.of(objects, head, contents.read(objects, head, forks), self._dialect)
        self._index = own if is_aside else index
        return index, True

    def _join(self, objects: SessionObjects) -> None:
        is_own = objects.scope == objects.store.scope(self._key, from_sdk=True)
        self._joined = None if is_own else objects.scope

    def _head(self, forks: list[Branch]) -> Branch:
        if self._index and self._has_written:
            return branches.follow(forks, self._index.tip.header.summary)
        return branches.choose(forks, self._index.tip.header.summary if self._index else None)

    def _has_moved_on(self, head: Branch) -> bool:
        return bool(self._index and self._index.tip.header.summary.mark != head.summary.mark)


def _clear_if_deleted(objects: SessionObjects, tip: Node) -> None:
    """A deletion that finished while this append was under way has missed its commit and card."""
    objects.refresh()
    if all(segment.lineage != tip.lineage for segment in objects.listing.segments):
        deletion.remove_closed(objects)
        deletion.forget(objects.store, [objects])


def _pack(objects: SessionObjects, tip: Node) -> None:
    try:
        if tip.header.parent != ROOT and objects.listing.is_open(tip.lineage):
            pack_branch(objects, tip.id, tip.header.depth, Effort.GROWING)
    except SessyncError as error:  # The entries are stored, so the append has succeeded.
        log.warning("a session could not be packed", id=objects.id, error=str(error))
