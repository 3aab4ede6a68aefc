"""What kind of machine this is, and what tells it from others that see the same files."""

import contextlib
import os
import sys
from pathlib import Path

from sessync.system.macos import is_macos

_MACHINE_IDS = ("/etc/machine-id", "/var/lib/dbus/machine-id")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
_MOUNTS = "/proc/self/mountinfo"
_NETWORK_DISKS = {
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "glusterfs", "sshfs", "juicefs"),
    *("lustre", "gpfs", "beegfs", "panfs", "wekafs", "gfs2", "ocfs2"),
}


def machine_id() -> str | None:
    """An id that a change of host name leaves alone. Most containers have none."""
    if is_macos() and (found := _hardware_uuid()):
        return found
    for path in _MACHINE_IDS:
        with contextlib.suppress(OSError):
            if found := Path(path).read_text(errors="replace").strip():
                return found
    return None


def cores_for_workers() -> int:
    """The cores that this process may use, or 1 where it isn't safe to fork, as on macOS."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def is_container() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(map(os.path.exists, _CONTAINER_MARKS))


def is_on_network_disk(path: Path) -> bool:
    """Whether Linux says that other machines may have this place mounted. It needn't exist."""
    try:
        device = next(place for place in (path, *path.parents) if place.exists()).stat().st_dev
        mounts = Path(_MOUNTS).read_text(errors="replace").splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    kinds = (line.partition(" - ")[2].split()[0] for line in mounts if line.split()[2] == number)
    return any(kind.removeprefix("fuse.") in _NETWORK_DISKS for kind in kinds)


def _hardware_uuid() -> str | None:
    """See gethostuuid(2)."""
    import ctypes

    uuid, timeout = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(5, 0)
    ask = getattr(ctypes.CDLL(None), "gethostuuid", None)
    return uuid.raw.hex() if ask and ask(uuid, timeout) == 0 else None
