"""All that one adapter does, as blocking calls that any number of threads may make at once."""

import contextlib
import json
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

import zstandard
from claude_agent_sdk import SessionSummaryEntry

from sessync.backends.connect import connect
from sessync.errors import DamagedError, SessyncError, UsageError
from sessync.ops.session_store.access import Access
from sessync.ops.session_store.backlog import Backlog, report_loss
from sessync.ops.session_store.batch import Batch
from sessync.ops.session_store.contents import Entry, entries_in, folded
from sessync.ops.session_store.listing import Listed, list_under
from sessync.ops.session_store.queue import Ticket
from sessync.ops.session_store.session import Session, Version, version_of
from sessync.ops.session_store.slot import Slot
from sessync.settings import Settings
from sessync.store import catalog
from sessync.store.objects import SessionObjects
from sessync.store.store import Cache, Store

P = ParamSpec("P")
T = TypeVar("T")

CACHE_BYTES = 32 << 20
SUMMARIES_READ = 32
"""In one listing, at most this many sessions are read for want of a summary on their card."""
_OVERHEAD_BYTES = 8 << 10
_READERS = 4
_REQUESTS_AT_ONCE = 32


class _Pool(ThreadPoolExecutor):
    """Works in the caller's thread once it is shut down, as every pool is when Python exits."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError:
            outcome: Future[T] = Future()
        try:
            outcome.set_result(fn(*args, **kwargs))
        except Exception as error:
            outcome.set_exception(error)
        return outcome


class Sessions:
    def __init__(self, settings: Settings, cwd: str | None, any_project: bool) -> None:
        self._settings, self._cwd, self._any_project = settings, cwd, any_project
        self._opened: Access | None = None
        self._opening, self._guard = threading.Lock(), threading.Lock()
        self._slots = weakref.WeakValueDictionary[tuple[str, str], Slot]()
        self._recent: Cache[Slot] = Cache(CACHE_BYTES)
        self._subpaths: Cache[tuple[Version, dict[str, bytes]]] = Cache(CACHE_BYTES)
        self._summaries: Cache[bytes] = Cache(CACHE_BYTES // 4)
        self.backlog = Backlog(self._send)

    def slot(self, project_key: str, session_id: str) -> Slot:
        """Does no I/O."""
        if not session_id:
            raise UsageError("The session id is empty. Check where it comes from.")
        with self._guard:
            new = Slot(project_key, session_id, report_loss)
            return self._slots.setdefault((project_key, session_id), new)

    def enter(self, slot: Slot, batch: Batch) -> Ticket:
        """Put a batch in line, with no I/O. Follow with ``write``, or ``backlog.abandon``."""
        ticket = slot.queue.enter(batch)
        self.backlog.review(slot)
        return ticket

    def write(self, slot: Slot, ticket: Ticket) -> None:
        """Return once the batch is durable. After an outage's error it stays in line."""
        try:
            self._send(slot, ticket)
        except SessyncError as error:
            self.backlog.keep(slot, ticket, error)
            raise
        if ticket.error:
            raise ticket.error

    def load(self, slot: Slot, subpath: str | None) -> list[Entry]:
        with self._using(slot) as session:
            slot.queue.drain(session.write)
            objects = session.find()
            if subpath is not None:
                packed = self._by_subpath(slot, session, objects).get(subpath)
                return entries_in(zstandard.decompress(packed)) if packed else []
            contents = session.read(objects, to_resume=True)
            self._keep_subpaths(slot, objects, contents.by_subpath())
            return contents.main

    def subpaths(self, slot: Slot) -> list[str]:
        with self._using(slot) as session:
            return sorted(self._by_subpath(slot, session, session.find()))

    def delete(self, slot: Slot) -> None:
        with self._using(slot) as session:
            slot.queue.forget()
            self._subpaths.drop(slot.name)
            session.delete()

    def listed(self, project_key: str) -> list[Listed]:
        return list_under(self._access, project_key)

    def summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """The SDK loads a session that is left out, if it is on the page that was asked for."""
        listed = {f"{project_key}\0{item.card.name}": item for item in self.listed(project_key)}
        found = {name: self._summaries.get(name) for name in listed}
        unread = [name for name, item in listed.items() if item.card_is_enough and not found[name]]
        cards = catalog.read_many(self._access.store, [listed[name].card for name in unread])
        found |= {name: c.sdk_summary for name, c in zip(unread, cards, strict=True) if c}
        lacking = [name for name in listed if not found[name]][:SUMMARIES_READ]
        with ThreadPoolExecutor(_READERS, "sessync-summary") as pool:
            made = pool.map(lambda name: self._summarize(project_key, listed[name].id), lacking)
            found |= zip(lacking, made, strict=True)
        summaries: list[SessionSummaryEntry] = []
        for name, item in listed.items():
            if data := found[name]:
                self._summaries.put(name, data, len(name) + len(data))
                summaries.append(
                    {"session_id": item.id, "mtime": item.mtime, "data": json.loads(data)}
                )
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
            access, self._opened = self._opened, None
            self._recent = Cache(CACHE_BYTES)
        if access:
            access.store.pool.shutdown()
            access.store.backend.close()

    @property
    def _access(self) -> Access:
        with self._opening:
            if self._opened is None:
                pool = _Pool(_REQUESTS_AT_ONCE, "sessync-io")
                store = Store(self._settings, connect(self._settings), pool)
                self._opened = Access(self._settings, store, self._cwd, self._any_project)
            return self._opened

    @contextlib.contextmanager
    def _using(self, slot: Slot) -> Iterator[Session]:
        with slot.lock:
            try:
                if slot.session is None or slot.session.access is not self._access:
                    slot.session = Session(self._access, slot.project_key, slot.id)
                yield slot.session
            finally:
                self.backlog.review(slot)
                weight = _OVERHEAD_BYTES + slot.queue.weight
                weight += slot.session.weight if slot.session else 0
                self._recent.put(slot.name, slot, min(weight, CACHE_BYTES))

    def _by_subpath(
        self, slot: Slot, session: Session, objects: SessionObjects
    ) -> dict[str, bytes]:
        """A resume loads subagents one by one, which must not download the session each time."""
        kept = self._subpaths.get(slot.name)
        if kept and kept[0] == version_of(objects):
            return kept[1]
        return self._keep_subpaths(slot, objects, session.read(objects).by_subpath())

    def _keep_subpaths(
        self, slot: Slot, objects: SessionObjects, lines: dict[str, bytes]
    ) -> dict[str, bytes]:
        packed = {subpath: zstandard.compress(data, 1) for subpath, data in lines.items()}
        weight = _OVERHEAD_BYTES + sum(map(len, packed.values()))
        self._subpaths.put(slot.name, (version_of(objects), packed), min(weight, CACHE_BYTES))
        return packed

    def _summarize(self, project_key: str, session_id: str) -> bytes | None:
        session = Session(self._access, project_key, session_id)
        with contextlib.suppress(DamagedError):  # One session must not hide the others.
            if entries := session.read(session.find()).main:
                return json.dumps(folded(None, session_id, entries)["data"]).encode()
        return None
