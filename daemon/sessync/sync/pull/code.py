"""Find the stored code that a checkout here could take, and apply it when that is asked for."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sessync.code import Applied, Checkout, Load, Snapshot
from sessync.remap import paths
from sessync.remap.origin import Origin
from sessync.store import code
from sessync.store.code import EntryName
from sessync.store.code_packs import Family
from sessync.sync.find import Query, list_sessions
from sessync.sync.local import checkouts
from sessync.sync.local.checkouts import WAITING
from sessync.sync.local.host import Host

_CHECKOUTS_READ = 16
_EARLIER_ENTRIES = 16
_SESSIONS_ASKED = 20


@dataclass(frozen=True, slots=True)
class Offer:
    """The newest snapshot of a checkout that a session has worked in."""

    session: str
    snapshot: Snapshot
    origin: Origin
    """The checkout that holds it, which may have had it from another."""
    names: tuple[EntryName, ...]
    """That checkout's entries, from this one back."""


def offers_of(host: Host, session_id: str, links: Sequence[code.Link] | None = None) -> list[Offer]:
    """An offer for each of a session's checkouts, the one that was saved last first."""
    store = host.store
    links = code.links(store, session_id) if links is None else links
    listed = store.map(
        lambda link: code.newest_entries(store, link.checkout, _EARLIER_ENTRIES), links
    )
    newest = sorted(filter(None, listed), reverse=True)[:_CHECKOUTS_READ]
    entries = store.map(lambda names: code.read_entry(store, names[0]), newest)
    return [
        Offer(session_id, Snapshot.decode(entry.description), entry.origin, tuple(names))
        for names, entry in zip(newest, entries, strict=True)
        if entry
    ]


def of_session(offers: Sequence[Offer], source: Origin) -> Offer:
    """The code that goes with a session: that of where it was last written, or what followed it."""
    own = (o for o in offers if (o.origin.host, o.origin.top) == (source.host, source.top))
    chosen = next(own, offers[0])
    for _ in offers:
        chosen = next((o for o in offers if o.snapshot.follows(chosen.snapshot)), chosen)
    return chosen


def waiting_for(
    checkout: Checkout, offers: Sequence[Offer], source: Origin, *, again: bool = False
) -> Offer | None:
    """The session's code unless the checkout has had it, or else work that was saved later.

    ``again`` takes the session's code whether or not the checkout has had it.
    """
    chosen = of_session(offers, source)
    if again or checkout.is_interrupted():
        return chosen if checkout.lacks(chosen.snapshot) else None
    later = [o for o in offers if o.names[0].time > chosen.names[0].time]
    working = (o for o in later if o.snapshot.has_changes or o.snapshot.unpushed)
    return next(iter(news_among(checkout, [chosen, *working])), None)


def news_among(checkout: Checkout, offers: Iterable[Offer]) -> list[Offer]:
    """Those that would bring something which the checkout hasn't had, each snapshot once."""
    distinct: dict[str, Offer] = {}
    for offer in offers:
        distinct.setdefault(offer.snapshot.id, offer)
    unseen = (offer for offer in distinct.values() if not checkout.has_had(offer.snapshot))
    return [offer for offer in unseen if checkout.lacks(offer.snapshot)]


def offers_for(host: Host, checkout: Checkout, cwd: str) -> list[Offer]:
    """What other checkouts of this project hold, the code of its latest session first."""
    sessions = list(_recent_sessions(host, str(checkout.top), cwd))
    linked = host.store.map(lambda session: code.links(host.store, session[0]), sessions)
    seen, found = {checkouts.stored_name(host, checkout)}, list[Offer]()
    for (session_id, source), links in zip(sessions, linked, strict=True):
        offers = offers_of(host, session_id, [link for link in links if link.checkout not in seen])
        seen.update(link.checkout for link in links)
        found += [of_session(offers, source), *offers] if offers else []
    return list({offer.names[0]: offer for offer in found}.values())


def loader(host: Host, snapshot: Snapshot) -> Load:
    family = functools.cache(lambda: Family(host.store, snapshot.chain[0]))
    return lambda snapshot_id: family().read(snapshot_id)


def apply(host: Host, checkout: Checkout, offer: Offer, worktree: Path | None = None) -> Applied:
    """Give the checkout the offer's code, or a new worktree. Raises as ``Checkout.apply`` does."""
    snapshot, load = offer.snapshot, loader(host, offer.snapshot)
    if worktree:
        applied = checkout.apply_to_worktree(snapshot, load, worktree)
    else:
        applied = checkout.apply(snapshot, load, earlier(host, checkout, offer))
    host.db.clear_fact(WAITING.of(str(checkout.top)))
    for copy in host.db.of_session(offer.session):
        if not copy.is_sibling:
            checkouts.note_use(host, copy, applied_in=str(applied.top))
    return applied


def earlier(host: Host, checkout: Checkout, offer: Offer) -> list[Snapshot]:
    """Stored snapshots that the checkout may hold, though its records don't say so."""
    if checkout.last():
        return []
    entries = host.store.map(lambda name: code.read_entry(host.store, name), offer.names[1:])
    return [Snapshot.decode(entry.description) for entry in entries if entry]


def note_waiting(host: Host, checkout: Checkout, offer: Offer | None) -> bool:
    """Keep for ``status`` whether code is waiting. Return whether that is news."""
    value = (offer.snapshot.host, offer.snapshot.time) if offer else None
    return host.db.update_fact(WAITING.of(str(checkout.top)), value) and offer is not None


def waiting_line(snapshot: Snapshot) -> str:
    return f"{snapshot.summary()[0]}, is waiting. Get it with `sessync code apply`."


def look_for_waiting(host: Host, session_id: str) -> bool:
    """``note_waiting`` for the checkout of a session's copy here."""
    for copy in host.db.of_session(session_id):
        if copy.is_sibling or not (copy.header and copy.origin.top):
            continue
        if offers := offers_of(host, session_id):
            checkout = checkouts.open_checkout(host, copy.origin.top)
            return note_waiting(host, checkout, waiting_for(checkout, offers, copy.header.origin))
    return False


def _recent_sessions(host: Host, top: str, cwd: str) -> Iterator[tuple[str, Origin]]:
    """Each session's id and last origin. A job's counts only if it was restored here."""
    found: dict[str, tuple[int, Origin]] = {}
    for directory in _inside(host.db.project_dirs(), top):
        for copy in host.db.at(directory):
            if copy.header and not copy.is_sibling and copy.origin.top == top:
                found[copy.session] = copy.summary.activity, copy.header.origin
    for directory in {top, os.path.realpath(cwd)}:
        for card in list_sessions(host, Query(directory, limit=_SESSIONS_ASKED)):
            if (not card.ref or card.id in found) and card.updated >= found.get(card.id, (0,))[0]:
                found[card.id] = card.updated, card.origin
    for name in sorted(found, key=lambda name: -found[name][0])[:_SESSIONS_ASKED]:
        yield name, found[name][1]


def _inside(directories: Iterable[str], top: str) -> list[str]:
    return [directory for directory in directories if paths.relative(directory, top) is not None]
