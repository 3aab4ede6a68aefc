"""A session's whole commit tree, with an account of what is damaged."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from sessync.claude.summary import Summary, split_marks
from sessync.errors import DamagedError, NewerDataError, NoSuchSessionError, UsageError
from sessync.store import settlements
from sessync.store.branches import Branch, branch_at, resolve
from sessync.store.catalog import Card
from sessync.store.commit import ROOT
from sessync.store.names import Item, Segment, is_one_chain, without_packed
from sessync.store.objects import Node, SessionObjects

T = TypeVar("T")


class Tree(msgspec.Struct):
    nodes: dict[str, Node] = msgspec.field(default_factory=dict)
    """The commits with an unbroken chain to a root, parents first."""
    conversations: list[Branch] = msgspec.field(default_factory=list)
    unreadable: dict[Segment, str] = msgspec.field(default_factory=dict)
    newer: set[Segment] = msgspec.field(default_factory=set)
    """Those of the unreadable that are sound, and from a newer version."""
    problems: list[str] = msgspec.field(default_factory=list)
    """Damage that may hide conversation."""
    debris: list[Item] = msgspec.field(default_factory=list)
    """Damaged or cut-off objects whose conversation has been uploaded again."""
    cut_off: list[Node] = msgspec.field(default_factory=list)
    """Readable commits with no chain to a root."""

    @property
    def has_stranded_lines(self) -> bool:
        """Whether cut-off commits hold messages that no sound branch has, as after a compaction."""
        marks = (mark for node in self.cut_off for mark in split_marks(node.header.marks))
        return not all(map(self.has_held, marks))

    @property
    def replaced(self) -> set[str]:
        """The commits that sound ones make obsolete."""
        return {old for node in self.nodes.values() for old in node.header.replaces}

    def has_held(self, mark: bytes) -> bool:
        """Whether a sound branch has held that conversation, now or before a rewrite."""
        return any(fork.contains(mark) for fork in self.conversations)

    def makes_up_for(self, card: Card) -> bool:
        """Whether nothing is lost if a card's commit is missing."""
        return self.has_held(card.summary.mark) or card.tip in self.replaced

    def version(self, commit_prefix: str) -> Branch:
        found = [n for n in self.nodes.values() if n.id.startswith(commit_prefix.lower())]
        if not found or not commit_prefix:
            raise NoSuchSessionError(
                f"No sound version starts with {commit_prefix!r}. `sessync history` lists them."
            )
        if len(found) > 1:
            raise UsageError(
                f"{len(found)} versions start with {commit_prefix!r}. Give more of it."
            )
        head = next((fork for fork in self.conversations if fork.tip.id == found[0].id), None)
        return head or branch_at(self.nodes, found[0])

    def require_sound(self, objects: SessionObjects) -> None:
        if not self.problems:
            return
        advice = "" if self.newer else " Run `sessync check --repair` on a host that still has it."
        if self.conversations:
            advice += (
                " The last sound version comes back with "
                f"`sessync restore {objects.id} --at {self.conversations[0].tip.id[:12]}`."
            )
        raise (NewerDataError if self.newer else DamagedError)(self.problems[0] + advice)


def load_tree(
    objects: SessionObjects,
    *,
    every_object: bool = False,
    known: Mapping[str, Summary] | None = None,
) -> Tree:
    """Read every commit's header. Objects inside a pack are read only with ``every_object``.

    ``known`` says, from cards, what some commits held, in case they are lost.
    """
    tree, segments = Tree(), objects.listing.segments
    readable: dict[Segment, list[Node]] = {}
    while True:
        usable = [segment for segment in segments if segment not in tree.unreadable]
        wanted = [
            s for s in (usable if every_object else without_packed(usable)) if s not in readable
        ]
        if not wanted:
            break
        cached = [s for s in wanted if objects.has_headers(s)]
        for source in (cached, objects.ahead([s for s in wanted if not objects.has_headers(s)])):
            for segment in source:
                try:
                    readable[segment] = objects.nodes(segment)
                except DamagedError as error:
                    tree.unreadable[segment] = str(error)
                    tree.newer |= {segment} if isinstance(error, NewerDataError) else set()

    found = {node.id: node for nodes in readable.values() for node in nodes}
    for node in sorted(found.values(), key=lambda node: (node.header.depth, node.id)):
        parent = tree.nodes.get(node.header.parent)
        depth = parent.header.depth + 1 if parent else 1
        if (parent or node.header.parent == ROOT) and node.header.depth == depth:
            tree.nodes[node.id] = node
        else:
            tree.cut_off.append(node)
    tree.conversations = settlements.applied(objects, resolve(tree.nodes))
    # What hangs from a commit that can't be read can't be judged, so none of it is debris.
    tree.problems = [tree.unreadable[segment] for segment in sorted(tree.newer)]
    if not tree.newer:
        _account_for_damage(objects, tree, known or {})
    return tree


