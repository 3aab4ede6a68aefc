"""Tell which of many sessions have forked, without asking the store about each.

Every host that continues a session leaves a card of its own, so cards that all hold one
conversation rule a fork out. Only the other sessions' objects need a look.
"""

from collections.abc import Iterable

from sessync.store.catalog import Card
from sessync.store.names import is_one_chain, without_packed
from sessync.store.objects import SessionObjects
from sessync.store.tree import settled_tree


def may_have_forked(cards: Iterable[Card]) -> bool:
    """Judge by one session's cards. Two sides that one host wrote in turn share a card."""
    return len({card.summary.mark for card in cards if card.summary.messages}) > 1


def count_sides(objects: SessionObjects) -> int:
    """How many conversations a session has. A single chain is known by its names alone."""
    if is_one_chain(without_packed(objects.listing.segments)):
        return 1
    return len(settled_tree(objects).conversations)
