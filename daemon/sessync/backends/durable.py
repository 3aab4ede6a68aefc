"""Private files that appear whole and survive a power cut."""

import contextlib
import errno
import os
import tempfile
from pathlib import Path

TEMP_PREFIX = ".tmp-"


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
