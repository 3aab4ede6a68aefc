"""The sessions that ``list`` shows when it is given a tenant, a ref or an order by size."""

import contextlib

import msgspec
from msgspec.structs import replace

from sessync.errors import NoSuchSessionError, UsageError
from sessync.store import cards, lookup, tenants
from sessync.store.catalog import Card
from sessync.store.objects import SessionObjects
from sessync.store.refs import clean_ref, entries_of
from sessync.store.sizes import session_sizes
from sessync.store.store import Store
from sessync.store.tree import settled_conversations
from sessync.sync.find import Query, card_filter, list_sessions
from sessync.sync.local.host import Host


def select(
    host: Host, query: Query, tenant: str | None, ref: str | None, *, sized: bool, by_size: bool
) -> tuple[list[Card], list[int]]:
    """The sessions, newest or largest first, and their stored bytes if those were asked for."""
    if (tenant or ref) and [tenant, ref, query.cwd].count(None) < 2:
        raise UsageError("Give only one of --tenant, --ref and --cwd.")
    page = slice(query.offset, None if query.limit is None else query.offset + query.limit)
    if tenant is not None:
        found = _filtered(_of_tenant(host.store, tenant), query)
    elif ref is not None:
        found = _filtered(_of_ref(host.store, clean_ref(ref)), query)
    elif by_size:
        found = list_sessions(host, replace(query, limit=None, offset=0))
    else:
        found, page = list_sessions(host, query), slice(None)
    if not by_size:
        found = found[page]
        return found, session_sizes(host.store, host.backend, found) if sized else []
    sizes = session_sizes(host.store, host.backend, found)
    order = sorted(range(len(found)), key=lambda index: -sizes[index])[page]
    return [found[index] for index in order], [sizes[index] for index in order]


def _of_tenant(store: Store, tenant: str) -> list[Card]:
    names = lookup.under_key(store, tenants.key_of(tenant))
    return lookup.read_cards(store, lookup.by_session(names))


def _of_ref(store: Store, ref: str) -> list[Card]:
    """Each session that it has named. The one that it names now comes first, and carries it."""
    entries, found = entries_of(store, ref), []
    for session_id, scope in dict.fromkeys((entry.session_id, entry.scope) for entry in entries):
        with contextlib.suppress(NoSuchSessionError):
            branch = settled_conversations(SessionObjects(store, session_id, scope))[0]
            card = cards.card_for(branch.tip, branch.labelled)
            named = ref if session_id == entries[0].session_id else ""
            found.append(msgspec.structs.replace(card, ref=named))
    return found


def _filtered(found: list[Card], query: Query) -> list[Card]:
    recent = (card for card in found if card.updated >= (query.since or 0) * 1000)
    return list(filter(card_filter(query), recent))
