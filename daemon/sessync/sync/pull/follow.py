"""Pull other hosts' recent work, for projects that exist here."""

import math
import os
from collections.abc import Callable, Iterable

import msgspec

from sessync import log
from sessync.claude.files import is_session_id
from sessync.claude.liveness import liveness
from sessync.errors import NoSuchSessionError, SessionLiveError, StoreUnavailableError
from sessync.remap.filters import is_synced
from sessync.remap.origin import describe
from sessync.remap.placement import AmbiguousPlaceError, Locator
from sessync.store import catalog
from sessync.store.catalog import Card, CardName
from sessync.store.names import id_of
from sessync.store.objects import SessionObjects
from sessync.sync.local.batch import each
from sessync.sync.local.facts import (
    CARD_WAITING,
    WARNING,
    Fact,
)
from sessync.sync.local.host import Host
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.folder import MEMORY_WAITING, Binding
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import ExcludedProjectError, NoPlaceError, Request, restore

_FIRST_PAGE = 50
_OVERLAP_MS = 300_000
"""How long after the time in its name a card may land, as when its upload is retried."""
_RECONSIDER_SECONDS = 60
_REST_SECONDS = 600
_FEED_READ_AT = Fact("host", int, "feed-read-at")
_FEED_SETTLED = Fact("host", bool, "feed-settled")
CARD_SEEN = Fact("card-seen", int)


