"""Write a branch's card, and take back the one it replaces."""

import functools
import itertools
from collections.abc import Sequence

import msgspec

from sessync.claude.summary import with_newest_labels
from sessync.store import catalog
from sessync.store.branches import Branch
from sessync.store.catalog import Card
from sessync.store.commit import ROOT
from sessync.store.names import Marker, token
from sessync.store.objects import Node, SessionObjects


def card_for(tip: Node, *, ref: str = "", sdk_summary: bytes = b"") -> Card:
    header = tip.header
    return Card(
        id=header.session,
        scope=tip.lineage.scope,
        tip=tip.id,
        depth=header.depth,
        updated=header.summary.activity or header.time,
        origin=header.origin,
        summary=header.summary,
        ref=ref or header.ref,
        sdk_summary=sdk_summary,
    )


def publish(
    objects: SessionObjects,
    tip: Node,
    *,
    card: Card | None = None,
    replacing: Sequence[str] = (),
    backdated: bool = False,
) -> list[str]:
    """File a card, and return the objects to pass as ``replacing`` next time.

    ``backdated`` files it in the feed under its last activity. That suits the first upload of an
    old session, which no follower wants and which would otherwise crowd out recent ones.
    """
    store, card = objects.store, card or card_for(tip)
    store.set_up()
    uploaded = catalog.now_ms(store)
    for earlier in catalog.parse_names(replacing):
        uploaded = max(uploaded, earlier.uploaded + 1)
    names = catalog.names_for(store, card, min(uploaded, card.updated) if backdated else uploaded)
    bodies = dict.fromkeys(names, catalog.encode(card))
    if tip.header.parent != ROOT:
        # Without this witness, a session that lost its newest object would just look shorter.
        bodies[objects.prefix + Marker("tip", tip.lineage, card.depth, card.tip).name] = b""
    store.map(lambda item: store.put(*item), bodies.items())
    store.delete_if_allowed([name for name in replacing if name not in bodies])
    return list(bodies)


def ref_of(objects: SessionObjects, tip: Node) -> str:
    """A session that got its ref after its last commit has that ref on its card alone."""
    store, card = objects.store, card_for(tip)
    if card.ref:
        return card.ref
    prefix = catalog.scan(store, catalog.name_prefix(store, card.origin.folder))
    names = [
        name
        for name in itertools.takewhile(lambda name: name.updated >= card.updated, prefix)
        if (name.token, name.tip) == (token(card.id), card.tip[:8])
    ]
    return next((found.ref for found in catalog.read_many(store, names) if found and found.ref), "")


def card_of(branch: Branch, *, sdk_summary: bytes = b"") -> Card:
    """A branch's card, with any newer title or tag from the branches that it has absorbed."""
    summary = functools.reduce(
        with_newest_labels, (b.summary for b in branch.absorbed), branch.summary
    )
    card = card_for(branch.tip, sdk_summary=sdk_summary)
    return msgspec.structs.replace(card, summary=summary)
