"""Pull other hosts' recent work, for projects that exist here."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable

import msgspec

from sessync import log
from sessync.claude.files import is_session_id
from sessync.claude.liveness import liveness
from sessync.errors import DamagedError, NoSuchSessionError, SessionLiveError, StoreUnavailableError
from sessync.remap.filters import is_synced
from sessync.remap.origin import describe
from sessync.remap.placement import AmbiguousPlaceError, Locator, OtherProjectError
from sessync.store import catalog
from sessync.store.cards import WATCH_SECONDS
from sessync.store.catalog import Card, CardName
from sessync.store.names import id_of
from sessync.store.objects import SessionObjects
from sessync.store.tenants import tenant_of
from sessync.sync.local.batch import catch_expected, each
from sessync.sync.local.facts import (
    CARD_WAITING,
    MEMORY_CARD,
    PULL_FAILURE,
    WARNING,
    Fact,
)
from sessync.sync.local.host import Host
from sessync.sync.local.moves import Moves
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.binding import MEMORY_WAITING
from sessync.sync.memory.folder import memory_subject
from sessync.sync.pull.feed import Feed
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import ExcludedProjectError, NoPlaceError, Request, restore

_RECONSIDER_SECONDS = 60
_LOOK_SECONDS = 18
_LONGEST_REST_SECONDS = 45
_WATCHED = Fact("watched", int)
"""Until when, by the store's clock, a session may get commits that no card announces."""
_WATCH_MS = (WATCH_SECONDS + 10) * 1000


