"""Look at and change the files under a folder, one at a time, and never through a symlink."""

import contextlib
import enum
import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from sessync.code import paths
from sessync.code.errors import CodeError
from sessync.code.paths import TEMP_NAME
from sessync.system.files import CHUNK_BYTES, make_durable, sync_descriptor


class Kind(enum.Enum):
    FILE = "file"
    LINK = "link"
    FOLDER = "folder"
    OTHER = "other"


class Entry(msgspec.Struct, frozen=True):
    """What is at a path on the disk."""

    kind: Kind
    mode: int | None = None
    """Permissions. Without them it gets the usual ones, and any count as the same."""
    oid: str = ""
    """The id that git would give these very bytes, with no filter."""
    mtime_ns: int | None = None


class Change(msgspec.Struct, frozen=True):
    """What a path holds before and after. ``None`` is nothing."""

    path: bytes
    before: Entry | None
    after: Entry | None

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


class MovedError(CodeError):
    def __init__(self, path: bytes) -> None:
        super().__init__(f"{paths.shown(path)} changed while sessync was at work")


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind is Kind.FOLDER


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries hold the same. Times don't count, nor does a folder's mode."""
    if not one or not other or one.kind is not other.kind:
        return one is other
    has_modes = one.kind is Kind.FILE and None not in (one.mode, other.mode)
    return one.oid == other.oid and (not has_modes or one.mode == other.mode)


class Disk:
    def __init__(self, root: Path, hash_name: str) -> None:
        self.root, self._hash_name = root, hash_name

    def look(self, path: bytes) -> Entry | None:
        """What is at a path. Nothing is, below a symlink or a file."""
        try:
            with self._beside(path) as (folder, name):
                info = os.lstat(name, dir_fd=folder)
                mode = stat.S_IMODE(info.st_mode)
                if stat.S_ISDIR(info.st_mode):
                    return Entry(Kind.FOLDER, mode)
                if stat.S_ISLNK(info.st_mode):
                    target = os.readlink(name, dir_fd=folder)
                    oid = hashlib.new(self._hash_name, b"blob %d\0%s" % (len(target), target))
                    return Entry(Kind.LINK, None, oid.hexdigest(), info.st_mtime_ns)
                if not stat.S_ISREG(info.st_mode):
                    return Entry(Kind.OTHER)
                with _open(folder, name, "rb") as file:
                    return Entry(Kind.FILE, mode, self._read(file), info.st_mtime_ns)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def inside(self, path: bytes) -> list[bytes]:
        """The paths directly inside a folder."""
        names = os.listdir(os.path.join(bytes(self.root), path))
        return [path + b"/" + name for name in names if name != TEMP_NAME]

    def change(self, changes: Sequence[Change], source: "Disk", begun: set[bytes]) -> None:
        """Take each path from ``before`` to ``after``, durably, with content from ``source``.

        At every moment a path holds one of the two, or nothing while a folder and a file trade
        places. One that holds anything else stops the work. Paths that were touched go into
        ``begun``.
        """
        ordered = sorted(changes, key=lambda change: change.path)
        for change in reversed(ordered):
            if change.before and (not change.after or _trades_places(change)):
                self._clear(change, begun)
        for change in ordered:
            if change.after:
                self._fill(change, change.after, source, begun)
        for folder in {paths.parent(path) for path in begun}:
            if not folder or is_folder(self.look(folder)):
                make_durable(self.root / os.fsdecode(folder))

    def remove_unfinished(self, changes: Sequence[Change]) -> None:
        """Remove the temporary file that a kill may have left."""
        for path in {paths.parent(change.path): change.path for change in changes}.values():
            with contextlib.suppress(OSError), self._beside(path) as (folder, _):
                os.unlink(TEMP_NAME, dir_fd=folder)

    def _clear(self, change: Change, begun: set[bytes]) -> None:
        found = self.look(change.path)
        if not found or same(found, change.after):
            return
        if not same(found, change.before):
            raise MovedError(change.path)
        begun.add(change.path)
        with self._beside(change.path) as (folder, name):
            try:
                (os.rmdir if is_folder(found) else os.unlink)(name, dir_fd=folder)
            except OSError as error:
                if change.after or error.errno not in (errno.ENOTEMPTY, errno.EBUSY):
                    raise  # A folder that is in use may stay, if nothing needs its place.

    def _fill(self, change: Change, after: Entry, source: "Disk", begun: set[bytes]) -> None:
        if same(self.look(change.path), after):
            return
        with self._beside(change.path) as (folder, name):
            if is_folder(after):
                begun.add(change.path)
                os.mkdir(name, 0o777 if after.mode is None else after.mode, dir_fd=folder)
                if after.mode is not None:
                    os.chmod(name, after.mode, dir_fd=folder)
                return
            try:
                source._copy(change.path, after, folder)
                expected = None if _trades_places(change) else change.before
                if not same(self.look(change.path), expected):
                    raise MovedError(change.path)
                begun.add(change.path)
                os.rename(TEMP_NAME, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(TEMP_NAME, dir_fd=folder)
                raise

    def _copy(self, path: bytes, entry: Entry, into: int) -> None:
        """Copy a file or symlink to the temporary name in another folder."""
        with self._beside(path) as (folder, name):
            if entry.kind is Kind.LINK:
                os.symlink(os.readlink(name, dir_fd=folder), TEMP_NAME, dir_fd=into)
                is_intact = same(self.look(path), entry)
            else:
                with _open(folder, name, "rb") as file, _open(into, TEMP_NAME, "xb") as copy:
                    is_intact = self._read(file, copy) == entry.oid
                    copy.flush()
                    usual = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
                    os.fchmod(copy.fileno(), usual if entry.mode is None else entry.mode)
                    sync_descriptor(copy.fileno())
        if not is_intact:
            raise MovedError(path)
        if entry.mtime_ns is not None:
            times = (entry.mtime_ns, entry.mtime_ns)
            os.utime(TEMP_NAME, ns=times, dir_fd=into, follow_symlinks=False)

    def _read(self, file: BinaryIO, copy: BinaryIO | None = None) -> str:
        digest = hashlib.new(self._hash_name, b"blob %d\0" % os.fstat(file.fileno()).st_size)
        while data := file.read(CHUNK_BYTES):
            digest.update(data)
            if copy:
                copy.write(data)
        return digest.hexdigest()

    @contextlib.contextmanager
    def _beside(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        """The open folder that holds a path, and the path's name in it."""
        if not paths.is_safe(path):
            raise CodeError(f"sessync won't touch {paths.shown(path)}, as git refuses that name.")
        *folders, name = path.split(b"/")
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder in folders:
                outer, flags = descriptor, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                descriptor = os.open(folder, flags, dir_fd=outer)
                os.close(outer)
            yield descriptor, name
        except OSError as error:
            error.filename, error.filename2 = paths.shown(path), None
            raise
        finally:
            os.close(descriptor)


def _trades_places(change: Change) -> bool:
    before, after = change.before, change.after
    return bool(before and after) and is_folder(before) != is_folder(after)


def _open(folder: int, name: bytes, mode: str) -> BinaryIO:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)

    return open(name, mode, opener=opener)  # type: ignore[return-value]
