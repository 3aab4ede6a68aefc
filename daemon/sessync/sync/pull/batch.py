"""What a follower does once for each project, however many of its sessions arrive together."""

import threading
from pathlib import Path

from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import put_first
from sessync.sync.memory.bindings import restore_memory
from sessync.sync.pull.restore import Restored


class Batch:
    """For one poll. Safe to share between threads."""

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
                restore_memory(self._host, result.memory, result.origin, result.cwd)
                self._memories.add(key)

    def finish(self) -> None:
        for folder in self._folders:
            put_first(self._host, folder)
