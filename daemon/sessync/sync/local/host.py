"""This machine's side of the sync: its settings, config dir, state and store."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path

from sessync import log
from sessync.backends.base import Backend
from sessync.backends.connect import connect
from sessync.backends.directory import DirectoryBackend, Root
from sessync.backends.metered import MeteredBackend
from sessync.claude.files import ClaudeDir, LocalSession
from sessync.claude.opened import opened_folders
from sessync.remap.placement import Locator
from sessync.settings import Settings
from sessync.store.objects import SessionObjects
from sessync.store.store import Store
from sessync.sync.local.database import Database
from sessync.sync.local.facts import NEW_STORE_AT, STORE_ID, STORE_ROOT
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.state_dir import claim_state_directory


class Host:
    """Safe to share between threads. Nothing is opened before it is needed."""

    def __init__(
        self,
        settings: Settings,
        *,
        backend: Backend | None = None,
        pool: Executor | None = None,
        clock: Callable[[], float] = time.time,
        accepts_new_store: bool = False,
    ) -> None:
        """``accepts_new_store`` takes a directory store that is missing for gone, not unmounted."""
        self.settings, self.clock = settings, clock
        self.claude = ClaudeDir(settings.claude_dir)
        backend = backend or connect(settings)
        self.backend = MeteredBackend(backend)
        self.directory_store = backend if isinstance(backend, DirectoryBackend) else None
        if self.directory_store and not (accepts_new_store or settings.store_is_default):
            self.directory_store.recall_root = self._store_root
        self.on_total: Callable[[int], None] = lambda _bytes: None
        """Told how many bytes a flush has to send."""
        self.on_progress: Callable[[int], None] = lambda _bytes: None
        """Told of the bytes of session files as they are uploaded or restored."""
        self.without_progress: Callable[[], contextlib.AbstractContextManager[None]]
        """Stops whatever thread draws that progress, for a moment."""
        self.without_progress = contextlib.nullcontext
        self.active: dict[LocalSession, tuple[str, int, float]] = {}
        """The tip, inode and time of each session's last commit, while its chain is trusted."""
        self.packing: set[LocalSession] = set()
        """The sessions that are being packed now."""
        self._pool = pool
        self._store: Store | None = None
        self._opening = threading.Lock()

    @functools.cached_property
    def db(self) -> Database:
        return Database(lambda: claim_state_directory(self.settings))

    @property
    def store(self) -> Store:
        with self._opening:
            if self._store is None:
                store = Store(self.settings, self.backend, self._pool)
                self._heed_store_id(store)
                self._store = store
            return self._store

    @property
    def found_no_store(self) -> bool:
        """Whether the store has been opened, and nothing was ever written to it."""
        return self._store is not None and not self._store.markers

    def close(self) -> None:
        if self._store and not self._pool:
            self._store.pool.shutdown()
        if "db" in vars(self):
            self.db.close()
        self.backend.close()

    def let_go(self) -> None:
        """Before a fork, end the threads and close the connections. Use opens them again."""
        self.store.let_go()
        self.backend.close()
        self.db.let_go()

    def recheck_store(self) -> None:
        """Notice, in a long-lived process, that the store was emptied or made anew."""
        was_open, store = self._store is not None, self.store
        if was_open:
            store.refresh()
            self._heed_store_id(store)

    def remember_store(self) -> None:
        """Call after a write, which may have set the store up."""
        if self.db.get_fact(STORE_ID) is None:
            self._heed_store_id(self.store)

    def locator(
        self, *, rules: Iterable[tuple[str, str]] = (), current: Path | None = None
    ) -> Locator:
        opened = functools.partial(opened_folders, self.settings.claude_dir)
        return Locator(
            self.settings, used_here=self._used_dirs, opened=opened, rules=rules, current=current
        )

    def objects_of(self, state: SessionState) -> SessionObjects:
        """The stored session that a local copy belongs to."""
        return SessionObjects(self.store, state.session, state.lineage.scope)

    def now_ms(self) -> int:
        return int(self.clock() * 1000)

    def _used_dirs(self) -> Iterator[str]:
        known = self.db.project_dirs()
        yield from known
        for folder in set(self.claude.folders()) - set(known.values()):
            cwds = filter(None, map(self.claude.first_cwd, self.claude.sessions_in(folder)))
            yield from filter(None, [next(cwds, None)])

    def _store_root(self) -> Root | None:
        """The directory store's root. Version 0.1 didn't record it, and then none is the same."""
        return self.db.get_fact(STORE_ROOT) or ((0, 0) if self.db.get_fact(STORE_ID) else None)

    def _heed_store_id(self, store: Store) -> None:
        known = self.db.get_fact(STORE_ID)
        if known not in [marker.store_id for marker in store.markers]:
            if known:
                log.info("the store is a new one, so all that this host holds is sent again")
                self.active.clear()
                self.db.distrust_all()
                self.db.set_fact(NEW_STORE_AT, self.now_ms())
            self.db.set_fact(STORE_ID, store.id)
        if root := self.directory_store and self.directory_store.last_root:
            self.db.update_fact(STORE_ROOT, root)
