"""File events under ``projects``, as hints of which session changed. Scans make up for gaps.

Backups, tasks and plans lie elsewhere and need no watch: a transcript line follows each write.
"""

import errno
import logging
import os
from collections.abc import Callable, Iterable

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from sessync import log
from sessync.claude.files import ClaudeDir, LocalSession, is_configured, is_note
from sessync.service.loop.schedule import MemoryWork, Work

# Opens and closes are left out, or the daemon's own reads would wake it.
_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]
_LIMITS = {
    errno.ENOSPC: "fs.inotify.max_user_watches=524288",
    errno.EMFILE: "fs.inotify.max_user_instances=1024",
}


class Watcher(events.FileSystemEventHandler):
    """``on_gap`` asks for a scan and a call to ``renew``."""

    def __init__(
        self,
        claude: ClaudeDir,
        on_change: Callable[[Work], object],
        on_gap: Callable[[], None],
    ) -> None:
        self._claude, self._on_change, self._on_gap = claude, on_change, on_gap
        self._observer: BaseObserver | None = None
        self._root = ""
        self._links: dict[str, str] = {}
        """The real paths of project folders that are symlinks, which events don't cross."""
        self._memories: set[str] = set()
        """The memory folders that Claude Code's settings put outside ``projects``."""
        self._watched: tuple[int, int] | None = None
        self._is_partial = False
        self._complaints = _Complaints(self._give_up)

    @property
    def sees_all(self) -> bool:
        return self._observer is not None and not self._is_partial

    def is_stale(self) -> bool:
        """Whether the folder has appeared, gone or been replaced since ``renew``."""
        return self._identity() != self._watched

    def renew(self, memory_folders: Iterable[str] = ()) -> None:
        """Watch anew if the folder is stale, or its symlinks or the memory folders have changed."""
        paths = (self._claude.projects / folder for folder in self._claude.folders())
        links = {os.path.realpath(path): path.name for path in paths if path.is_symlink()}
        memories = {f for f in memory_folders if is_configured(f) and os.path.isdir(f)}
        if not self.is_stale() and (links, memories) == (self._links, self._memories):
            return
        self._links, self._memories = links, memories
        self.close()
        self._watched, self._is_partial = self._identity(), False
        if self._watched is None:
            return
        self._root, observer = os.path.realpath(self._claude.projects), Observer()
        logging.getLogger("watchdog").addHandler(self._complaints)
        try:
            for folder in (self._root, *links, *memories):
                observer.schedule(self, folder, recursive=True, event_filter=_EVENTS)
            observer.start()
        except OSError as error:
            self._give_up(error)
        else:
            self._observer = observer

    def close(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            observer.stop()
        logging.getLogger("watchdog").removeHandler(self._complaints)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = os.fsdecode(event.dest_path or event.src_path)
        if isinstance(event, events.EventsLostEvent):
            self._on_gap()
        elif path == self._root:
            self._watched = None  # A folder made in its place may get the same inode.
            self._on_gap()
        elif local := self._owner(path):
            is_deletion = event.event_type == events.EVENT_TYPE_DELETED
            was_swept = is_deletion and isinstance(local, LocalSession)
            if not was_swept:
                self._on_change(local)

    def _owner(self, path: str) -> Work | None:
        for folder in self._memories:
            if path.startswith(f"{folder}/"):
                return MemoryWork(folder) if is_note(path.removeprefix(folder)) else None
        for target, name in self._links.items():
            if path.startswith(f"{target}/"):
                path = f"{self._root}/{name}{path.removeprefix(target)}"
        match path.removeprefix(f"{self._root}/").split("/"):
            case [*_, name] if ".tmp." in name or name.endswith(".lock"):
                return None
            case [folder, name] if name.endswith(".jsonl"):
                owner = self._claude.agent_owner(folder, name)
                return LocalSession(folder, owner or name.removesuffix(".jsonl"))
            case [folder, "memory", _, *_]:
                return MemoryWork(folder)
            case [folder, name, _, *_] if folder:
                return LocalSession(folder, name)
        return None

    def _identity(self) -> tuple[int, int] | None:
        try:
            info = self._claude.projects.stat()
        except OSError:
            return None
        return info.st_dev, info.st_ino

    def _give_up(self, error: OSError) -> None:
        if not self._is_partial:
            self._is_partial = True
            setting = _LIMITS.get(error.errno or 0)
            remedy = f"sudo sysctl -w {setting}" if setting else "check the folder's permissions"
            log.warning("can't watch every file, so changes are found by scans", remedy=remedy)


class _Complaints(logging.Handler):
    """watchdog only logs a limit that it meets later on, and would print the project's path."""

    def __init__(self, on_error: Callable[[OSError], None]) -> None:
        super().__init__(logging.WARNING)
        self._on_error = on_error

    def emit(self, record: logging.LogRecord) -> None:
        for fact in (*(record.args or ()), *(record.exc_info or ())):
            if isinstance(fact, OSError):
                self._on_error(fact)
