"""Look at the sessions that had a card lately, for what their cards don't show.

That is the last commits of a writer that has died since, and the settlement of a fork.
"""

import math

from msgspec.structs import replace

from sessync.claude.liveness import liveness
from sessync.errors import DamagedError, NoSuchSessionError
from sessync.store import branches, catalog
from sessync.store.cards import WATCH_SECONDS
from sessync.store.catalog import CardName
from sessync.store.names import Item, ends_of, id_of
from sessync.store.objects import SessionObjects, listed_together
from sessync.store.tree import settled_conversations
from sessync.sync.local import forks
from sessync.sync.local.batch import each
from sessync.sync.local.facts import Fact
from sessync.sync.local.header_cache import remembered_headers
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState

_LOOK_SECONDS = 18
_WATCHED = Fact("watched", int)
"""Until when, by the store's clock, a session may get commits that no card announces."""
_WATCH_MS = (WATCH_SECONDS + 10) * 1000


class Watch:
    def __init__(self, host: Host) -> None:
        self._host, self._looked = host, math.inf
        self._at_once: set[str] = set()

    def note(self, name: CardName, copies: list[SessionState], *, is_known: bool) -> None:
        """Take another host's card. ``is_known`` says that one of the copies has its commit."""
        session_id, until = id_of(name.token), name.uploaded + _WATCH_MS
        is_forked = bool(copies and self._host.db.get_fact(forks.SIDES.of(session_id)))
        if is_known or is_forked or until > catalog.now_ms(self._host.store):
            self._host.db.set_fact(_WATCHED.of(session_id), until)
        if is_forked:  # The card may announce a settlement.
            self._at_once.add(session_id)

    def look(self, *, has_news: bool) -> None:
        """List all watched sessions if that is due. After news, list those whose time is up."""
        host = self._host
        is_due = abs(host.clock() - self._looked) >= _LOOK_SECONDS
        if not (is_due or has_news):
            return
        now = catalog.now_ms(host.store)
        watched = {
            name: until
            for name, until in host.db.facts(_WATCHED).items()
            if is_due or until < now or name in self._at_once
        }
        listed = listed_together(host.store, filter(host.db.of_session, watched))

        def look_at(session_id: str) -> None:
            self._look_at(session_id, listed.pop(session_id, None))
            if watched[session_id] < now:
                host.db.clear_fact(_WATCHED.of(session_id))

        each(host, watched, look_at, str, recorded=None).raise_failure("listed")
        self._at_once.clear()
        self._looked = host.clock() if is_due else self._looked

    def _look_at(self, session_id: str, items: list[Item] | None) -> None:
        host = self._host
        copies = host.db.of_session(session_id)
        if not copies or any(copy.ref for copy in copies):
            return
        is_behind = any(copy.wants_pull for copy in copies)
        if is_behind and session_id not in self._at_once:
            return
        objects = SessionObjects(host.store, session_id, copies[0].lineage.scope, items=items)
        known = {tip for copy in copies for tip in (copy.tip, *copy.restored.absorbed)}
        if ends_of(objects.listing.segments) - known:
            want_pull(host, session_id)
        if forks.settlement_of(objects) != forks.sides_of(host, session_id).settlement:
            try:
                heed_settlement(host, objects)
            except (DamagedError, NoSuchSessionError):
                want_pull(host, session_id)  # The pull reports it.


def heed_settlement(host: Host, objects: SessionObjects) -> bool:
    """Take note of it, and return whether the copy under the id now has to change sides."""
    with host.db.locked(objects.id), remembered_headers(host, objects):
        conversations = settled_conversations(objects)
        mains = (c for c in forks.held_sides(host, objects.id) if not c.is_sibling)
        if is_aside := any(branches.follow(conversations, c.summary).is_set_aside for c in mains):
            _mark(host, objects.id, True)
        forks.note_sides(host, objects, conversations)
        return is_aside


def want_pull(host: Host, session_id: str, wanted: bool = True) -> None:
    """Mark the copies here as behind, or those that no CLI has open as up to date."""
    with host.db.locked(session_id):
        _mark(host, session_id, wanted)


def _mark(host: Host, session_id: str, wanted: bool) -> None:
    for copy in host.db.of_session(session_id):
        if copy.wants_pull != wanted and (wanted or not liveness(host.claude.root, copy.id)):
            host.db.save(replace(copy, wants_pull=wanted))
