"""Find stored sessions by what a person on this host knows: an id, a project, a filter."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import msgspec

from sessync.errors import NoSuchSessionError
from sessync.remap.origin import describe
from sessync.remap.placement import real
from sessync.store import lookup
from sessync.store.catalog import Card
from sessync.store.names import token
from sessync.store.objects import SessionObjects
from sessync.store.refs import named_sessions
from sessync.sync.local.host import Host

_MANY = 10**9


@dataclass(frozen=True, slots=True)
class Query:
    cwd: str | None = None
    """Only the sessions that belong in this directory."""
    rules: tuple[tuple[str, str], ...] = ()
    limit: int | None = None
    offset: int = 0
    tag: str | None = None
    host: str | None = None
    since: float | None = None
    """Epoch seconds."""
    search: str | None = None
    """Text in a title or a first prompt, in any letter case."""


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """A stored session, as ``list --json``, the HTTP API and the Python API describe it."""

    id: str
    title: str
    """The title that was set, or else the generated one, or else the first prompt."""
    tag: str | None
    cwd: str | None
    """On the host that last wrote it."""
    host: str
    updated: datetime
    ref: str | None
    first_prompt: str
    messages: int
    git_branch: str | None

    @classmethod
    def of(cls, card: Card) -> "SessionInfo":
        summary, origin = card.summary, card.origin
        return cls(
            id=card.id,
            title=summary.label,
            tag=summary.tag or None,
            cwd=origin.cwd or None,
            host=origin.host,
            updated=moment_of(card.updated),
            ref=card.ref or None,
            first_prompt=summary.first_prompt,
            messages=summary.messages,
            git_branch=origin.branch or None,
        )


def moment_of(epoch_ms: int) -> datetime:
    """A stored time, which is untrusted and so may be out of range."""
    return datetime.fromtimestamp(min(max(epoch_ms, 0), 10**13) / 1000, UTC)


def find(host: Host, text: str) -> SessionObjects:
    """The stored session that an id or its start names. A sibling's id names its session."""
    try:
        return lookup.find_session(host.store, text)
    except NoSuchSessionError:
        for sibling in host.db.siblings():
            if sibling.id.startswith(text.strip().lower()):
                return SessionObjects(host.store, sibling.session, sibling.lineage.scope)
        raise


def objects_of(host: Host, card: Card) -> SessionObjects:
    return SessionObjects(host.store, card.id, card.scope)


def list_sessions(host: Host, query: Query) -> list[Card]:
    """Newest first. A card keeps its ref only if the ref still names that session."""
    cards = _cards(host, query)
    if not any(card.ref for card in cards):
        return cards
    named = named_sessions(host.store, {card.ref for card in cards if card.ref})
    return [
        card if (card.ref, token(card.id)) in named else msgspec.structs.replace(card, ref="")
        for card in cards
    ]


def _cards(host: Host, query: Query) -> list[Card]:
    store = host.store
    query = replace(
        query, offset=min(query.offset, _MANY), limit=query.limit and min(query.limit, _MANY)
    )
    if query.cwd is None:
        found = lookup.newest_first(store)
    else:
        here = describe(host.settings, real(query.cwd))
        found = lookup.in_project(store, here, (*query.rules, *host.settings.remap))
    if query.since is not None:
        since = query.since * 1000
        found = itertools.takewhile(lambda names: names[0].updated >= since, found)
    keep = _filter(query)
    if keep is None:
        return lookup.read_cards(
            store, itertools.islice(found, query.offset, None), limit=query.limit
        )
    limit = None if query.limit is None else query.offset + query.limit
    return lookup.read_cards(store, found, limit=limit, keep=keep)[query.offset :]


def latest(host: Host, cwd: str, rules: Iterable[tuple[str, str]] = ()) -> SessionObjects:
    """This project's most recently active session, whichever host it was on."""
    cards = _cards(host, Query(cwd, tuple(rules), limit=1))
    # The catalog doesn't know of a session that was put here with --cwd and went on elsewhere.
    held = [t for t in host.db.at(real(cwd)) if t.header and not t.is_sibling]
    for tracked in sorted(held, key=lambda tracked: -tracked.summary.activity)[:1]:
        if not cards or (
            cards[0].id != tracked.session and tracked.summary.activity > cards[0].updated
        ):
            objects = SessionObjects(host.store, tracked.session, tracked.lineage.scope)
            if objects.listing.segments:
                return objects
    if not cards:
        raise NoSuchSessionError(
            "The store has no session for this project. `sessync list` shows all projects, "
            "and `sessync restore ID --cwd .` brings any session here."
        )
    return existing(objects_of(host, cards[0]))


def existing(objects: SessionObjects) -> SessionObjects:
    """For a session that the catalog names: with no objects it is damaged, not unknown."""
    if not objects.all_items:
        raise lookup.missing_data(objects.id)
    return objects


def _filter(query: Query) -> Callable[[Card], bool] | None:
    def keep(card: Card) -> bool:
        summary = card.summary
        text = f"{summary.title}\n{summary.auto_title}\n{summary.first_prompt}"
        return (
            (query.tag is None or query.tag.casefold() == summary.tag.casefold())
            and (query.host is None or query.host.casefold() == card.origin.host.casefold())
            and (query.search is None or query.search.casefold() in text.casefold())
        )

    return None if query.tag is query.host is query.search is None else keep