class Follower:
    """Each ``poll`` costs one request if nothing has changed. Work that has to wait is kept in
    the local state, so it survives a restart."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._first_page: list[str] | None = None
        self._failed_at: dict[str, float] = {}
        self._window_ms = int(host.settings.follow_days * 86_400_000)
        self._reconsidered = math.inf

    def poll(self) -> list[str]:
        """Return the ids of the sessions that changed here."""
        host, changed = self._host, list[str]()
        if self._read_feed():
            self._reconsidered = math.inf
        now, locator = host.clock(), host.locator()
        scopes = self._held_and_behind()
        reconsiders = abs(now - self._reconsidered) >= _RECONSIDER_SECONDS
        if reconsiders:
            waiting = host.db.facts(CARD_WAITING).values()
            scopes |= {card.id: card.scope for card in waiting if self._has_place(card, locator)}

        def pull(session_id: str) -> None:
            if self._pull(session_id, scopes[session_id], locator):
                log.info("pulled", id=session_id)
                changed.append(session_id)

        self._attempt(scopes, pull, str)
        if reconsiders:  # Only now, so that what an outage cut short is tried at the next poll.
            self._reconsidered = now
        folders = host.db.facts(MEMORY_WAITING)
        self._attempt(folders, self._pull_memory, memory.subject)
        return changed

    def _attempt(
        self, subjects: Iterable[str], job: Callable[[str], None], name: Callable[[str], str]
    ) -> None:
        """One that fails rests for a while, or until it has news. An outage is the caller's."""
        now = self._host.clock()

        def run(subject: str) -> None:
            try:
                job(subject)
            except Exception as error:
                if not isinstance(error, StoreUnavailableError):
                    self._failed_at[subject] = now
                raise

        due = [s for s in subjects if abs(now - self._failed_at.get(s, math.inf)) >= _REST_SECONDS]
        for subject, error in each(self._host, due, run, name).failed.items():
            if isinstance(error, StoreUnavailableError):
                raise error
            # The message stays in `status`, since it may hold a project's path.
            log.warning("can't follow; `sessync status` says why", id=subject.partition(":")[0])

    def _held_and_behind(self) -> dict[str, str]:
        """The scopes, by id, of the sessions here that have news and that no CLI has open."""
        host, scopes = self._host, {}
        for copy in host.db.wanting_pull():
            mains = [t for t in host.db.of_session(copy.session) if not t.is_sibling]
            if copy.ref or not any(host.claude.has(main.local) for main in mains):
                self._want(copy.session, False)
            elif not any(liveness(host.settings.claude_dir, id) for id in {copy.id, copy.session}):
                scopes[copy.session] = copy.lineage.scope
        return scopes

    def _read_feed(self) -> bool:
        """Note what the cards not seen before call for, and return whether there were any."""
        host, store = self._host, self._host.store
        page = store.backend.list(catalog.FEED, limit=_FIRST_PAGE)
        now = catalog.now_ms(store)
        read_at = host.db.get_fact(_FEED_READ_AT) or 0
        is_settled = host.db.get_fact(_FEED_SETTLED)
        if page.names == self._first_page and (is_settled or now - read_at < _OVERLAP_MS):
            return False
        # A card that lands late may not reach the first page, so a burst is read once more.
        settles = page.names == self._first_page
        if self._first_page and not page.names:
            host.recheck_store()
        recent = now - self._window_ms
        since = min(read_at, now) - _OVERLAP_MS if read_at else recent
        first_page, names = page.names, catalog.parse_names(page.names)
        while page.more and names and names[-1].uploaded >= since:
            page = store.backend.list(catalog.FEED, after=page.names[-1])
            names += catalog.parse_names(page.names)

        seen = host.db.facts(CARD_SEEN)
        new = [name for name in names if name.uploaded >= since and name.name not in seen]
        bindings = memory.bindings(host) if any(name.is_memory for name in new) else {}
        unknown = [name for name in new if not self._note_known(name, bindings)]
        unknown.reverse()  # Oldest first, so that a session's newest card has the last word.
        for name, card in zip(unknown, catalog.read_many(store, unknown), strict=True):
            if card:
                self._note_card(card, is_recent=name.uploaded >= recent)
        for name in new:
            host.db.set_fact(CARD_SEEN.of(name.name), name.uploaded)
        for name_seen, uploaded in seen.items():
            if uploaded < since:
                host.db.clear_fact(CARD_SEEN.of(name_seen))
        host.db.set_fact(_FEED_READ_AT, now)
        host.db.set_fact(_FEED_SETTLED, settles or len(first_page) < _FIRST_PAGE)
        self._first_page = first_page
        return bool(new)

    def _note_known(self, name: CardName, bindings: dict[str, Binding]) -> bool:
        """Deal with a card by its name alone, if that is enough."""
        if name.is_memory:
            for folder, binding in bindings.items():
                if binding.key == name.token and name.name not in binding.card_objects:
                    self._host.db.set_fact(MEMORY_WAITING.of(folder), True)
                    self._failed_at.pop(folder, None)
            return True
        copies = self._host.db.of_session(id_of(name.token))
        return any(c.tip.startswith(name.tip) or name.name in c.card.objects for c in copies)

    def _note_card(self, card: Card, *, is_recent: bool) -> None:
        host = self._host
        if not is_session_id(card.id):
            return
        self._failed_at.pop(card.id, None)
        if card.ref:
            host.db.clear_fact(CARD_WAITING.of(card.id))
        elif any(not copy.is_sibling for copy in host.db.of_session(card.id)):
            self._want(card.id, True)
        elif is_recent:
            host.db.set_fact(CARD_WAITING.of(card.id), card)

    def _want(self, session_id: str, wanted: bool, *, unless_live: bool = False) -> None:
        state, claude_dir = self._host.db, self._host.settings.claude_dir
        with state.locked(session_id):
            for copy in state.of_session(session_id):
                if copy.wants_pull != wanted and not (
                    unless_live and liveness(claude_dir, copy.id)
                ):
                    state.save(msgspec.structs.replace(copy, wants_pull=wanted))

    def _has_place(self, card: Card, locator: Locator) -> bool:
        """A card waits for its project to appear here, until it is too old to follow."""
        host, obstacle = self._host, None
        try:
            cwd = locator.locate(card.origin).cwd
            if os.path.isdir(cwd) and is_synced(host.settings, describe(host.settings, cwd)):
                return True
        except AmbiguousPlaceError as error:
            obstacle = error
        if catalog.now_ms(host.store) - card.updated > self._window_ms:
            host.db.clear_fact(CARD_WAITING.of(card.id))
            obstacle = None
        self._explain(card.id, obstacle)
        return False

    def _pull(self, session_id: str, scope: str, locator: Locator) -> bool:
        host, changed, obstacle = self._host, False, None
        was_deleted_here = host.db.of_session(session_id) and not host.claude.copies_of(session_id)
        request = Request(locator, purpose=Purpose.FOLLOW)
        try:
            if not was_deleted_here:
                objects = SessionObjects(host.store, session_id, scope or None)
                changed = restore(host, objects, request).changed
        except SessionLiveError:
            return False
        except (NoPlaceError, AmbiguousPlaceError) as error:
            obstacle = error
        except (NoSuchSessionError, ExcludedProjectError):
            pass
        self._explain(session_id, obstacle)
        self._want(session_id, False, unless_live=True)
        host.db.clear_fact(CARD_WAITING.of(session_id))
        return changed

    def _explain(self, session_id: str, obstacle: Exception | None) -> None:
        state = self._host.db
        warning = f"Session {session_id} isn't followed. {obstacle}" if obstacle else None
        if state.get_fact(WARNING.of(session_id)) != warning:
            state.set_fact(WARNING.of(session_id), warning)

    def _pull_memory(self, folder: str) -> None:
        host, binding = self._host, memory.bindings(self._host).get(folder)
        was_deleted_here = binding and binding.hashes and host.claude.memory_files(folder) is None
        if binding and not binding.ref and not was_deleted_here:
            memory.pull(host, folder)
        else:
            host.db.clear_fact(MEMORY_WAITING.of(folder))
