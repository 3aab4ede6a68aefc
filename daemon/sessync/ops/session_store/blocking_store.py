"""The six methods of a ``SessionStore``, as blocking calls that any threads may make at once."""

import contextlib
import json
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import zstandard
from msgspec.structs import replace

from sessync.claude.files import ClaudeDir, LocalSession
from sessync.errors import DamagedError, SessyncError, UsageError
from sessync.ops.session_store.access import Access, Caller
from sessync.ops.session_store.backlog import Backlog, Slot
from sessync.ops.session_store.batch import Batch
from sessync.ops.session_store.connection import Connection
from sessync.ops.session_store.contents import entries_in
from sessync.ops.session_store.dialect import Entry, SdkSummary
from sessync.ops.session_store.listing import Listed, list_under
from sessync.ops.session_store.queue import Ticket
from sessync.ops.session_store.session import Session, Version, version_of
from sessync.store import catalog
from sessync.store.objects import SessionObjects
from sessync.store.store import Cache, Store
from sessync.sync.local import tenant_runs

CACHE_BYTES = 32 << 20
SUMMARIES_READ = 32
"""In one listing, at most this many sessions are read for want of a summary on their card."""
_OVERHEAD_BYTES = 8 << 10
_READERS = 4


class Sessions:
    """Serves one adapter, or all of a daemon's clients. Project keys are as the SDK gives them."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._settings = connection, connection.settings
        self._opened: Store | None = None
        self._opening, self._guard = threading.Lock(), threading.Lock()
        self._slots = weakref.WeakValueDictionary[str, Slot]()
        self._recent: Cache[Slot] = Cache(CACHE_BYTES)
        self._subpaths: Cache[tuple[Version, dict[str, bytes]]] = Cache(CACHE_BYTES)
        self.backlog = Backlog(self._send)

    def slot(self, caller: Caller, project_key: str, session_id: str) -> Slot:
        """Does no I/O."""
        if not session_id:
            raise UsageError("The session id is empty. Check where it comes from.")
        new = Slot(caller, caller.key_for(project_key), session_id)
        with self._guard:
            return self._slots.setdefault(new.name, new)

    def enter(self, slot: Slot, batch: Batch) -> Ticket:
        """Put a batch in line, with no I/O. Follow with ``write``, or ``backlog.abandon``."""
        ticket = slot.queue.enter(batch)
        self.backlog.review(slot)
        return ticket

    def write(self, slot: Slot, ticket: Ticket) -> None:
        """Return once the batch is durable. After an outage's error it stays in line."""
        self._claim(slot, ticket.batch)
        try:
            self._send(slot, ticket)
        except SessyncError as error:
            self.backlog.keep(slot, ticket, error)
            raise
        if ticket.error:
            raise ticket.error

    def load(self, slot: Slot, project_key: str, subpath: str | None) -> list[Entry]:
        with self._using(slot) as session:
            slot.queue.drain(session.write)
            objects = session.find()
            if subpath is not None:
                packed = self._by_subpath(slot, session, objects, project_key).get(subpath)
                return entries_in(zstandard.decompress(packed)) if packed else []
            contents = session.read(objects, to_resume=True, sdk_key=project_key)
            self._keep_subpaths(slot, objects, contents.by_subpath())
            return contents.main

    def subpaths(self, slot: Slot, project_key: str) -> list[str]:
        with self._using(slot) as session:
            return sorted(self._by_subpath(slot, session, session.find(), project_key))

    def delete(self, slot: Slot) -> None:
        with self._using(slot) as session:
            slot.queue.forget()
            self._subpaths.drop(slot.name)
            session.delete()

    def listed(self, caller: Caller, project_key: str) -> list[Listed]:
        cache = self._connection.summaries
        return list_under(self._access(caller), caller.key_for(project_key), cache)

    def summaries(self, caller: Caller, project_key: str) -> list[tuple[Listed, SdkSummary]]:
        """The SDK loads a session that is left out, if it is on the page that was asked for."""
        access, cache = self._access(caller), self._connection.summaries
        view = repr((replace(caller, client=""), project_key))
        listed = {view + item.card.name: item for item in self.listed(caller, project_key)}
        found = {name: cache.get(name) for name in listed}
        unread = [name for name, item in listed.items() if item.card_is_enough and not found[name]]
        cards = catalog.read_many(access.store, [listed[name].card for name in unread])
        found |= {name: c.sdk_summary for name, c in zip(unread, cards, strict=True) if c}
        lacking = [name for name in listed if not found[name]][:SUMMARIES_READ]
        with ThreadPoolExecutor(_READERS, "sessync-summary") as pool:
            made = pool.map(lambda name: _summarize(access, project_key, listed[name].id), lacking)
            found |= zip(lacking, made, strict=True)
        summaries = []
        for name, item in listed.items():
            if data := found[name]:
                cache.put(name, data, len(name) + len(data))
                summaries.append((item, json.loads(data)))
        return summaries

    def close(self) -> None:
        """Send what waits, and release the store. Fails if anything is not stored."""
        failure = self.backlog.flush(known=False)
        if not self.backlog.is_waiting:
            self._release()
        if failure:
            raise failure

    def _send(self, slot: Slot, last: Ticket | None = None) -> None:
        with self._using(slot) as session:
            slot.queue.drain(session.write, last)

    def _release(self) -> None:
        with self._opening:
            self._opened, self._recent = None, Cache(CACHE_BYTES)
            self._connection.release(self)

    def _access(self, caller: Caller) -> Access:
        with self._opening:
            self._opened = self._opened or self._connection.open(self)
            return Access(self._settings, self._opened, caller)

    def _claim(self, slot: Slot, batch: Batch) -> None:
        """Tell a mirror whose the run's local transcript is. One that can't be told holds it."""
        folder = batch.sdk_key or slot.project_key
        if folder not in slot.claimed_in:
            key = "" if slot.caller.tenant is None else slot.project_key
            with contextlib.suppress(OSError):
                claude = ClaudeDir(self._settings.claude_dir)
                tenant_runs.claim(claude, LocalSession(folder, slot.id), key)
            slot.claimed_in.add(folder)

    @contextlib.contextmanager
    def _using(self, slot: Slot) -> Iterator[Session]:
        with slot.lock:
            try:
                access = self._access(slot.caller)
                if slot.session is None or slot.session.access.store is not access.store:
                    slot.session = Session(access, slot.project_key, slot.id)
                yield slot.session
            finally:
                self.backlog.review(slot)
                weight = _OVERHEAD_BYTES + slot.queue.weight
                weight += slot.session.weight if slot.session else 0
                self._recent.put(slot.name, slot, min(weight, CACHE_BYTES))

    def _by_subpath(
        self, slot: Slot, session: Session, objects: SessionObjects, project_key: str
    ) -> dict[str, bytes]:
        """A resume loads subagents one by one, which must not download the session each time."""
        kept = self._subpaths.get(slot.name)
        if kept and kept[0] == version_of(objects):
            return kept[1]
        contents = session.read(objects, sdk_key=project_key)
        return self._keep_subpaths(slot, objects, contents.by_subpath())

    def _keep_subpaths(
        self, slot: Slot, objects: SessionObjects, lines: dict[str, bytes]
    ) -> dict[str, bytes]:
        packed = {subpath: zstandard.compress(data, 1) for subpath, data in lines.items()}
        weight = _OVERHEAD_BYTES + sum(map(len, packed.values()))
        self._subpaths.put(slot.name, (version_of(objects), packed), min(weight, CACHE_BYTES))
        return packed


def _summarize(access: Access, project_key: str, session_id: str) -> bytes | None:
    session = Session(access, access.caller.key_for(project_key), session_id)
    with contextlib.suppress(DamagedError):  # One session must not hide the others.
        if entries := session.read(session.find(), sdk_key=project_key).main:
            return json.dumps(access.caller.dialect.fold({}, entries)).encode()
    return None
