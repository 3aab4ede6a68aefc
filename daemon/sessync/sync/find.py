"""Find stored sessions by what a person on this host knows: an id, a project, a filter."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec.structs import replace

from sessync.claude.files import LocalSession
from sessync.errors import NoSuchSessionError, UsageError
from sessync.store import branches, lookup
from sessync.store.branches import Branch
from sessync.store.catalog import Card
from sessync.store.catalog import moment_of as moment_of  # noqa: PLC0414 (callers find it here)
from sessync.store.names import token
from sessync.store.objects import SessionObjects
from sessync.store.refs import clean_ref, named_sessions, read_ref
from sessync.store.tenants import tenant_of
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.local.host import Host
from sessync.sync.local.project import Project
from sessync.sync.local.session_state import SessionState

_MANY = 10**9


class ByRef(msgspec.Struct, frozen=True):
    name: str


class Latest(msgspec.Struct, frozen=True):
    """A project's most recently active session, whichever host it was on."""

    cwd: str
    rules: tuple[tuple[str, str], ...] = ()


class Found(msgspec.Struct, frozen=True):
    objects: SessionObjects
    local_id: str
    """The session's id, or the sibling's if one was named."""


class Query(msgspec.Struct, frozen=True):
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
    tenant: str | None = None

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
            first_prompt=summary.shown_prompt,
            messages=summary.messages,
            git_branch=origin.branch or None,
            tenant=tenant_of(origin),
        )


def resolve(host: Host, which: str | ByRef | Latest) -> Found:
    """Say which stored session is meant. Text is an id, the start of one, or a sibling's id."""
    if isinstance(which, Latest):
        objects = _latest(host, which)
    elif isinstance(which, ByRef):
        if not (entries := read_ref(host.store, clean_ref(which.name))):
            raise NoSuchSessionError("This ref names no session. `sessync refs` lists them.")
        objects = existing(SessionObjects(host.store, entries[0].session_id, entries[0].scope))
    else:
        try:
            objects = lookup.find_session(host.store, which)
        except NoSuchSessionError:
            for sibling in host.db.siblings():
                if sibling.id.startswith(which.strip().lower()):
                    return Found(host.objects_of(sibling), sibling.id)
            raise
    return Found(objects, objects.id)


def local_sessions(host: Host, text: str) -> list[LocalSession]:
    """This host's copies of the session that an id or its start names."""
    every, start = host.claude.sessions(), text.strip().lower()
    found = [local for local in every if local.id == text]
    found = found or [local for local in every if local.id.lower().startswith(start)]
    if len({local.id for local in found}) > 1:
        raise UsageError(f"Several sessions here start with {text!r}. Give more of the id.")
    return found


def held_copy(host: Host, found: Found) -> SessionState | None:
    """The state of the local copy that was named, if this host has stored or restored one."""
    scopes = {segment.lineage.scope for segment in found.objects.listing.segments}
    copies = (copy for copy in host.db.named(found.local_id) if copy.header)
    return next((copy for copy in copies if copy.lineage.scope in scopes), None)


def branch_of(conversations: list[Branch], held: SessionState | None) -> Branch:
    """The branch that a local copy resumes, or that a host without one would get."""
    if held and held.is_sibling:
        return branches.follow(conversations, held.summary)
    return branches.choose(conversations, held.summary if held else None)


def objects_of(host: Host, card: Card) -> SessionObjects:
    return SessionObjects(host.store, card.id, card.scope)


def list_sessions(host: Host, query: Query, *, cached: bool = True) -> list[Card]:
    """Newest first. A card keeps its ref only if the ref still names that session."""
    cards = _cards(host, query, CatalogCache(host) if cached else None)
    if not any(card.ref for card in cards):
        return cards
    named = named_sessions(host.store, {card.ref for card in cards if card.ref})
    return [
        card if (card.ref, token(card.id)) in named else replace(card, ref="") for card in cards
    ]


def _cards(
    host: Host, query: Query, cache: CatalogCache | None = None, project: Project | None = None
) -> list[Card]:
    store, wanted = host.store, card_filter(query)
    offset, limit = min(query.offset, _MANY), query.limit and min(query.limit, _MANY)
    is_long = wanted is not None or limit is None
    if query.cwd is not None:
        project = project or Project(host, query.cwd, query.rules)

    def keep(card: Card) -> bool:
        return (not project or project.has(card.origin)) and (not wanted or wanted(card))

    with cache.feed(whole=is_long) if cache else contextlib.nullcontext() as feed:
        if project:
            found = project.candidates(are_all_needed=limit is None)
        else:
            found = lookup.newest_first(store, feed)
        if query.since is not None:
            since = query.since * 1000
            found = itertools.takewhile(lambda names: names[0].updated >= since, found)
        read = functools.partial(lookup.read_cards, store, read=cache.read_many if cache else None)
        if not (wanted or project):
            return read(itertools.islice(found, offset, None), limit=limit)
        return read(found, limit=None if limit is None else offset + limit, keep=keep)[offset:]


def _latest(host: Host, latest: Latest) -> SessionObjects:
    project = Project(host, latest.cwd, latest.rules)
    cards = _cards(host, Query(latest.cwd, latest.rules, limit=1), project=project)
    # The catalog doesn't know of a session that was put here with --cwd and went on elsewhere.
    own = max(project.copies(), key=lambda copy: copy.summary.activity, default=None)
    if own and all(own.session != c.id and own.summary.activity > c.updated for c in cards):
        objects = host.objects_of(own)
        if objects.listing.segments:
            return objects
    if not cards:
        advice = next(
            iter(project.doubts.values()),
            "`sessync list` shows all projects, and `sessync restore ID --cwd .` brings any "
            "session here.",
        )
        raise NoSuchSessionError(f"The store has no session for this project. {advice}")
    return existing(objects_of(host, cards[0]))


def existing(objects: SessionObjects) -> SessionObjects:
    """Require a session that a card or a ref names: with no objects it is damaged, not unknown."""
    if not objects.all_items:
        raise lookup.missing_data(objects.id)
    return objects


def card_filter(query: Query) -> Callable[[Card], bool] | None:
    """What a query's tag, host and search text keep. ``None`` if it has none of them."""

    def keep(card: Card) -> bool:
        summary = card.summary
        text = f"{summary.title}\n{summary.auto_title}\n{summary.first_prompt}\n{summary.opening}"
        return (
            (query.tag is None or query.tag.casefold() == summary.tag.casefold())
            and (query.host is None or query.host.casefold() == card.origin.host.casefold())
            and (query.search is None or query.search.casefold() in text.casefold())
        )

    return keep if {query.tag, query.host, query.search} != {None} else None