class Follower:
    """Pulls what the feed announces. Work that has to wait outlasts a restart."""

    def __init__(self, host: Host) -> None:
        self._host, self._feed, self._moves = host, Feed(host), Moves(host)
        self._rests: dict[str, tuple[float, float]] = {}
        """When each subject that fails last did, and for how long it then rests."""
        self._reconsidered = self._looked = math.inf

    def poll(self) -> list[str]:
        """Return the ids of the sessions that changed here."""
        host, changed = self._host, list[str]()
        with self._feed.news() as names:
            self._note(names)
        now, locator = host.clock(), host.locator()
        if names or abs(now - self._looked) >= _LOOK_SECONDS:
            self._look_at_watched(every=abs(now - self._looked) >= _LOOK_SECONDS)

        reconsiders = bool(names) or abs(now - self._reconsidered) >= _RECONSIDER_SECONDS
        if self._reconsidered == math.inf:
            catch_expected(lambda: memory.review(host))  # A pull reports what is in the way.
        for session_id in self._moves.left_behind(locator) if reconsiders else ():
            self._want(session_id, True)
        scopes = self._held_and_behind()
        if reconsiders:
            waiting = list(host.db.facts(CARD_WAITING).values())
        else:
            waiting = [c for name in self._rests if (c := host.db.get_fact(CARD_WAITING.of(name)))]
        waiting = [card for card in waiting if not self._mains(card.id)]
        scopes |= {card.id: card.scope for card in waiting if self._has_place(card, locator)}

        def pull(session_id: str) -> None:
            if self._pull(session_id, scopes[session_id], locator):
                log.info("pulled", id=session_id)
                changed.append(session_id)

        self._reconsidered = math.inf if reconsiders else self._reconsidered
        self._attempt(scopes, pull, str)
        if reconsiders:  # Only now, so that what an outage cut short is tried at the next poll.
            self._reconsidered = now
        folders = host.db.facts(MEMORY_WAITING).keys() | host.db.facts(MEMORY_CARD).keys()
        self._attempt(folders, self._pull_memory, memory_subject)
        return changed

    def _attempt(
        self, subjects: Iterable[str], job: Callable[[str], None], name: Callable[[str], str]
    ) -> None:
        """Run a job for each. One that fails rests for a while. An outage is the caller's."""
        now, failing = self._host.clock(), set(self._rests)

        def run(subject: str) -> None:
            _, rest = self._rests.pop(subject, (0, 1))
            try:
                job(subject)
            except Exception as error:
                if not isinstance(error, StoreUnavailableError):
                    self._rests[subject] = now, min(2 * rest, _LONGEST_REST_SECONDS)
                raise

        resting = {subject for subject, (at, rest) in self._rests.items() if abs(now - at) < rest}
        due = [subject for subject in subjects if subject not in resting]
        failed = each(self._host, due, run, name, recorded=PULL_FAILURE).failed
        for subject in (subject for subject in due if name(subject) in failed):
            if isinstance(error := failed[name(subject)], StoreUnavailableError):
                raise error
            if subject not in failing:  # The message may hold a project's path.
                log.warning("can't follow; `sessync status` says why", id=name(subject))

    def _mains(self, session_id: str) -> list[SessionState]:
        return [copy for copy in self._host.db.of_session(session_id) if not copy.is_sibling]

    def _held_and_behind(self) -> dict[str, str]:
        """The scopes, by id, of the sessions here that have news and that no CLI has open."""
        host, scopes = self._host, {}
        for copy in host.db.wanting_pull():
            if copy.ref or not any(host.claude.has(m.local) for m in self._mains(copy.session)):
                self._done_with(copy.session)
            elif not any(liveness(host.settings.claude_dir, id) for id in {copy.id, copy.session}):
                scopes[copy.session] = copy.lineage.scope
        return scopes

    def _note(self, names: list[CardName]) -> None:
        """Keep what new cards call for. One is read only if its name doesn't say enough."""
        host, unknown = self._host, []
        now = catalog.now_ms(host.store)
        bindings = memory.bindings(host) if any(name.is_memory for name in names) else {}
        for name in names:
            if name.is_memory:
                for folder, binding in bindings.items():
                    if binding.key == name.token and name.name not in binding.card_objects:
                        host.db.set_fact(MEMORY_CARD.of(folder), name.tip)
                        self._rests.pop(folder, None)
                continue
            copies = host.db.of_session(id_of(name.token))
            if any(name.name in copy.card.objects for copy in copies):
                continue
            is_known = any(copy.tip.startswith(name.tip) for copy in copies)
            if is_known or name.uploaded + _WATCH_MS > now:
                host.db.set_fact(_WATCHED.of(id_of(name.token)), name.uploaded + _WATCH_MS)
            unknown += [] if is_known else [name]
        for name, card in zip(unknown, catalog.read_many(host.store, unknown), strict=True):
            if card and is_session_id(card.id):
                self._rests.pop(card.id, None)
                is_held, is_recent = (
                    self._mains(card.id),
                    now - name.uploaded <= self._feed.window_ms,
                )
                is_tenants = tenant_of(card.origin) not in (None, host.settings.project_dir_name)
                if card.ref or (is_tenants and not is_held):
                    host.db.clear_fact(CARD_WAITING.of(card.id))
                elif is_held or is_recent:
                    host.db.set_fact(CARD_WAITING.of(card.id), card)
                    self._want(card.id, True)

    def _look_at_watched(self, *, every: bool) -> None:
        """List the sessions that had a card lately, in case their writer has died since.

        Without ``every``, only those whose time is up, for a last look.
        """
        host = self._host
        now = catalog.now_ms(host.store)
        watched = {name: t for name, t in host.db.facts(_WATCHED).items() if every or t < now}

        def look(session_id: str) -> None:
            copies = host.db.of_session(session_id)
            if copies and not any(copy.ref or copy.wants_pull for copy in copies):
                segments = host.objects_of(copies[0]).listing.segments
                tips = {s.tip for s in segments} - {s.parent for s in segments}
                if tips - {tip for copy in copies for tip in (copy.tip, *copy.restored.absorbed)}:
                    self._want(session_id, True)
            if watched[session_id] < now:
                host.db.clear_fact(_WATCHED.of(session_id))

        each(host, watched, look, str, recorded=None).raise_failure("listed")
        self._looked = host.clock() if every else self._looked

    def _want(self, session_id: str, wanted: bool) -> None:
        """Mark the copies here as behind, or those that no CLI has open as up to date."""
        db, claude_dir = self._host.db, self._host.settings.claude_dir
        with db.locked(session_id):
            for copy in db.of_session(session_id):
                if copy.wants_pull != wanted and (wanted or not liveness(claude_dir, copy.id)):
                    db.save(msgspec.structs.replace(copy, wants_pull=wanted))

    def _done_with(self, session_id: str) -> None:
        self._want(session_id, False)
        self._host.db.clear_fact(CARD_WAITING.of(session_id))
        self._host.db.clear_fact(PULL_FAILURE.of(session_id))

    def _has_place(self, card: Card, locator: Locator) -> bool:
        """Whether a session's project is here. Its card waits for that, until it is too old."""
        host, obstacle = self._host, None
        try:
            cwd = locator.locate(card.origin).cwd
            if os.path.isdir(cwd) and is_synced(host.settings, describe(host.settings, cwd)):
                return True
        except AmbiguousPlaceError as error:
            obstacle = None if isinstance(error, OtherProjectError) else error
        if self._is_too_old(card):
            self._done_with(card.id)
            obstacle = None
        self._explain(card.id, obstacle)
        return False

    def _is_too_old(self, card: Card) -> bool:
        return catalog.now_ms(self._host.store) - card.updated > self._feed.window_ms

    def _pull(self, session_id: str, scope: str, locator: Locator) -> bool:
        host, changed, obstacle = self._host, False, None
        if host.db.of_session(session_id) and not host.claude.copies_of(session_id):
            self._done_with(session_id)  # It was deleted here.
            return False
        objects = SessionObjects(host.store, session_id, scope or None)
        try:
            changed = restore(host, objects, Request(locator, purpose=Purpose.FOLLOW)).changed
        except SessionLiveError:
            return False
        except (NoPlaceError, AmbiguousPlaceError) as error:
            obstacle = error
        except (NoSuchSessionError, ExcludedProjectError):
            pass
        except Exception:
            self._want(session_id, True)  # Its memory may have failed, after the session arrived.
            raise
        self._explain(session_id, obstacle)
        card = host.db.get_fact(CARD_WAITING.of(session_id))
        if card and not self._is_too_old(card) and not _has_landed(objects, card):
            self._want(session_id, True)
            raise objects.not_landed()
        self._done_with(session_id)
        return changed

    def _explain(self, session_id: str, obstacle: Exception | None) -> None:
        db, fact = self._host.db, WARNING.of(f"{session_id} is not followed")
        warning = f"Session {session_id} isn't followed. {obstacle}" if obstacle else None
        if db.get_fact(fact) != warning:
            db.set_fact(fact, warning)

    def _pull_memory(self, folder: str) -> None:
        host, binding = self._host, memory.bindings(self._host).get(folder)
        was_deleted_here = binding and binding.hashes and host.claude.memory_files(folder) is None
        if binding and not binding.ref and not was_deleted_here:
            memory.pull(host, folder, host.db.get_fact(MEMORY_CARD.of(folder)) or "")
        else:
            host.db.clear_fact(MEMORY_WAITING.of(folder))
        host.db.clear_fact(MEMORY_CARD.of(folder))


def _has_landed(objects: SessionObjects, card: Card) -> bool:
    """Whether the store has a card's commit, as it may not yet if a file syncer fills it."""
    with contextlib.suppress(DamagedError):
        return bool(
            objects.listing.deletions or objects.chain(card.tip, card.depth, after=card.depth - 1)
        )
    return False
