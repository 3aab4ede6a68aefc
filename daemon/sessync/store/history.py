"""A commit tree as rows to draw, newest first. Nothing here does I/O."""

import enum
import itertools
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

import msgspec

from sessync.claude.files import TRANSCRIPT
from sessync.store.objects import Node
from sessync.store.tree import Tree

SHORT_ID = 12


class Tip(enum.StrEnum):
    """What a branch that ends at a row is."""

    DEFAULT = "default"
    """What a host with no copy of the session gets under its id."""
    FORK = "fork"
    BOOKKEEPING = "bookkeeping"
    """It holds no conversation that another branch lacks."""


class Rewrite(msgspec.Struct, frozen=True):
    before: str
    """The last version with the old transcript."""
    kept: int
    had: int
    """Both count the old transcript's lines."""


@dataclass(slots=True)
class Row:
    """A run of commits by one host. Its last commit is the version that it stands for."""

    commits: list[Node]
    parent: "Row | None" = field(repr=False, compare=False)
    rewrite: Rewrite | None = None
    tip: Tip | None = None
    number: int = 0
    """Its place in the drawing, from the top."""
    lane: int = 0
    """Its column in the drawing. A branch lies to the right of the one that it left."""

    @property
    def last(self) -> Node:
        return self.commits[-1]

    @property
    def host(self) -> str:
        return self.last.header.origin.host

    @property
    def is_version(self) -> bool:
        """False in the middle of a rewrite that spans commits."""
        return not self.last.header.partial


def rows_of(tree: Tree, *, every_commit: bool = False, ends: Container[str] = ()) -> list[Row]:
    """Children come before their parents, whatever the clocks said.

    A row ends where the tree branches, the host changes or a rewrite begins or ends, and at each
    commit in ``ends``.
    """
    tips = {other.tip.id: Tip.BOOKKEEPING for fork in tree.conversations for other in fork.absorbed}
    tips |= {fork.tip.id: Tip.FORK for fork in tree.conversations}
    tips |= {fork.tip.id: Tip.DEFAULT for fork in tree.conversations[:1]}
    children = Counter(node.header.parent for node in tree.nodes.values())
    rows: list[Row] = []
    row_of: dict[str, Row] = {}
    for node in tree.nodes.values():
        row, rewrite = row_of.get(node.header.parent), _rewrite(tree, node)
        if (
            row is None
            or every_commit
            or row.tip
            or row.last.id in ends
            or children[row.last.id] > 1
            or row.host != node.header.origin.host
            or (row.is_version and (row.rewrite or rewrite or node.header.partial))
        ):
            row = Row([], row)
            rows.append(row)
        row.commits.append(node)
        row.rewrite, row.tip = row.rewrite or rewrite, tips.get(node.id)
        row_of[node.id] = row
    rows = _newest_first(rows)
    _assign_lanes(rows)
    return rows


def _rewrite(tree: Tree, node: Node) -> Rewrite | None:
    keeps = (record.keep for record in node.header.records if record.path == TRANSCRIPT)
    kept = next((keep for keep in keeps if keep is not None), None)
    before = tree.nodes.get(node.header.parent)
    # Side files may fill the first commits, so the transcript can begin in a later one.
    if kept is None or before is None or not before.header.summary.lines:
        return None
    while before.header.partial and before.header.parent in tree.nodes:
        before = tree.nodes[before.header.parent]
    return Rewrite(before.id, kept, before.header.summary.lines)


def _newest_first(parents_first: list[Row]) -> list[Row]:
    rank: dict[str, tuple[int, int, str]] = {}
    for row in parents_first:
        not_before = rank[row.parent.last.id][0] if row.parent else 0
        header = row.last.header
        rank[row.last.id] = max(header.time, not_before), header.depth, row.last.id
    rows = sorted(parents_first, key=lambda row: rank[row.last.id], reverse=True)
    for number, row in enumerate(rows):
        row.number = number
    return rows


def _assign_lanes(rows: list[Row]) -> None:
    """The default branch has the first lane to itself. The others share where they don't meet."""
    placed: set[int] = set()
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for top in sorted(rows, key=lambda row: row.tip is not Tip.DEFAULT):
        chain: list[Row] = []
        base: Row | None = top
        while base and base.number not in placed:
            chain.append(base)
            placed.add(base.number)
            base = base.parent
        if not chain:
            continue
        span = range(top.number, (base or chain[-1]).number + 1)
        leftmost = base.lane + 1 if base else int(top.tip is not Tip.DEFAULT)
        lane = next(n for n in itertools.count(leftmost) if taken[n].isdisjoint(span))
        taken[lane].update(span)
        for row in chain:
            row.lane = lane
