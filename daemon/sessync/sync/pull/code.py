"""Find the stored code that a checkout here could take, and apply it when that is asked for."""

import contextlib
import functools
import math
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from sessync.code import Applied, Checkout, Load, Snapshot
from sessync.errors import DamagedError, NoSuchSessionError
from sessync.remap import paths
from sessync.remap.git import find_checkout
from sessync.remap.origin import Origin
from sessync.store import code
from sessync.store.code import EntryName
from sessync.store.code_packs import Family
from sessync.store.commit import Header, left_by
from sessync.store.objects import SessionObjects
from sessync.store.tree import load_conversations
from sessync.sync.find import Query, branch_of, list_sessions
from sessync.sync.local import checkouts
from sessync.sync.local.checkouts import WAITING
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import claim_of
from sessync.sync.local.session_state import SessionState

_CHECKOUTS_READ = 16
_EARLIER_ENTRIES = 16
_SESSIONS_ASKED = 20
_CLAUDE_WORKTREES = ".claude/worktrees"


class Offer(msgspec.Struct, frozen=True):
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


def of_side(offers: Sequence[Offer], tip: Header) -> Offer:
    """The code that goes with a conversation: that of its last turn's checkout, or what followed.

    The tip's origin may be only where it was closed, as when the CLI leaves its worktree on exit.
    """
    left = left_by(tip)

    def fit(offer: Offer) -> tuple[bool, ...]:
        branch, is_at_top = offer.snapshot.branch, offer.origin.top == tip.origin.top
        return branch == tip.summary.git_branch, branch == left.branch, is_at_top

    chosen = max((o for o in offers if o.origin.host == left.host), key=fit, default=offers[0])
    for _ in offers:
        chosen = next((o for o in offers if o.snapshot.follows(chosen.snapshot)), chosen)
    return chosen


def waiting_for(
    host: Host, checkout: Checkout, offers: Sequence[Offer], tip: Header, *, again: bool = False
) -> Offer | None:
    """The session's code unless the checkout has had it, or else work that was saved later.

    ``again`` takes the session's code whether or not the checkout has had it.
    """
    chosen = of_side(offers, tip)
    if _is_in_other_worktree(host, checkout, chosen):
        return None
    if again or checkout.is_interrupted():
        return chosen if checkout.lacks(chosen.snapshot) else None
    # What else a side's last host holds is another side's work, or another checkout's.
    tips = (tip, *(copy.header for copy in host.db.of_session(chosen.session) if copy.header))
    speakers = {left_by(header).host for header in tips}
    others = (o for o in offers if o.origin.host not in speakers)
    later = [o for o in others if o.names[0].time > chosen.names[0].time]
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
    sessions = _recent_sessions(host, str(checkout.top), cwd)
    linked = host.store.map(lambda session: code.links(host.store, session), sessions)
    seen, found = {checkouts.stored_name(host, checkout)}, list[Offer]()
    for session_id, links in zip(sessions, linked, strict=True):
        offers = offers_of(host, session_id, [link for link in links if link.checkout not in seen])
        seen.update(link.checkout for link in links)
        tip = _stored_tip(host, session_id) if len(offers) > 1 else None
        found += [of_side(offers, tip), *offers] if tip else offers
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


def starts_elsewhere(checkout: Checkout, start: str) -> bool:
    """Whether a Claude that is started there works in another checkout than the session's.

    It enters a worktree of its own making by itself.
    """
    found = find_checkout(start)
    is_entered = found and checkout.top.parent == found.main_root / _CLAUDE_WORKTREES
    return not (is_entered or (found and found.top == checkout.top))


def waiting_line(checkout: Checkout, offer: Offer, start: str = "") -> str:
    """``start`` is where Claude starts, if that may not be the session's place."""
    waits = f"{offer.snapshot.summary()[0]}, is waiting"
    if start and starts_elsewhere(checkout, start):
        command = f"sessync resume {shlex.quote(offer.session)} --cwd ."
        return f"{waits} for {checkout.top}, where the session is. `{command}` brings both here."
    return f"{waits}. Get it with `sessync code apply`."


def waiting_with(host: Host, copy: SessionState) -> tuple[Checkout, Offer | None] | None:
    """A copy's checkout and what is waiting for it. ``None`` if its session has no code."""
    if not (copy.header and copy.origin.top and (offers := offers_of(host, copy.session))):
        return None
    checkout = checkouts.open_checkout(host, copy.origin.top)
    return checkout, waiting_for(host, checkout, offers, copy.header)


def look_for_waiting(host: Host, session_id: str) -> bool:
    """``note_waiting`` for the checkout of a session's copy here."""
    copy = _side_in_use(host, session_id)
    found = waiting_with(host, copy) if copy else None
    return note_waiting(host, *found) if found else False


def _side_in_use(host: Host, session_id: str) -> SessionState | None:
    """Of a session's copies here, the one that was last spoken in or asked for."""

    def claim(copy: SessionState) -> float:
        with contextlib.suppress(OSError):
            return claim_of(host, copy.local, math.inf)
        return 0

    copies = (copy for copy in host.db.of_session(session_id) if copy.header)
    return max(copies, key=lambda copy: (claim(copy), not copy.is_sibling), default=None)


def _stored_tip(host: Host, session_id: str) -> Header | None:
    """The newest state of the side that is in use here."""
    copy = _side_in_use(host, session_id)
    with contextlib.suppress(NoSuchSessionError, DamagedError):
        sides = load_conversations(SessionObjects(host.store, session_id))
        return branch_of(sides, copy).tip.header
    return None


def _is_in_other_worktree(host: Host, checkout: Checkout, offer: Offer) -> bool:
    """Such code is on this disk already, and its branch can't be checked out twice."""
    there = find_checkout(offer.origin.top) if offer.origin.host == host.settings.host else None
    here = find_checkout(checkout.top)
    return bool(there and here and there.common_dir == here.common_dir and there.top != here.top)


def _recent_sessions(host: Host, top: str, cwd: str) -> list[str]:
    """The latest first. A job's counts only if it was restored here."""
    found: dict[str, int] = {}
    inside = (cwd for cwd in host.db.project_dirs() if paths.relative(cwd, top) is not None)
    for directory in inside:
        for copy in host.db.at(directory):
            if copy.header and not copy.is_sibling and copy.origin.top == top:
                found[copy.session] = copy.summary.activity
    for directory in {top, os.path.realpath(cwd)}:
        for card in list_sessions(host, Query(directory, limit=_SESSIONS_ASKED)):
            if not card.ref or card.id in found:
                found[card.id] = max(card.updated, found.get(card.id, 0))
    return sorted(found, key=lambda name: -found[name])[:_SESSIONS_ASKED]
