"""Delete and prune stored sessions. Local files are left alone."""

from collections.abc import Sequence

from sessync.fulltext import index
from sessync.store import lookup
from sessync.store.catalog import Card
from sessync.store.deletion import delete_session, forget
from sessync.store.names import token
from sessync.store.objects import SessionObjects
from sessync.sync.find import Query, list_sessions, objects_of
from sessync.sync.local.batch import Outcome, each
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.local.facts import CARD_WAITING, FAILURE, FORK, HEADERS, PULL_FAILURE, WARNING
from sessync.sync.local.host import Host


def delete(host: Host, objects: SessionObjects) -> None:
    delete_session(objects)
    _forget(host, [objects])


def inactive(host: Host, since: float, cwd: str | None = None) -> list[Card]:
    """The sessions whose last activity was before ``since``."""
    if cwd is None:
        found = (
            names for names in lookup.newest_first(host.store) if names[0].updated < since * 1000
        )
        return lookup.read_cards(host.store, found)
    return [
        card
        for card in list_sessions(host, Query(cwd), cached=False)
        if card.updated < since * 1000
    ]


def prune(host: Host, cards: Sequence[Card], since: float) -> tuple[list[str], Outcome]:
    """Delete those of the sessions that are still inactive, and return their ids."""
    deleted: list[SessionObjects] = []

    def work(card: Card) -> None:
        objects = objects_of(host, card)
        if delete_session(objects, unless_active_since=int(since * 1000)):
            deleted.append(objects.copy())

    outcome = each(host, cards, work, lambda card: card.id, recorded=None)
    _forget(host, deleted)
    return sorted(objects.id for objects in deleted), outcome


def _forget(host: Host, stored: list[SessionObjects]) -> None:
    forget(host.store, stored)
    for objects in stored:
        for fact in (FORK, FAILURE, PULL_FAILURE, WARNING, CARD_WAITING, HEADERS):
            host.db.clear_fact(fact.of(objects.id))
    tokens = {token(objects.id) for objects in stored}
    index.forget(host, tokens)
    CatalogCache(host).forget(tokens)
