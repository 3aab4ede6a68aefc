"""Copy one tree of commits. Under a new key every id changes, and each header with it."""

import itertools

from sessync.backends.base import MissingObjectError
from sessync.errors import DamagedError, NewerDataError
from sessync.ops.copy.budget import content_size
from sessync.ops.copy.inventory import Part
from sessync.ops.copy.job import Job, Note, NotYetError
from sessync.ops.copy.present import Present
from sessync.store import commit as codec
from sessync.store.commit import ROOT, Commit
from sessync.store.names import FULL, Lineage, Marker, Segment, without_packed
from sessync.store.objects import SessionObjects

_ATTEMPTS = 8


class CommitCopier:
    """Writes the commits that ``dest`` lacks, each after those that it names, and their witnesses.

    Of a pack that is partly there, only the rest is written.
    """

    def __init__(self, job: Job, part: Part, source: SessionObjects, dest: SessionObjects) -> None:
        self.source, self.dest, self._job, self._part = source, dest, job, part
        self._sizes_there = job.in_dest(part.kind, part.subject).sizes
        self.present = Present(dest, self._is_sound_there)
        self.closed: set[Lineage] = set()
        """The source's lineages that were deleted from the destination."""
        self.met_damage = False
        """Whether something was unreadable or absent. It may have been made up for."""
        self._renamed = job.ledger.recall(source.prefix)
        self._unreadable: set[Segment] = set()
        self._absent: set[str] = set()
        self._cut_off: set[str] = set()

    def run(self) -> None:
        """Copy all that the source lists, and list again if a packer or a writer is in the way."""
        is_settled = False
        for attempt in range(_ATTEMPTS):
            try:
                if self._copy_segments(is_settled=is_settled):
                    self._copy_witnesses()
                    return
            except MissingObjectError:
                if not self._job.dry_run:
                    self.dest.refresh()
                    self.present = Present(self.dest, self._is_sound_there)
            before = self.source.all_items
            self.source.refresh()
            is_settled = self.source.all_items == before or attempt >= _ATTEMPTS // 2
        raise self.source.damage("an object is listed but can't be read")

    def new_id(self, old: str) -> str | None:
        """A commit's id in the destination, if that is known."""
        if old == ROOT or not self._job.is_rekeyed:
            return old
        return self._renamed.get(old) or (old if old in self._absent else None)

    def new_start(self, old: str) -> str | None:
        """The same for the first digits of an id, as a card's name has them."""
        if not self._job.is_rekeyed:
            return old
        return next(
            (new[: len(old)] for o, new in self._renamed.items() if o.startswith(old)), None
        )

    def is_copied(self, old: str, depth: int, count: int = 1) -> bool:
        new = self.new_id(old)
        return new is not None and self.present.holds(new, depth, count)

    def new_lineage(self, old: Lineage, *, search: bool = True) -> Lineage:
        known = self._renamed.get(old.scope)
        return Lineage(known or self._job.renames.scope(old.scope, search=search), old.epoch)

    def _is_sound_there(self, segment: Segment) -> bool:
        """It is read only on request, or if its size is not that of the source's of that name."""
        name = self.dest.prefix + segment.name
        sizes = {side[name] for side in (self._part.sizes, self._sizes_there) if name in side}
        if len(sizes) < 2 and not self._job.verifies:
            return True
        try:
            with self._job.budget.holding(content_size(segment, max(sizes, default=0))):
                self.dest.copy().read(segment)
        except (NewerDataError, MissingObjectError):  # A host may have packed it since.
            pass
        except DamagedError:
            self._job.note(Note.DAMAGED_THERE, name)
            return False
        return True

    def _copy_segments(self, *, is_settled: bool) -> bool:
        """Return false if commits name others that the listing lacks, and it may be stale."""
        done: set[Segment] = set()
        while True:
            state = len(done), len(self._unreadable), len(self._renamed)
            usable = without_packed(set(self.source.listing.segments) - self._unreadable)
            waiting = [segment for segment in usable if segment not in done]
            if not waiting:
                return True
            done.update(filter(self._copy_segment, waiting))
            if state == (len(done), len(self._unreadable), len(self._renamed)):
                if not is_settled:
                    return False
                self._go_on_without_absent(waiting)

    def _copy_segment(self, segment: Segment) -> bool:
        """Return false if it has to wait for a commit that it names."""
        if segment.lineage in self.closed:
            return True
        if segment.parent not in self._absent and not self._has_parent(segment):
            return False
        name = self.source.prefix + segment.name
        if not self.is_copied(segment.tip, segment.depth, segment.count):
            with self._job.budget.holding(content_size(segment, self._part.sizes.get(name, 0))):
                if (commits := self._read(segment)) and not self._copy_commits(segment, commits):
                    return False
        self._job.passed(self._part, name)
        return True

    def _has_parent(self, segment: Segment) -> bool:
        return segment.parent == ROOT or self.is_copied(segment.parent, segment.first_depth - 1)

    def _read(self, segment: Segment) -> list[Commit]:
        """Nothing, if it can't be read. A newer version's is copied as it is, or is an error."""
        try:
            return self.source.copy().read(segment)
        except NewerDataError:
            if self._job.is_rekeyed:
                raise
            if not self._is_closed(segment.lineage, segment.lineage):
                name = self.source.prefix + segment.name
                self._job.put(name, self.source.store.backend.get(name))
                self.present.add(segment, [])
        except DamagedError:
            self._unreadable.add(segment)
            self.met_damage = True
        return []

    def _copy_commits(self, segment: Segment, commits: list[Commit]) -> bool:
        old, renamed = segment.lineage, dict[str, str]()
        if self._job.is_rekeyed and old.scope not in self._renamed:
            new_scope = self._job.renames.scope(old.scope, commits[0].header.origin)
            self._renamed[old.scope] = renamed[old.scope] = new_scope
        if self._is_closed(old, self.new_lineage(old)):
            self._job.ledger.note(self.source.prefix, renamed)
            return True
        lacking: list[Commit | None] = []
        for commit in commits:
            if self._awaited(commit):
                break
            lacking.append(self._lacking(commit, old))
            if commit.header.parent in self._absent or commit.header.parent in self._cut_off:
                self._cut_off.add(commit.id)  # Its id changes if its parent turns up.
            elif self._job.is_rekeyed:
                renamed |= {name: self._renamed[name] for name in (commit.id, old.scope)}
        for is_lacking, run in itertools.groupby(lacking, bool):
            if is_lacking:
                self._write(segment, list(filter(None, run)))
        if renamed:
            self._job.ledger.note(self.source.prefix, renamed)
        return len(lacking) == len(commits)

    def _is_closed(self, old: Lineage, new: Lineage) -> bool:
        listing = self.dest.copy(new.scope).listing
        if not listing.is_open(new) and all(s.lineage != new for s in listing.segments):
            self.closed.add(old)
        return old in self.closed

    def _awaited(self, commit: Commit) -> list[str]:
        """Those that it replaces, and whose new ids aren't known yet."""
        header = commit.header
        if self.source.is_memory and header.memory and self._job.is_rekeyed:
            # It joins another memory to this one, and names that one's tips.
            other = self._job.ledger.recall(f"memory/{header.memory}/")
            self._renamed |= {old: other[old] for old in header.replaces if old in other}
        return [old for old in header.replaces if self.new_id(old) is None]

    def _lacking(self, commit: Commit, old: Lineage) -> Commit | None:
        """The commit as the destination must hold it, or ``None`` if it does already."""
        header = commit.header
        if self.is_copied(commit.id, header.depth):
            return None
        if not self._job.is_rekeyed:
            return commit
        lineage, parent = self.new_lineage(old), self.new_id(header.parent) or header.parent
        fields: dict[str, object] = {
            "parent": parent,
            "replaces": tuple(self.new_id(other) for other in header.replaces),
            "memory": self._job.renames.memory(header.memory, header.origin, header.ref),
            "session": self.dest.id if self.dest.is_memory else header.session,
        }
        new = codec.rewritten(commit, fields, self.dest.hasher(lineage))
        self._renamed[commit.id] = new.id
        if self.present.holds(new.id, header.depth):
            return None
        if twin := self.present.twin(commit, parent, lineage):
            self._renamed |= {commit.id: twin.id, old.scope: twin.lineage.scope}
            return None
        return new

    def _write(self, old: Segment, commits: list[Commit]) -> None:
        last, lineage = commits[-1], self.new_lineage(old.lineage)
        is_large = sum(len(commit.encoded) for commit in commits) >= codec.COMMIT_BYTES // 2
        level = old.level if len(commits) == old.count or is_large else min(old.level, FULL - 1)
        parent = commits[0].header.parent
        segment = Segment(last.header.depth, len(commits), level, parent, last.id, lineage)
        self._job.put(self.dest.prefix + segment.name, codec.pack(commits))
        self.present.add(segment, commits)

    def _go_on_without_absent(self, waiting: list[Segment]) -> None:
        """Let the ids of commits that the source lacks stand as they are."""
        held, parents, replaced, joins = set[str](), set[str](), set[str](), False
        for segment in waiting:
            with self._job.budget.holding(content_size(segment, codec.COMMIT_BYTES)):
                for commit in self._read(segment):
                    held.add(commit.id)
                    replaced.update(awaited := self._awaited(commit))
                    joins |= bool(awaited and commit.header.memory and self.source.is_memory)
            parents |= set() if self._has_parent(segment) else {segment.parent}
        if joins and self._job.may_wait:
            raise NotYetError
        absent = (parents | replaced) - held - self._absent
        if not absent and self._unreadable.isdisjoint(waiting):
            raise self.source.damage("its commits don't form a tree")
        self.met_damage |= bool(parents & absent)
        self._absent |= absent

    def _copy_witnesses(self) -> None:
        """One whose commit is lost is copied too, or the copy would only look shorter."""
        there = set(self.dest.all_items)
        for witness in self.source.listing.witnesses:
            lineage = self.new_lineage(witness.lineage)
            if self._is_closed(witness.lineage, lineage):
                continue
            self.met_damage |= not self.is_copied(witness.commit, witness.depth)
            commit = self.new_id(witness.commit) or witness.commit
            if (new := Marker("tip", lineage, witness.depth, commit)) not in there:
                self._job.put(self.dest.prefix + new.name, b"")
