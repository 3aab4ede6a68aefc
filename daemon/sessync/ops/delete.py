"""Delete and prune stored sessions. Local files are left alone."""

from collections.abc import Sequence

from sessync.fulltext import index
from sessync.store import catalog, lookup, tenants
from sessync.store.catalog import Card
from sessync.store.code_removal import remove_unused
from sessync.store.deletion import delete_session, forget
from sessync.store.names import id_of, is_from_files, project_of, token
from sessync.store.objects import SessionObjects
from sessync.sync.find import Query, list_sessions, objects_of
from sessync.sync.local.batch import Outcome, each
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.local.facts import CARD_WAITING, FAILURE, FORK, HEADERS, PULL_FAILURE, WARNING
from sessync.sync.local.forks import SIDES
from sessync.sync.local.host import Host


def delete(host: Host, *sessions: SessionObjects) -> None:
    """One that fails doesn't keep the others."""
    _, outcome = _delete(host, sessions)
    outcome.raise_failure("deleted")


def sessions_of_tenant(host: Host, tenant: str) -> list[SessionObjects]:
    """All that erasing a tenant has to delete, with what an earlier try has left half done."""
    store, scope = host.store, tenants.scope_of(host.store, tenant)
    own = {token(objects.id): objects for objects in tenants.stored_sessions(store, tenant)}
    carded = {
        n.token
        for n in catalog.scan(store, "catalog/", 1000)
        if project_of(n.scope) == project_of(scope)
    }
    own |= {t: SessionObjects(store, id_of(t), scope, strict=True) for t in carded - own.keys()}
    found: list[SessionObjects] = []

    def look(name: str) -> None:
        objects = own[name].copy()
        if name in carded or len(objects.listing.items) > len(objects.listing.deletions):
            found.extend(filter(None, [tenants.mirrored_outside(objects), objects.copy()]))

    each(host, own, look, str, recorded=None).raise_failure("deleted")
    return sorted(found, key=lambda objects: objects.id)


def delete_tenant(host: Host, sessions: list[SessionObjects]) -> None:
    """Delete what ``sessions_of_tenant`` found.

    Copies outside the tenant go first, since only its own sessions show whose those are.
    """
    delete(host, *(objects for objects in sessions if is_from_files(objects.scope or "")))
    delete(host, *(objects for objects in sessions if not is_from_files(objects.scope or "")))


def inactive(host: Host, since: float, cwd: str | None = None) -> list[Card]:
    """The sessions whose last activity was before ``since``."""
    if cwd is None:
        found = lookup.newest_first(host.store)
        return lookup.read_cards(host.store, (n for n in found if n[0].updated < since * 1000))
    cards = list_sessions(host, Query(cwd), cached=False)
    return [card for card in cards if card.updated < since * 1000]


def prune(host: Host, cards: Sequence[Card], since: float) -> tuple[list[str], Outcome]:
    """Delete those of the sessions that are still inactive, and return their ids."""
    return _delete(host, [objects_of(host, card) for card in cards], int(since * 1000))


def _delete(
    host: Host, sessions: Sequence[SessionObjects], unless_active_since: int | None = None
) -> tuple[list[str], Outcome]:
    deleted: list[SessionObjects] = []

    def work(objects: SessionObjects) -> None:
        if delete_session(objects := objects.copy(), unless_active_since=unless_active_since):
            deleted.append(objects.copy())

    outcome = each(host, sessions, work, lambda objects: objects.id, recorded=None)
    _forget(host, deleted)
    return sorted(objects.id for objects in deleted), outcome


def _forget(host: Host, stored: list[SessionObjects]) -> None:
    if not stored:
        return
    forget(host.store, stored)
    for objects in stored:
        for fact in (FORK, SIDES, FAILURE, PULL_FAILURE, WARNING, CARD_WAITING, HEADERS):
            host.db.clear_fact(fact.of(objects.id))
    tokens = {token(objects.id) for objects in stored}
    index.forget(host, tokens)
    CatalogCache(host).forget(tokens)
    remove_unused(host.store, [objects.id for objects in stored])
