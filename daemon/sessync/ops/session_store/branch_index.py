"""What a writer has to know about the branch that it extends, without holding its entries."""

from typing import Self

import msgspec

from sessync.claude.files import TRANSCRIPT
from sessync.ops.session_store.contents import Contents, entries_in, lines_of, uuid_of
from sessync.ops.session_store.dialect import Dialect, Entry, SdkSummary
from sessync.ops.session_store.subpaths import LINES, META
from sessync.store.branches import Branch
from sessync.store.commit import Record
from sessync.store.names import Lineage
from sessync.store.objects import Node, SessionObjects
from sessync.store.writer import before_root


class BranchIndex(msgspec.Struct):
    tip: Node
    dialect: Dialect
    absorbed: list[Branch] = msgspec.field(default_factory=list)
    uuids: dict[str, set[str]] = msgspec.field(default_factory=dict)
    """For every file there is, by logical path."""
    mirrored: set[tuple[str, int]] = msgspec.field(default_factory=set)
    """Hashes of the entries with no uuid, where a daemon stored them from files."""
    torn: set[str] = msgspec.field(default_factory=set)
    """Files whose last line is unfinished."""
    borrowed: dict[str, bytes] = msgspec.field(default_factory=dict)
    """Files that readers see and the tip lacks. The next commit has to hold them whole."""
    sdk_summary: SdkSummary | None = None
    """``None`` until the session has a transcript."""

    @classmethod
    def of(
        cls, objects: SessionObjects, branch: Branch, contents: Contents, dialect: Dialect
    ) -> Self:
        index = cls(branch.tip, dialect, [Branch(other.tip) for other in branch.absorbed])
        for path, data in contents.files.items():
            entries = contents.main if path == TRANSCRIPT else entries_in(data)
            index.note(path, entries)
            if not branch.tip.header.origin.from_sdk:
                index.mirrored |= {(path, hash(lines_of([e]))) for e in entries if not uuid_of(e)}
            if path.endswith(LINES) and data[-1:] not in (b"", b"\n"):
                index.torn.add(path)
        if TRANSCRIPT not in contents.files and contents.main:
            index.note(TRANSCRIPT, contents.main)
        index.borrowed = {path: contents.files[path] for path in contents.borrowed}
        if not objects.listing.is_open(branch.tip.lineage):
            # A deletion was called off. What it left is readable, but takes no more commits.
            lineage = Lineage(branch.tip.lineage.scope, objects.listing.open_epoch)
            index.tip, index.borrowed = before_root(objects.id, lineage), contents.files
        return index

    @property
    def weight(self) -> int:
        """Roughly its bytes in memory."""
        count = len(self.mirrored) + sum(map(len, self.uuids.values()))
        return 150 * count + sum(map(len, self.borrowed.values()))

    def unseen(self, path: str, entries: list[Entry]) -> list[Entry]:
        """Drop entries whose uuid is stored.

        Those with none are kept, unless the batch repeats what a daemon has already mirrored.
        """
        known, fresh, kept = self.uuids.get(path, set()), set(), []
        is_repeat = any(uuid_of(entry) in known for entry in entries)
        for entry in entries:
            if uuid := uuid_of(entry):
                if uuid not in known and uuid not in fresh:
                    fresh.add(uuid)
                    kept.append(entry)
            elif not (is_repeat and (path, hash(lines_of([entry]))) in self.mirrored):
                kept.append(entry)
        return kept

    def note(self, path: str, entries: list[Entry]) -> None:
        self.uuids.setdefault(path, set()).update(filter(None, map(uuid_of, entries)))
        self.sdk_summary = self.folded(path, entries)

    def advance(self, tip: Node, records: list[Record], entries: list[Entry]) -> None:
        """Take in this writer's own commit, which appended ``entries``."""
        for record in records:
            self.torn.discard(record.path)
            if record.remove:
                del self.uuids[record.path]
            else:
                self.note(record.path, entries if record.path.endswith(LINES) else [])
        self.tip, self.borrowed = tip, {}

    def folded(self, path: str, entries: list[Entry]) -> SdkSummary | None:
        """The SDK's summary as it would be with these entries."""
        if path != TRANSCRIPT:
            return self.sdk_summary
        return self.dialect.fold(self.sdk_summary or {}, entries)

    def catch_up(self, objects: SessionObjects, head: Branch) -> bool:
        """Follow other adapters' plain appends. False if the branch has to be read anew."""
        depth, absorbed = self.tip.header.depth, {other.tip.id for other in self.absorbed}
        if absorbed != {other.tip.id for other in head.absorbed}:
            return False
        if head.tip.id != self.tip.id and (self.borrowed or self.torn):
            return False
        for commit in objects.commits_to(head.tip, after=depth):
            header = commit.header
            appends = all(
                not record.remove and (record.keep is None or record.path.endswith(META))
                for record in header.records
            )
            if header.parent != self.tip.id or header.partial:
                return False
            if not (appends and header.origin.from_sdk):
                return False
            for record, data in commit.changes():
                self.note(record.path, entries_in(data))
            self.tip = Node(commit.id, header, head.tip.lineage)
        return self.tip.id == head.tip.id
