"""Pull other hosts' recent work, for projects that exist here."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from sessync import log
from sessync.claude.files import is_session_id
from sessync.claude.liveness import liveness
from sessync.errors import DamagedError, NoSuchSessionError, SessionLiveError, StoreUnavailableError
from sessync.remap.placement import AmbiguousPlaceError, Locator
from sessync.store import catalog
from sessync.store.catalog import Card, CardName
from sessync.store.names import id_of
from sessync.store.objects import SessionObjects, listed_together
from sessync.store.tenants import tenant_of
from sessync.sync.local.batch import catch_expected, each
from sessync.sync.local.facts import CARD_WAITING, MEMORY_CARD, PULL_FAILURE
from sessync.sync.local.heard import note_heard
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import put_first
from sessync.sync.local.moves import Moves
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.binding import MEMORY_WAITING
from sessync.sync.memory.folder import memory_subject
from sessync.sync.pull.feed import Feed
from sessync.sync.pull.places import Obstacle, Places, explain
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import ExcludedProjectError, NoPlaceError, Request, Restored, restore
from sessync.sync.pull.watch import Watch, want_pull

_RECONSIDER_SECONDS = 60
_LONGEST_REST_SECONDS = 45


class _Batch:
    """What one poll does once for each project. Safe to share between threads."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._turns: dict[tuple[str, str], threading.Lock] = {}
        self._memories: set[tuple[str, str]] = set()
        self._folders: set[str] = set()

    def add(self, result: Restored) -> None:
        """Take a session that was pulled, and return once its project's memory is here."""
        self._folders.add(Path(result.transcript).parent.name)
        key = result.memory, result.cwd
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._memories:
                memory.restore_memory(self._host, result.memory, result.origin, result.cwd)
                self._memories.add(key)

    def finish(self) -> None:
        for folder in self._folders:
            put_first(self._host, folder)


class Follower:
    """Pulls what the feed announces. Work that has to wait outlasts a restart."""

    def __init__(self, host: Host) -> None:
        self._host, self._feed, self._moves = host, Feed(host), Moves(host)
        self._rests: dict[str, tuple[float, float]] = {}
        """When each subject that fails last did, and for how long it then rests."""
        self._watch, self._reconsidered = Watch(host), math.inf
        self._is_asked = False

    def reconsider(self) -> None:
        """Have the next poll look again for the places of sessions that wait for one."""
        self._is_asked = True

    def quiet_seconds(self) -> float:
        """How long no host has stored anything, as of the last poll. Zero while a pull fails."""
        return 0 if self._rests else self._feed.quiet_seconds

    def poll(self) -> list[str]:
        """Return the ids of the sessions that changed here."""
        host, changed = self._host, list[str]()
        with self._feed.news() as names:
            self._note(names)
        now, locator = host.clock(), host.locator()
        self._watch.look(has_news=bool(names))

        is_asked, self._is_asked = self._is_asked, False
        reconsiders = is_asked or bool(names)
        reconsiders |= abs(now - self._reconsidered) >= _RECONSIDER_SECONDS
        if self._reconsidered == math.inf:
            catch_expected(lambda: memory.review(host))  # A pull reports what is in the way.
        for session_id in self._moves.left_behind(locator) if reconsiders else ():
            want_pull(host, session_id)
        scopes = self._held_and_behind()
        if reconsiders:
            waiting = list(host.db.facts(CARD_WAITING).values())
        else:
            waiting = [c for name in self._rests if (c := host.db.get_fact(CARD_WAITING.of(name)))]
        waiting = [card for card in waiting if not self._mains(card.id)]
        places = Places(host, locator)
        new = {card.id: card.scope for card in waiting if self._has_place(card, places)}
        self._reconsidered = math.inf if reconsiders else self._reconsidered
        listed, batch = listed_together(host.store, new.keys() - self._rests), _Batch(host)
        scopes |= new

        def pull(session_id: str) -> None:
            scope, items = scopes[session_id] or None, listed.pop(session_id, None)
            objects = SessionObjects(host.store, session_id, scope, items=items)
            if self._pull(objects, locator, batch):
                log.info("pulled", id=session_id)
                changed.append(session_id)

        try:
            self._attempt(scopes, pull, str)
        finally:
            batch.finish()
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
            self._watch.note(name, copies, is_known=is_known)
            unknown += [] if is_known else [name]
        read = list(zip(unknown, catalog.read_many(host.store, unknown), strict=True))
        note_heard(host, ((c.origin.host, c.updated) for _, c in read if c and not c.ref))
        for name, card in read:
            if card and is_session_id(card.id):
                self._rests.pop(card.id, None)
                is_held = self._mains(card.id)
                is_recent = now - name.uploaded <= self._feed.window_ms
                is_tenants = tenant_of(card.origin) not in (None, host.settings.project_dir_name)
                if card.ref or (is_tenants and not is_held):
                    host.db.clear_fact(CARD_WAITING.of(card.id))
                elif is_held or is_recent:
                    host.db.set_fact(CARD_WAITING.of(card.id), card)
                    if is_held or host.db.of_session(card.id):
                        want_pull(host, card.id)

    def _done_with(self, session_id: str) -> None:
        want_pull(self._host, session_id, False)
        self._host.db.clear_fact(CARD_WAITING.of(session_id))
        self._host.db.clear_fact(PULL_FAILURE.of(session_id))

    def _has_place(self, card: Card, places: Places) -> bool:
        """Whether a session's project is here. Its card waits for that, until it is too old."""
        obstacle = places.obstacle(card.origin)
        is_given_up = obstacle is not None and self._is_too_old(card)
        if is_given_up:
            self._done_with(card.id)
        explain(self._host, card.id, None if is_given_up else obstacle)
        return obstacle is None

    def _is_too_old(self, card: Card) -> bool:
        return catalog.now_ms(self._host.store) - card.updated > self._feed.window_ms

    def _pull(self, objects: SessionObjects, locator: Locator, batch: _Batch) -> bool:
        host, session_id, changed, obstacle = self._host, objects.id, False, None
        if host.db.of_session(session_id) and not host.claude.copies_of(session_id):
            self._done_with(session_id)  # It was deleted here.
            return False
        try:
            request = Request(locator, purpose=Purpose.FOLLOW, is_batched=True)
            result = restore(host, objects, request)
            batch.add(result)
            changed = result.changed
        except SessionLiveError:
            return False
        except (NoPlaceError, AmbiguousPlaceError) as error:
            obstacle = Obstacle(str(error))
        except (NoSuchSessionError, ExcludedProjectError):
            pass
        except Exception:
            want_pull(host, session_id)  # Its memory may have failed, after the session arrived.
            raise
        explain(host, session_id, obstacle)
        card = host.db.get_fact(CARD_WAITING.of(session_id))
        if card and not self._is_too_old(card) and not _has_landed(objects, card):
            want_pull(host, session_id)
            raise objects.not_landed()
        self._done_with(session_id)
        return changed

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
