"""When a branch's card is owed, and writing it in place of the one before."""

import itertools

import msgspec
from msgspec import field
from msgspec.structs import replace

from sessync.claude.summary import Summary
from sessync.store import catalog
from sessync.store.catalog import Card
from sessync.store.commit import ROOT
from sessync.store.names import Marker, ends_of, token
from sessync.store.objects import Node, SessionObjects
from sessync.store.store import Store

CARD_SECONDS = 30
"""How long a card may lag behind a session that is being written."""
WATCH_SECONDS = 60
"""A session that is being written gets no commit later than this after a card. Followers look at
it for that long, and so get the last commits of a writer that died before their card."""


class CardState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a writer remembers of its last card. Every commit makes a new one owed."""

    is_owed: bool = field(default=False, name="card_owed")
    written_at: float = field(default=0, name="card_at")
    objects: tuple[str, ...] = field(default=(), name="card_objects")

    def owed(self, is_owed: bool = True) -> "CardState":
        return replace(self, is_owed=self.is_owed or is_owed)

    def is_due(self, summary: Summary, now: float, *, least_gap: float = 0) -> bool:
        """Whether a writer that is still at work should write the card that it owes."""
        gap = least_gap if summary.turn_ended else CARD_SECONDS
        return not self.written_at or abs(now - self.written_at) >= gap

    def has_lapsed(self, now: float) -> bool:
        """Whether followers have stopped watching, and the card has not been repeated yet."""
        is_repeated = bool(self.objects) and self.objects[-1].startswith(catalog.FEED)
        return not is_repeated and abs(now - self.written_at) >= WATCH_SECONDS


def lacks_card(objects: SessionObjects, tip: Node, host: str) -> bool:
    """Whether a host wrote a branch's last commit, and died or lost the reply before its card."""
    listing = objects.listing
    is_last = tip.id in ends_of(listing.segments)
    is_witnessed = any(witness.commit == tip.id for witness in listing.witnesses)
    return tip.header.origin.host == host and is_last and not is_witnessed


def card_for(
    tip: Node, summary: Summary | None = None, *, ref: str = "", sdk_summary: bytes = b""
) -> Card:
    """A commit's card. ``summary`` stands in for its own, to carry another branch's labels."""
    header = tip.header
    return Card(
        id=header.session,
        scope=tip.lineage.scope,
        tip=tip.id,
        depth=header.depth,
        updated=header.summary.activity or header.time,
        origin=header.origin,
        summary=summary or header.summary,
        ref=ref or header.ref,
        sdk_summary=sdk_summary,
    )


def publish(
    objects: SessionObjects,
    tip: Node,
    card: Card | None = None,
    last: CardState | None = None,
    now: float = 0,
    *,
    backdated: bool = False,
) -> CardState:
    """File a commit's card, and take back the ``last`` one.

    ``backdated`` files it in the feed under its last activity. That suits the first upload of an
    old session, which no follower wants and which would otherwise crowd out recent ones.
    """
    store, card, replaced = objects.store, card or card_for(tip), last.objects if last else ()
    store.set_up()
    uploaded = _next_upload(store, replaced)
    names = catalog.names_for(store, card, min(uploaded, card.updated) if backdated else uploaded)
    bodies = dict.fromkeys(names, catalog.encode(card))
    if tip.header.parent != ROOT:
        # Without this witness, a session that lost its newest object would just look shorter.
        bodies[objects.prefix + Marker("tip", tip.lineage, card.depth, card.tip).name] = b""
    store.map(lambda item: store.put(*item), bodies.items())
    store.delete_if_allowed([name for name in replaced if name not in bodies])
    return CardState(False, now, tuple(bodies))


def repeat(objects: SessionObjects, card: Card, last: CardState, now: float) -> CardState:
    """File a card at the head of the feed alone, in one request. It goes with the ``last`` one."""
    store = objects.store
    name = catalog.names_for(store, card, _next_upload(store, last.objects))[0]
    store.put(name, catalog.encode(card))
    return CardState(last.is_owed, now if last.objects else 0, (*last.objects, name))


def ref_of(objects: SessionObjects, tip: Node) -> str:
    """A commit's ref. One that a session got after its last commit is on its card alone."""
    store, card = objects.store, card_for(tip)
    if card.ref:
        return card.ref
    filed = catalog.scan(store, catalog.name_prefix(store, card.origin.folder))
    names = [
        name
        for name in itertools.takewhile(lambda name: name.updated >= card.updated, filed)
        if (name.token, name.tip) == (token(card.id), card.tip[:8])
    ]
    return next((found.ref for found in catalog.read_many(store, names) if found and found.ref), "")


def _next_upload(store: Store, earlier: tuple[str, ...]) -> int:
    return max([catalog.now_ms(store), *(n.uploaded + 1 for n in catalog.parse_names(earlier))])
