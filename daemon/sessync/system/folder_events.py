"""Ask Linux whether anything has happened in some folders, with no thread and no cost meanwhile.

watchdog takes a thread for each folder, or else a whole tree with its ``node_modules``, and runs
Python for every event.
"""

import ctypes
import enum
import errno
import os
import struct
import sys
from pathlib import Path

# From inotify(7): modify, attrib, moved from and to, create, delete, delete self and move self.
_EVENTS = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_OF_FOLDERS = 0x400 | 0x800 | 0x2000 | 0x4000 | 0x40000000  # Also unmount, overflow, is a folder.
_HEADER = struct.Struct("iIII")
_LOCAL_DISKS = {"bcachefs", "btrfs", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_SHARE_OF_WATCHES = 16
"""One user of this takes a sixteenth at most, and leaves the rest for transcripts and editors."""


class Activity(enum.IntEnum):
    NONE = 0
    FILES = 1
    FOLDERS = 2
    """A folder came, went or moved, or events were lost. Later ones may be missed."""


class FolderEvents:
    """Events in the folders that are added. ``OSError`` means that they can't be relied on."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, "Only Linux has inotify")
        limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        self._room = limit // _SHARE_OF_WATCHES
        self._local_devices: set[int] = set()
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, folder: bytes) -> None:
        """Watch a folder's own entries, and not those of the folders in it."""
        if (device := os.stat(folder).st_dev) not in self._local_devices:
            if _disk_type(folder) not in _LOCAL_DISKS:
                raise OSError(errno.ENOTSUP, "Another machine's writes would raise no event")
            self._local_devices.add(device)
        if not self._room:
            raise OSError(errno.ENOSPC, "Too many folders")
        self._room -= 1
        _checked(self._libc.inotify_add_watch(self._descriptor, folder, _EVENTS))

    def take(self) -> Activity:
        """What has happened since the last call."""
        activity = Activity.NONE
        while activity < Activity.FOLDERS:
            try:
                events, offset = os.read(self._descriptor, 1 << 16), 0
            except BlockingIOError:
                break
            while offset < len(events):
                _, mask, _, name_bytes = _HEADER.unpack_from(events, offset)
                offset += _HEADER.size + name_bytes
                activity = max(activity, Activity.FOLDERS if mask & _OF_FOLDERS else Activity.FILES)
        return activity

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _disk_type(folder: bytes) -> str:
    import psutil

    path = Path(os.fsdecode(folder)).resolve()
    mounts = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    return next((mounts[place] for place in (path, *path.parents) if place in mounts), "")
