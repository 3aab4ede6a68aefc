"""The lock and the socket that only one daemon per config dir and store may hold."""

import os
import socket
import stat

from sessync.errors import SessyncError
from sessync.service.client import socket_path
from sessync.sync.local.host import Host
from sessync.system.locks import try_lock


class InstanceLock:
    """The kernel frees the lock however the process ends, so none is ever left to break."""

    def __init__(self, host: Host) -> None:
        self.path = socket_path(host.settings)
        self._lock = os.open(host.db.directory / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._take_lock()
            self.socket = self._listen()
        except BaseException:
            os.close(self._lock)
            raise

    def leave(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self._lock)

    def _take_lock(self) -> None:
        if not try_lock(self._lock):
            pid = os.read(self._lock, 20).decode() or "unknown"
            raise SessyncError(
                f"A daemon is already running for this config dir and store (pid {pid}). "
                "`sessync status` shows how it is doing."
            )
        os.ftruncate(self._lock, 0)
        os.write(self._lock, str(os.getpid()).encode())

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
        return listener
