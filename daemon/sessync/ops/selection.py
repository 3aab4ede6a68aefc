"""The sessions that ``list`` shows when it is given a tenant, a ref or an order by size."""

import contextlib
from dataclasses import dataclass, replace

import msgspec

from sessync.errors import NoSuchSessionError, UsageError
from sessync.store import cards, lookup, tenants
from sessync.store.catalog import Card
from sessync.store.objects import SessionObjects
from sessync.store.refs import clean_ref, entries_of
from sessync.store.sizes import session_sizes
from sessync.store.store import Store
from sessync.store.tree import settled_conversations
from sessync.sync.find import Query, SessionInfo, card_filter, list_sessions
from sessync.sync.local.host import Host


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    tenant: str | None = None
    ref: str | None = None
    with_sizes: bool = False
    largest_first: bool = False


def select(host: Host, query: Query, choice: Choice) -> tuple[list[Card], list[int] | None]:
    """The sessions, newest or largest first, and their stored bytes if those were asked for."""
    owners = [choice.tenant, choice.ref]
    if any(owners) and [*owners, query.cwd].count(None) < 2:
        raise UsageError("Give only one of --tenant, --ref and --cwd.")
    page = slice(query.offset, None if query.limit is None else query.offset + query.limit)
    if choice.tenant is not None:
        found = _filtered(_of_tenant(host.store, choice.tenant), query)
    elif choice.ref is not None:
        found = _filtered(_of_ref(host.store, clean_ref(choice.ref)), query)
    elif choice.largest_first:
        found = list_sessions(host, replace(query, limit=None, offset=0))
    else:
        found, page = list_sessions(host, query), slice(None)
    if not choice.largest_first:
        found = found[page]
        return found, session_sizes(host.store, host.backend, found) if choice.with_sizes else None
    sizes = session_sizes(host.store, host.backend, found)
    order = sorted(range(len(found)), key=lambda index: -sizes[index])[page]
    return [found[index] for index in order], [sizes[index] for index in order]


def described(found: list[Card], sizes: list[int] | None) -> list[dict[str, object]]:
    """The items of ``list --json``."""
    items: list[dict[str, object]] = [msgspec.to_builtins(SessionInfo.of(card)) for card in found]
    for item, size in zip(items, sizes or (), strict=False):
        item["bytes"] = size
    return items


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
