"""Which tips of a commit tree are conversations of their own. Nothing here does I/O."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import MARK_BYTES, Summary, split_marks, with_newest_labels
from sessync.store.commit import ROOT
from sessync.store.objects import Node

Nodes = Mapping[str, Node]
NO_PROMPT = bytes(MARK_BYTES)
"""In a settlement, the mark of the last prompt of a side that has none."""


class Ancestry:
    """Answers questions about any path in a tree without walking it."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.rewrites = {ROOT: 0}
        """How often the transcript was rewritten on the way to each commit."""
        self._adders: dict[bytes, list[str]] = defaultdict(list)
        self._children: dict[str, list[str]] = defaultdict(list)
        for node in nodes.values():
            self._children[node.header.parent].append(node.id)
            for mark in split_marks(node.header.marks):
                self._adders[mark].append(node.id)
        # In depth-first order, a commit's descendants are the range that starts at it.
        self._first: dict[str, int] = {}
        stack = list(self._children[ROOT])
        while stack:
            node = nodes[stack.pop()]
            self._first[node.id] = len(self._first)
            self.rewrites[node.id] = self.rewrites[node.header.parent] + is_rewrite(node)
            stack += self._children[node.id]
        self._last: dict[str, int] = {}
        for commit, first in reversed(self._first.items()):
            self._last[commit] = max((self._last[c] for c in self._children[commit]), default=first)

    def leads_to(self, ancestor: str, commit: str) -> bool:
        return self._first[ancestor] <= self._first.get(commit, -1) <= self._last[ancestor]

    def has_held(self, commit: str, mark: bytes) -> bool:
        return any(self.leads_to(adder, commit) for adder in self._adders.get(mark, ()))

    def adder_of(self, commit: str, mark: bytes) -> Node | None:
        """The last commit on the way to this one that added that message."""
        adders = (self.nodes[a] for a in self._adders.get(mark, ()) if self.leads_to(a, commit))
        return max(adders, key=lambda node: node.header.depth, default=None)

    def back_from(self, node: Node) -> Iterator[Node]:
        yield node
        while node.header.parent != ROOT:
            yield (node := self.nodes[node.header.parent])

    def tips(self) -> list[Node]:
        """The commits with no child. An unfinished rewrite gives way to the version before it."""
        whole = {}
        for leaf in (node for node in self.nodes.values() if not self._children[node.id]):
            versions = (
                n for n in self.back_from(leaf) if not n.header.partial or n.header.depth == 1
            )
            tip = next(versions)
            whole[tip.id] = tip
        return [
            tip
            for tip in whole.values()
            if not self._children[tip.id]
            or not any(self.leads_to(tip.id, other) for other in whole if other != tip.id)
        ]


class Branch(msgspec.Struct):
    tip: Node
    ancestry: Ancestry | None = None
    """Absent when the session is a single chain, of which only the tip has been read."""
    absorbed: list["Branch"] = msgspec.field(default_factory=list)
    """Branches that add no conversation to this one, best first."""
    is_set_aside: bool = False
    """A settlement chose another side, and this one has had no prompt since."""

    @property
    def summary(self) -> Summary:
        return self.tip.header.summary

    @property
    def path(self) -> list[Node]:
        """From the root to the tip, or empty without ``ancestry``."""
        return list(self.ancestry.back_from(self.tip))[::-1] if self.ancestry else []

    def contains(self, mark: bytes) -> bool:
        """Whether this branch has held that conversation, now or before a rewrite."""
        if mark in (b"", self.summary.mark):
            return True
        return self.ancestry is not None and self.ancestry.has_held(self.tip.id, mark)

    def adder_of(self, mark: bytes) -> Node | None:
        return self.ancestry.adder_of(self.tip.id, mark) if self.ancestry else None

    @property
    def speaker(self) -> str:
        """The host that wrote its last message. The tip may be another's bookkeeping."""
        return (self.adder_of(self.summary.mark) or self.tip).header.origin.host

    @property
    def labelled(self) -> Summary:
        """Its summary, with the title and tag that were set last here or on an absorbed branch."""
        return functools.reduce(
            with_newest_labels, (b.summary for b in self.absorbed), self.summary
        )


