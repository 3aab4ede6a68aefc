"""Files that appear whole, survive a power cut, and are never reached through a symlink."""

import contextlib
import errno
import fcntl
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from sessync.system.macos import is_macos

CHUNK_BYTES = 1 << 20
TEMP_PREFIX = ".tmp-"
_F_FULLFSYNC = getattr(fcntl, "F_FULLFSYNC", 51)
_FS_IOC_GETVERSION = 0x80087601
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
_WAY_OUT = re.compile(r"(^|\\)\.{0,2}(\\|\Z)|^[A-Za-z]:(\\|\Z)")


def write_file(path: Path, data: bytes, mode: int = 0o600) -> float:
    """Create or replace a file durably, in 0700 folders. Return the disk's time of writing."""
    import tempfile

    make_folder(path.parent)
    descriptor, temp = tempfile.mkstemp(prefix=TEMP_PREFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            if mode != 0o600:
                os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            sync_descriptor(descriptor)
            written = os.fstat(descriptor).st_mtime
        os.replace(temp, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temp)
        raise
    make_durable(path.parent)
    return written


def rewrite(path: Path, data: bytes) -> None:
    """Replace a file that a person keeps. A symlink stays one, and the mode stays as it is."""
    target = Path(os.path.realpath(path))
    write_file(target, data, stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600)


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, each private and durable."""
    if folder.is_dir():
        return
    if folder.parent != folder:
        make_folder(folder.parent)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    make_durable(folder.parent)


def make_durable(path: Path) -> None:
    """Write a file's content, or a folder's entries, through to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def open_own(path: Path, mode: str = "rb", buffer_bytes: int = 8192) -> BinaryIO:
    """Open a binary file, unless it is a symlink. A new one is private. A pipe doesn't block."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)

    return open(path, mode, buffer_bytes, opener=opener)  # type: ignore[return-value]


def chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """Read a range of a file in pieces, without moving its position."""
    while start < end and (data := os.pread(file.fileno(), min(CHUNK_BYTES, end - start), start)):
        start += len(data)
        yield data


def is_file_name(name: str) -> bool:
    """Whether joining this name to a folder stays directly inside that folder.

    A name that Windows would read as a way out is refused on every system. Others with ``\\`` or
    ``:`` are refused only there, since stores hold them.
    """
    forbidden = r"[/\0\\:]" if sys.platform == "win32" else "[/\0]"
    return not (re.search(forbidden, name) or _WAY_OUT.search(name))


def sync_descriptor(descriptor: int) -> None:
    """Write an open file through to the disk.

    On macOS, ``fsync`` only hands the data to the drive, which may keep it in its cache.
    """
    if not (is_macos() and _if_supported(lambda: fcntl.fcntl(descriptor, _F_FULLFSYNC))):
        _if_supported(lambda: os.fsync(descriptor))


def _if_supported(call: Callable[[], object]) -> bool:
    """Return false where the disk lacks the call, as some network disks do."""
    try:
        call()
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def generation_of(folder: Path) -> int:
    """What tells a folder from earlier ones with its inode, or 0 if the disk doesn't say."""
    if is_macos():  # APFS gives no inode twice.
        return 0
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8)), "little")
    except OSError:
        return 0
    finally:
        os.close(descriptor)
