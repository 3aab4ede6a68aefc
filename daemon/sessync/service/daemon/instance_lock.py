"""The lock and the socket that only one daemon per config dir and store may hold."""

import os
import socket
import stat

from sessync import __version__
from sessync.errors import SessyncError
from sessync.sync.local.host import Host
from sessync.sync.local.state_dir import DAEMON_LOCK, claim_state_directory, socket_in
from sessync.sync.local.upgrade import DAEMON_VERSION
from sessync.system.locks import try_lock

_ADDRESS = "daemon.address"
"""Holds the socket's path, for clients in other languages."""


class InstanceLock:
    """Held from its making until ``leave``.

    The kernel frees the lock however the process ends, so none is ever left to break.
    """

    def __init__(self, host: Host) -> None:
        self._settings, self._lock = host.settings, -1
        self.renew()

    def renew(self) -> None:
        """Take the lock, and make the socket. Fails if another daemon has come first."""
        self.leave()
        self._file = claim_state_directory(self._settings) / DAEMON_LOCK
        self.path = socket_in(self._file.parent)
        self._lock = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._take_lock()
            self.socket = self._listen()
        except BaseException:
            os.close(self._lock)
            self._lock = -1
            raise

    def is_lost(self) -> bool:
        """Whether the lock's file or the socket has been removed, as with the state folder."""
        return not (self._is_held() and self.path.exists())

    def leave(self) -> None:
        if self._lock >= 0:
            if self._is_held():
                self.path.unlink(missing_ok=True)
            os.close(self._lock)
            self._lock = -1

    def _is_held(self) -> bool:
        try:
            return os.path.samestat(self._file.stat(), os.fstat(self._lock))
        except FileNotFoundError:
            return False

    def _take_lock(self) -> None:
        if not try_lock(self._lock):
            pid = os.read(self._lock, 20).decode() or "unknown"
            raise SessyncError(
                f"A daemon is already running for this config dir and store (pid {pid}). "
                "`sessync status` shows how it is doing."
            )
        os.ftruncate(self._lock, 0)
        os.write(self._lock, str(os.getpid()).encode())
        self._file.with_name(DAEMON_VERSION).write_text(f"{os.getpid()} {__version__}")

    def _listen(self) -> socket.socket:
        folder = self.path.parent
        folder.mkdir(mode=0o700, exist_ok=True)
        info = folder.lstat()
        if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid():
            raise SessyncError(
                f"{folder} isn't this user's own folder, so the daemon's socket wouldn't be "
                "private. Remove it, or set XDG_STATE_HOME to a short path of your own."
            )
        folder.chmod(0o700)  # Kubernetes opens a volume's folders to the pod's group.
        self.path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(os.fspath(self.path))
        self.path.chmod(0o600)
        listener.listen()
        self._file.with_name(_ADDRESS).write_bytes(os.fsencode(self.path))
        return listener
