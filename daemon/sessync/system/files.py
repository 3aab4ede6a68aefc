"""Private files that appear whole and survive a power cut."""

import contextlib
import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

CHUNK_BYTES = 1 << 20
TEMP_PREFIX = ".tmp-"
_WAY_OUT = re.compile(r"(^|\\)\.{0,2}(\\|\Z)|^[A-Za-z]:(\\|\Z)")


def write_file(path: Path, data: bytes) -> float:
    """Create or replace a 0600 file, in 0700 folders. Return the file system's time of writing."""
    make_folder(path.parent)
    descriptor, temp = tempfile.mkstemp(prefix=TEMP_PREFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
            written = os.fstat(descriptor).st_mtime
        os.replace(temp, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temp)
        raise
    sync_folder(path.parent)
    return written


def sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows can't open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network disks lack the call
            raise
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """``mkdir(parents=True)`` would give the parents the default mode, and sync none."""
    if folder.is_dir():
        return
    if folder.parent != folder:
        make_folder(folder.parent)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    sync_folder(folder.parent)


def chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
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


def open_own(path: Path) -> BinaryIO:
    """Open a file for reading, unless it has become a symlink. A named pipe doesn't block."""
    guards = os.O_NOFOLLOW | os.O_NONBLOCK
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | guards))


def make_durable(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rewrite(path: Path, data: bytes) -> None:
    """The file changes whole or not at all. A symlink stays one, and the mode stays as it is."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sessync-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
