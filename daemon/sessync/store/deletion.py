"""Delete sessions, beside writers and packers that don't know of it yet.

The marker comes first. It closes the session's epoch, and lists the marks of its conversation, so
that a host with a copy can tell whether that copy has gone on since.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from sessync.claude.summary import split_marks
from sessync.store import catalog
from sessync.store.commit import ROOT
from sessync.store.names import Lineage, Marker, Segment, token
from sessync.store.objects import SessionObjects
from sessync.store.refs import all_refs, current
from sessync.store.store import Store
from sessync.store.tree import Tree, settled_tree

_NO_COMMIT = "0" * 32
_OUT_OF_REACH = 10**10 - 1


def deleted_marks(objects: SessionObjects, markers: Iterable[Marker]) -> set[bytes]:
    """Every conversation that was deleted under these markers, and the empty one."""
    bodies = objects.store.map(
        lambda m: objects.store.backend.get(objects.prefix + m.name), markers
    )
    return {b""} | {mark for body in bodies for mark in split_marks(body)}


def delete_session(objects: SessionObjects, *, unless_active_since: int | None = None) -> bool:
    """Remove a session's commits. Follow with ``forget`` for its cards and refs.

    With ``unless_active_since``, a session that was active since then, or that gains a commit
    while this runs, is kept, and the result is false.
    """
    store, tree = objects.store, settled_tree(objects)
    nodes = tree.nodes.values()
    activity = (node.header.summary.activity or node.header.time for node in nodes)
    if unless_active_since is not None and (
        tree.newer or max(activity, default=0) >= unless_active_since
    ):
        return False
    listing = objects.listing
    lineages = {item.lineage for item in listing.items} or {Lineage(objects.scope or "")}
    markers = [_marker(lineage, listing.segments) for lineage in sorted(lineages)]
    marks = b"".join(dict.fromkeys(_marks(objects, tree)))
    closed = {marker.lineage for marker in listing.deletions}
    for marker in markers:
        if marker not in listing.deletions and (marker.depth or marker.lineage not in closed):
            store.put(objects.prefix + marker.name, marks)

    known = {item.tip for item in listing.items if isinstance(item, Segment)} | set(tree.nodes)
    objects.refresh()
    segments = [item for item in objects.listing.items if isinstance(item, Segment)]
    late = [s for s in segments if s.tip not in known and not objects.listing.is_open(s.lineage)]
    if late and unless_active_since is not None:
        return False  # The closed epoch stays readable, and writers go on in the next.
    remove_closed(objects)
    return True


def _marks(objects: SessionObjects, tree: Tree) -> Iterator[bytes]:
    for node in (*tree.nodes.values(), *tree.cut_off):
        yield from split_marks(node.header.marks) or [node.header.summary.mark]
    if tree.problems or not objects.listing.items:  # Cards know what lost commits held.
        feed = catalog.scan(objects.store, catalog.FEED, 1000)
        cards = catalog.read_many(objects.store, [n for n in feed if n.token == token(objects.id)])
        yield from (card.summary.mark for card in cards if card)


def _marker(lineage: Lineage, segments: list[Segment]) -> Marker:
    last = max((segment for segment in segments if segment.lineage == lineage), default=None)
    return Marker("deleted", lineage, last.depth if last else 0, last.tip if last else _NO_COMMIT)


def remove_closed(objects: SessionObjects) -> None:
    """Remove what the markers cover, the roots first, until a listing shows nothing left."""
    while doomed := [
        item
        for item in objects.listing.items
        if not objects.listing.is_open(item.lineage) and item not in objects.listing.deletions
    ]:
        roots = [item for item in doomed if isinstance(item, Segment) and item.parent == ROOT]
        # Several roots don't go in one step, and the rest would look like damage.
        several = {each for each, count in Counter(r.lineage for r in roots).items() if count > 1}
        _hide(objects, several)
        objects.store.backend.delete([objects.prefix + root.name for root in roots])
        # Only now, so that a key which may not delete leaves the session readable.
        _hide(objects, {item.lineage for item in doomed if isinstance(item, Segment)} - several)
        objects.store.backend.delete([objects.prefix + item.name for item in doomed])
        objects.refresh()


def _hide(objects: SessionObjects, lineages: set[Lineage]) -> None:
    """Make lineages unreadable for good, even if a pack with their root lands afterwards."""
    for lineage in sorted(lineages):
        marker = Marker("deleted", lineage, _OUT_OF_REACH, _NO_COMMIT)
        if marker not in objects.listing.deletions:
            objects.store.put(objects.prefix + marker.name, b"")


def forget(store: Store, stored: Iterable[SessionObjects]) -> None:
    """Remove the cards and refs of deleted sessions, in one pass over the catalog."""
    stored = list(stored)
    deleted = {
        (token(objects.id), marker.lineage.scope): objects
        for objects in stored
        for marker in objects.listing.deletions
    }
    if not deleted:
        return
    cards = [n for n in catalog.scan(store, "catalog/", 1000) if (n.token, n.scope) in deleted]
    for objects in stored:
        objects.refresh()  # A host whose copy went on may have uploaded it again, with a new card.
    names = [name.name for name in cards if not deleted[name.token, name.scope].listing.segments]
    refs: list[str] = []
    for entries in all_refs(store):
        own = [entry for entry in entries if (token(entry.session_id), entry.scope) in deleted]
        # A ref that loses its session goes whole: it must not fall back to an earlier one.
        refs += [entry.name for entry in (entries if set(current(entries)) <= set(own) else own)]
    store.backend.delete(names)
    store.backend.delete(refs)  # Last, since a ref is how a second try finds its sessions.
