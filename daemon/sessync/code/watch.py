"""Notice edits in a checkout without looking at every file each time."""

import contextlib
import math
import os
import time
from collections.abc import Callable

from sessync.code.folders import Folders
from sessync.code.repository import Repository
from sessync.system.folder_events import Activity, FolderEvents

LOOK_ANYWAY_SECONDS = 900
"""A write through a memory map or another hard link raises no event here."""


class Watch:
    """``Checkout.has_changed`` for a daemon, which asks git only after a file event.

    Where events can't be relied on, it asks git every time: off Linux, on a network disk, and with
    too many folders. One thread at a time may use it.
    """

    def __init__(
        self, repository: Repository, folders: Folders, ask_git: Callable[[], bool]
    ) -> None:
        self._repository, self._folders, self._ask_git = repository, folders, ask_git
        self._events: FolderEvents | None = None
        self._ignored: set[bytes] | None = None
        self._started = -math.inf
        self._was_unchanged = False

    def has_changed(self) -> bool:
        activity = self._events.take() if self._events else Activity.FILES
        ignored = self._folders.recall("ignored-folders", set[bytes])
        is_old = time.monotonic() - self._started > LOOK_ANYWAY_SECONDS
        if activity is Activity.FOLDERS or ignored != self._ignored or is_old:
            self._start(ignored)  # Before git looks, so that no edit falls between the two.
        elif activity is Activity.NONE and self._was_unchanged:
            return False
        self._was_unchanged = False  # In case asking fails.
        self._was_unchanged = not self._ask_git()
        return not self._was_unchanged

    def close(self) -> None:
        events, self._events = self._events, None
        if events:
            events.close()

    def _start(self, ignored: set[bytes] | None) -> None:
        """Watch each folder that may matter. Which are ignored is known from the first save on."""
        self.close()
        self._ignored, self._started = ignored, time.monotonic()
        if ignored is None:
            return
        top, git_dirs = (
            self._repository.top,
            {self._repository.git_dir, self._repository.common_dir},
        )
        skipped = {os.path.join(bytes(top), path) for path in ignored}
        skipped.update(bytes(root.resolve()) for root in self._folders.roots)
        try:
            self._events = FolderEvents()
            _add_tree(self._events, bytes(top), skipped)
            for git_dir in git_dirs:
                self._events.add(bytes(git_dir))
                for name in ("refs", "reftable", "info"):
                    _add_tree(self._events, bytes(git_dir / name), skipped)
        except OSError:
            self.close()


def _add_tree(events: FolderEvents, top: bytes, skipped: set[bytes]) -> None:
    remaining = [top]
    while remaining:
        folder = remaining.pop()
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Git can't see it either.
            events.add(folder)
            with os.scandir(folder) as entries:
                inner = [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
            remaining += [e.path for e in inner if e.name != b".git" and e.path not in skipped]
