"""What the index remembers of a session's commits.

It is enough to read on from any of them, and to say which version of the session holds a passage.
"""

from collections.abc import Iterable, Iterator

import msgspec

from sessync.fulltext.passages import Passage
from sessync.store import branches
from sessync.store.commit import Header
from sessync.store.names import Lineage
from sessync.store.objects import Node


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a commit did to a file."""

    keep: int | None = None
    """It was first cut to this many lines."""
    lines: int = 0
    """Whole ones, afterwards."""
    tail: bytes = b""
    """The commit's bytes after its last newline."""
    extends_tail: bool = False


class Footprint(msgspec.Struct, frozen=True):
    id: str
    parent: int | None
    header: Header
    """With only what choosing among branches needs."""
    changes: dict[str, Change]


class Trail(msgspec.Struct):
    commits: list[Footprint] = []
    """Parents first."""
    sides: list[int] = []
    """The tips of the session's conversations, the default one first."""
    citations: dict[str, Passage] = {}
    """For a saved output's logical path, the result that cites it, without its text."""

    def leaves(self) -> list[int]:
        parents = {commit.parent for commit in self.commits}
        return [number for number in range(len(self.commits)) if number not in parents]

    def back_from(self, number: int | None) -> Iterator[int]:
        while number is not None:
            yield number
            number = self.commits[number].parent

    def resolve(self) -> list[branches.Branch]:
        """Work out ``sides`` after commits were added, and return their branches."""
        nodes = {c.id: Node(c.id, c.header, Lineage("")) for c in self.commits}
        numbers = {commit_id: number for number, commit_id in enumerate(nodes)}
        found = branches.resolve(nodes)
        self.sides = [numbers[branch.tip.id] for branch in found]
        return found

    def best_place(self, copies: Iterable[Passage]) -> tuple[Passage, str | None]:
        """Of one message's copies, the one in the most current version, and that version's commit.

        No commit is given where the session's id alone leads there, on any host.
        """
        tips = list(dict.fromkeys([*self.sides, *self.leaves()]))
        places = [
            ((version != tip, rank, -version), copy, version)
            for copy in copies
            for rank, tip in enumerate(tips)
            if (version := self._last_holder(copy, tip)) is not None
        ]
        _, copy, version = min(places, key=lambda place: place[0])
        return copy, None if self.sides == [version] else self.commits[version].id

    def _last_holder(self, passage: Passage, tip: int) -> int | None:
        """The last commit on the way to a tip that has the passage's line, if any has."""
        holder: int | None = tip
        for number in self.back_from(tip):
            if number <= passage.commit:
                return holder if number == passage.commit else None
            commit = self.commits[number]
            change = commit.changes.get(passage.path)
            if change and change.keep is not None and change.keep <= passage.line:
                holder = commit.parent
        return None