def branch_at(nodes: Nodes, tip: Node) -> Branch:
    return Branch(tip, Ancestry(nodes))


def resolve(nodes: Nodes) -> list[Branch]:
    """The session's conversations, the default one first. More than one means a fork."""
    ancestry = Ancestry(nodes)

    def rank(branch: Branch) -> tuple[int, int, bool, int, str]:
        tip, summary = branch.tip, branch.summary
        from_files = not tip.header.origin.from_sdk
        return ancestry.rewrites[tip.id], summary.messages, from_files, summary.lines, tip.id

    def absorbs(one: Branch, other: Branch) -> bool:
        if one is other or not one.contains(other.summary.mark):
            return False
        return not other.contains(one.summary.mark) or rank(one) > rank(other)

    ranked = sorted((Branch(tip, ancestry) for tip in ancestry.tips()), key=rank, reverse=True)
    # The undisputed come first. A branch that only a ring of rewrites absorbs then stands too.
    forks: list[Branch] = []
    left = sorted(ranked, key=lambda branch: any(absorbs(other, branch) for other in ranked))
    while left:
        forks.append(fork := left.pop(0))
        fork.absorbed = [branch for branch in ranked if absorbs(fork, branch)]
        gone = list(fork.absorbed)
        while gone:
            last = gone.pop()
            gone += [branch for branch in left if branch is not last and absorbs(last, branch)]
            left = [branch for branch in left if branch is not last and not absorbs(last, branch)]
    return sorted(forks, key=lambda fork: _claim(fork, forks), reverse=True)


def settled(forks: list[Branch], chosen: bytes, prompts: Collection[bytes]) -> list[Branch]:
    """Set aside, and put last, the sides without ``chosen`` that end in one of these prompts."""
    if not any(fork.contains(chosen) for fork in forks):
        return forks
    for fork in forks:
        is_unchanged = (fork.summary.prompt_mark or NO_PROMPT) in prompts
        fork.is_set_aside = is_unchanged and not fork.contains(chosen)
    rivals = standing(forks)
    return sorted(forks, key=lambda f: (not f.is_set_aside, _claim(f, rivals)), reverse=True)


def standing(forks: Sequence[Branch]) -> list[Branch]:
    """The sides that may have the id. More than one means that the fork is open."""
    return [fork for fork in forks if not fork.is_set_aside]


def choose(forks: Sequence[Branch], held: Summary | None) -> Branch:
    """The branch that has the session's id on a host that holds the conversation ``held``."""
    own = follow(forks, held) if held else forks[0]
    if own.is_set_aside:
        return forks[0]
    return next((fork for fork in standing(forks) if _gives_way(own, fork)), own)


def follow(forks: Sequence[Branch], held: Summary) -> Branch:
    """The branch that continues the conversation ``held``."""
    exact = (fork for fork in forks if fork.summary.mark == held.mark)
    longer = (fork for fork in forks if fork.contains(held.mark))
    return next(exact, None) or next(longer, forks[0])


def own_part(branch: Branch, others: Iterable[Branch]) -> list[Node]:
    """The commits of a branch that none of the others has, oldest first."""
    ancestry, own = branch.ancestry, []
    tips = [other.tip.id for other in others if other is not branch]
    for node in ancestry.back_from(branch.tip) if ancestry else ():
        if ancestry and any(ancestry.leads_to(node.id, tip) for tip in tips):
            break
        own.append(node)
    return own[::-1]


def is_rewrite(node: Node) -> bool:
    header = node.header
    return (
        header.summary.lines > 0
        and header.depth > 1
        and any(record.path == TRANSCRIPT and record.keep is not None for record in header.records)
    )


def _claim(fork: Branch, forks: Sequence[Branch]) -> tuple[bool, int, str]:
    return not any(_gives_way(fork, other) for other in forks), fork.summary.prompt_at, fork.tip.id


def _gives_way(one: Branch, other: Branch) -> bool:
    """Whether only the other side has had a prompt since the two parted."""
    return other.contains(one.summary.prompt_mark) and not one.contains(other.summary.prompt_mark)
