"""Pack stored sessions, and clear what interrupted work left behind."""

import functools

import msgspec

from sessync.store import catalog
from sessync.store.catalog import CardName
from sessync.store.names import token, without_packed
from sessync.store.objects import Node, SessionObjects, all_objects
from sessync.store.packing import Effort, pack_branch, plan
from sessync.store.tree import settled_tree
from sessync.sync.local.batch import Outcome, each
from sessync.sync.local.host import Host


class Compacted(msgspec.Struct, frozen=True):
    id: str
    objects_before: int
    objects_after: int | None
    """Unknown in a dry run."""


def compact(
    host: Host, only: SessionObjects | None = None, *, dry_run: bool = False
) -> tuple[list[Compacted], Outcome]:
    """Pack as far as possible, and remove what interrupted packers and deletions left behind."""
    store, results = host.store, []
    stored = [only] if only else [*all_objects(store), *all_objects(store, "memory")]
    cards = catalog.by_token(catalog.scan(store, "catalog/", 1000))

    def work(whole: SessionObjects) -> None:
        for objects in whole.sessions():
            before = len(objects.listing.items)
            names = cards[token(objects.id)]
            in_feed = sum(name.name.startswith(catalog.FEED) for name in names)
            if (
                len(objects.listing.segments) <= 1
                and in_feed <= 1
                and not objects.listing.deletions
            ):
                continue
            if _compact(objects, names, dry_run=dry_run):
                after = None if dry_run else len(objects.listing.items)
                results.append(Compacted(objects.id, before, after))

    outcome = each(host, stored, work, lambda objects: objects.id, recorded=None)
    return sorted(results, key=lambda result: result.id), outcome


def _compact(objects: SessionObjects, cards: list[CardName], *, dry_run: bool) -> bool:
    """Return whether there was anything to do."""
    tree = settled_tree(objects)
    tree.require_sound(objects)
    listing = objects.listing
    parents = {node.header.parent for node in tree.nodes.values()}
    leaves = [node for node in tree.nodes.values() if node.id not in parents]
    # The tree has just read each pack that these are inside.
    sound = [segment for segment in listing.segments if segment not in tree.unreadable]
    spare = [objects.prefix + segment.name for segment in set(sound) - set(without_packed(sound))]
    spare += _superseded(cards, {p[:8] for p in parents}, {leaf.id[:8] for leaf in leaves})
    spare += [objects.prefix + item.name for item in listing.left_behind]
    packable = any(plan(objects.chain(n.id, n.header.depth), Effort.ALL) for n in leaves)
    if not dry_run:
        objects.store.backend.delete(spare)
        objects.refresh()
        for leaf in sorted(leaves, key=lambda leaf: -leaf.header.depth):
            objects.retry_if_listing_changed(functools.partial(_pack, objects, leaf))
        objects.refresh()
    return bool(spare or packable)


def _pack(objects: SessionObjects, leaf: Node) -> None:
    if objects.listing.is_open(leaf.lineage):
        pack_branch(objects, leaf.id, leaf.header.depth, Effort.ALL)


def _superseded(cards: list[CardName], passed: set[str], current: set[str]) -> list[str]:
    """Cards of commits that have children, on prefixes that also hold a card of a present tip."""
    prefixes = {name.name.rpartition("/")[0] for name in cards if name.tip in current}
    return [n.name for n in cards if n.tip in passed and n.name.rpartition("/")[0] in prefixes]
