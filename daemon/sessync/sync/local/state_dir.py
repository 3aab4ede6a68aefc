"""Which folder holds this machine's state for a pair of config dir and store.

SQLite can't be shared between machines, and a home can. The first machine to come takes the folder
that is named for the pair alone, which is also the one that version 0.1 uses, and signs it. Every
other machine gets a folder beside it.
"""

import contextlib
import hashlib
import os
import platform
import socket
import time
from pathlib import Path

from sessync.backends.connect import location
from sessync.settings import Settings
from sessync.system.files import write_file
from sessync.system.locks import locked, try_lock
from sessync.system.machine import is_container, is_on_network_disk, machine_id

DAEMON_LOCK = "daemon.lock"
_SIGNATURE = "machine"
_MADE_BY_CONTAINER = "container"
_ABANDONED_AFTER_SECONDS = 7 * 86400
_MAX_SOCKET_PATH = 103  # macOS's limit; Linux allows 107 bytes


def state_directory(settings: Settings) -> Path:
    """Where the state is, or would be. Writes nothing."""
    return _choose(_first_folder(settings), _machine(settings))


def claim_state_directory(settings: Settings) -> Path:
    """Make the folder if it is missing, and keep other machines out of it from now on."""
    first, machine = _first_folder(settings), _machine(settings)
    if machine and _choose(first, machine) == first and _signature(first) is None:
        first.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(first / "machine.lock"):
            if _signature(first) is None:
                write_file(first / _SIGNATURE, machine.encode())
    chosen = _choose(first, machine)
    if chosen != first and not chosen.exists():
        _remove_abandoned(first)
        if is_container():
            write_file(chosen / _MADE_BY_CONTAINER, b"")
    chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
    return chosen


def socket_in(state: Path) -> Path:
    """The daemon's socket: in the state folder, or under ``/tmp`` if that path is too long.

    Neither ``XDG_RUNTIME_DIR`` nor ``TMPDIR`` is used: a shell and a service disagree on them.
    """
    path = state.resolve() / "daemon.sock"
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return path
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return Path(f"/tmp/sessync-{os.getuid()}/{name}.sock")


def daemon_answers(state: Path, seconds: float = 1) -> bool:
    """Whether a daemon on this machine listens on a state folder's socket."""
    with socket.socket(socket.AF_UNIX) as caller:
        caller.settimeout(seconds)
        return caller.connect_ex(os.fspath(socket_in(state))) == 0


def _first_folder(settings: Settings) -> Path:
    return settings.state_dir / _digest(f"{settings.claude_dir.resolve()}\0{location(settings)}")


def _machine(settings: Settings) -> str | None:
    """This machine's name. With no id and a local disk it needs none: the volume is its own."""
    identity = machine_id()
    if is_on_network_disk(settings.state_dir):
        # A cluster's nodes are often clones, with one id between them.
        identity = f"{identity}\0{platform.node()}" if identity else settings.host
    return identity and _digest(identity)


def _choose(first: Path, machine: str | None) -> Path:
    if machine is None:
        return first
    own = first.with_name(f"{first.name}-{machine}")
    if signature := _signature(first):
        return first if signature == machine else own
    return own if own.exists() or _has_daemon_elsewhere(first) else first


def _signature(folder: Path) -> str | None:
    try:
        return (folder / _SIGNATURE).read_text(errors="replace") or None
    except (FileNotFoundError, NotADirectoryError):
        return None


def _has_daemon_elsewhere(folder: Path) -> bool:
    """A lock holds across machines, while a socket answers only on its own."""
    return is_on_network_disk(folder) and _has_daemon(folder) and not daemon_answers(folder, 5)


def _has_daemon(folder: Path) -> bool:
    try:
        with open(folder / DAEMON_LOCK, "r+b") as lock:
            return not try_lock(lock.fileno())
    except FileNotFoundError:
        return False


def _remove_abandoned(first: Path) -> None:
    """A container may be a new machine at each start, so its folders would pile up."""
    import shutil

    for mark in first.parent.glob(f"{first.name}-*/{_MADE_BY_CONTAINER}"):
        folder = mark.parent
        with contextlib.suppress(OSError):
            used = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
            if used < time.time() - _ABANDONED_AFTER_SECONDS and not _has_daemon(folder):
                shutil.rmtree(folder)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