def sound_tree(objects: SessionObjects) -> Tree:
    """The tree of a session that must be there, and undamaged."""
    listing = objects.listing
    if not listing.segments and not listing.witnesses:
        gone = "was deleted from the store" if listing.deletions else "is not in the store"
        raise NoSuchSessionError(
            f"Session {objects.id} {gone}. `sessync list` shows what is there."
        )
    tree = load_tree(objects)
    tree.require_sound(objects)
    return tree


def settled_tree(objects: SessionObjects) -> Tree:
    """A tree whose problems are damage, and not another host's work in progress."""
    return objects.retry_if_listing_changed(
        lambda: load_tree(objects), has_gap=lambda tree: tree.problems
    )


def settled_conversations(objects: SessionObjects) -> list[Branch]:
    """As ``load_conversations``, for a session that other hosts may be writing or packing."""
    return objects.retry_if_listing_changed(lambda: load_conversations(objects))


def around_damage(objects: SessionObjects, read: Callable[[], T], *, whole: bool = True) -> T:
    """Run a read, and again without the damaged objects if it meets one.

    With ``whole``, each of their commits must have a sound copy in another object.
    """
    try:
        return read()
    except DamagedError:
        tree = load_tree(objects)
        if whole:
            tree.require_sound(objects)
        objects.ignore(tree.unreadable)
        return read()


def load_conversations(objects: SessionObjects) -> list[Branch]:
    """The session's conversations. For a single chain, only the last object is read."""
    listing = objects.listing
    segments = without_packed(listing.segments)
    if segments and is_one_chain(segments):
        try:
            tip = objects.nodes(segments[-1])[-1]
            for witness in listing.witnesses:
                objects.chain(witness.commit, witness.depth, after=witness.depth - 1)
            if not tip.header.partial:
                return [Branch(tip)]
        except DamagedError:
            pass  # The whole tree shows whether the damage matters, and what is still sound.
    return sound_tree(objects).conversations


def _account_for_damage(objects: SessionObjects, tree: Tree, known: Mapping[str, Summary]) -> None:
    listing = objects.listing
    settled = set(tree.nodes) | tree.replaced
    settled |= {lost for lost, summary in known.items() if _is_made_up_for(tree, summary, 0)}
    for node in reversed(tree.cut_off):
        if node.id in settled or _is_made_up_for(tree, node.header.summary, node.header.time):
            settled |= {node.id, node.header.parent}
    for segment in sorted(listing.segments, reverse=True):
        if segment.tip in settled:
            settled.add(segment.parent)
    for node in tree.cut_off:  # Bookkeeping that hung from what has been made up for.
        if node.header.parent in settled and not node.header.marks:
            settled.add(node.id)

    for segment, problem in tree.unreadable.items():
        if segment.tip not in settled:
            tree.problems.append(problem)
    lost = [s for s in listing.segments if s.tip not in settled and s not in tree.unreadable]
    if lost:
        problem = f"the commits before {min(lost).tip[:12]} are missing or damaged"
        tree.problems.append(str(objects.damage(problem)))
    for witness in listing.witnesses:
        if witness.commit not in settled and not tree.problems:
            problem = f"its newest commit, {witness.commit[:12]}, is missing from the store"
            tree.problems.append(str(objects.damage(problem)))
    if not tree.problems and not tree.has_stranded_lines:
        tree.debris += [
            s for s in listing.segments if s in tree.unreadable or s.tip not in tree.nodes
        ]
        tree.debris += [w for w in listing.witnesses if w.commit not in tree.nodes]


def _is_made_up_for(tree: Tree, lost: Summary, written: int) -> bool:
    """Whether a sound branch has gone past a lost commit, or was uploaded since with as much."""
    return any(
        fork.contains(lost.mark)
        and (
            fork.summary.mark != lost.mark
            or (fork.summary.lines >= lost.lines and fork.tip.header.time > written)
        )
        for fork in tree.conversations
    )
