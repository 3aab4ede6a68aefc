"""A store in a directory, on a local or network disk."""

import contextlib
import errno
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sessync.backends.base import PAGE_SIZE, MissingObjectError, Page
from sessync.backends.clock import StoreClock
from sessync.backends.limits import check_readable, check_writable
from sessync.errors import AccessDeniedError, StoreUnavailableError
from sessync.system.files import TEMP_PREFIX, make_durable, write_file
from sessync.system.spelling import name_on_disk

_MAX_PASSES = 8
_MAX_PUT_ATTEMPTS = 20
_ABANDONED_AFTER_SECONDS = 3600

Root = tuple[int, int]
"""A directory's device and inode."""


class DirectoryBackend:
    """Each object is a file. Dot files, which include unfinished writes, are not objects."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.last_root: Root | None = None
        """The directory in which objects were last seen."""
        self.recall_root: Callable[[], Root | None] | None = None
        """Gives the same from earlier runs. Once it is set, a store that has gone is an error."""
        # Only writes give a reading, so count wall time between them: it runs on through a suspend.
        self._clock = StoreClock(time.time)
        self._checked_folders: set[str] = set()

    def put(self, name: str, data: bytes) -> None:
        check_writable(name, len(data))
        path = self._path(name)
        with self._explained("write to"):
            if other := self._other_spelling(name):
                raise StoreUnavailableError(
                    f"The disk of {self._root} ignores case, so this id would share {other} with "
                    "another. Use ids that differ in more than case, or another store."
                )
            for attempts_left in reversed(range(_MAX_PUT_ATTEMPTS)):
                self._check_root()
                try:
                    self._clock.saw(write_file(path, data))
                    # Another writer may have made these folders, and not have synced them yet.
                    for folder in path.parents[1 : name.count("/") + 1]:
                        make_durable(folder)
                    if not self.last_root:
                        self._check_root()
                    return
                except FileNotFoundError:  # a delete took the folder while it was empty
                    if not attempts_left:
                        raise

    def get(self, name: str) -> bytes:
        with self._explained("read"):
            try:
                with self._path(name).open("rb") as file:
                    check_readable(name, os.fstat(file.fileno()).st_size)
                    return file.read()
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                self._check_root()
                raise MissingObjectError(name) from None

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        """Read until two passes agree: one can miss both a new pack and the objects it replaces."""
        folder = prefix[: prefix.rfind("/") + 1]
        earlier = latest = None
        with self._explained("read"):
            self._check_root()
            if self._other_spelling(folder):
                return Page([], more=False)
            for _ in range(_MAX_PASSES):
                walk = self._walk(folder, prefix, after, shallow)
                earlier, latest = latest, set(itertools.islice(walk, limit + 1))
                if earlier == latest:
                    break
        # Busy writers must not starve a reader. A name too many costs it only another listing.
        names = sorted({*(earlier or ()), *(latest or ())})
        return Page(names[:limit], len(names) > limit, self._size_of)

    def delete(self, names: Sequence[str]) -> None:
        paths = [self._path(name) for name in names]
        with self._explained("delete from"):
            for path in paths:
                with contextlib.suppress(FileNotFoundError):
                    path.unlink()
            for folder in {path.parent for path in paths}:
                self._tidy(folder)

    def now(self) -> float:
        return self._clock.now()

    def close(self) -> None:
        """Nothing stays open."""

    def _path(self, name: str) -> Path:
        if any(not part or part.startswith(".") or "\\" in part for part in name.split("/")):
            raise ValueError(f"{name!r} is not an object's name")
        return self._root / name

    def _size_of(self, name: str) -> int:
        with self._explained("read"), contextlib.suppress(FileNotFoundError):
            return os.stat(os.path.join(self._root, name)).st_size
        return 0

    def _other_spelling(self, name: str) -> str | None:
        """Where the disk ignores case, another id's folder that this name would lead into."""
        match name.split("/"):
            case ["sessions", token, _, *_] if token not in self._checked_folders:
                if (found := name_on_disk(self._root / "sessions", token)) != token:
                    return f"sessions/{found}"
                if (self._root / "sessions" / token).exists():
                    self._checked_folders.add(token)
        return None

    def _walk(self, folder: str, prefix: str, after: str, shallow: bool) -> Iterator[str]:
        """Yield names in S3's order, opening only the folders that the caller gets to."""
        for name in sorted(self._children(folder)):
            if not name.startswith(prefix):
                continue
            if not name.endswith("/"):
                if name > after:
                    yield name
            elif shallow:
                if name > after and self._holds_objects(name):
                    yield name
            elif name > after or after.startswith(name):
                yield from self._walk(name, prefix, after, shallow)

    def _holds_objects(self, folder: str) -> bool:
        return any(
            not name.endswith("/") or self._holds_objects(name) for name in self._children(folder)
        )

    def _children(self, folder: str) -> Iterator[str]:
        try:
            entries = os.scandir(self._path(folder[:-1]) if folder else self._root)
        except (FileNotFoundError, NotADirectoryError):
            self._check_root()
            return
        with entries:
            for entry in entries:
                if entry.name.startswith(".") or "\\" in entry.name:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    yield f"{folder}{entry.name}/"
                elif entry.is_file():
                    yield folder + entry.name

    def _tidy(self, folder: Path) -> None:
        """Drop what crashed writers left, which may hold a transcript, and then empty folders."""
        with contextlib.suppress(FileNotFoundError):
            for temp in folder.glob(f"{TEMP_PREFIX}*"):
                if temp.stat().st_mtime < self.now() - _ABANDONED_AFTER_SECONDS:
                    temp.unlink()
            make_durable(folder)
        with contextlib.suppress(OSError):  # rmdir fails unless the folder is empty
            while folder != self._root:
                folder.rmdir()
                folder = folder.parent

    def _check_root(self) -> None:
        """Tell a store that is new or was emptied from one whose disk is not mounted.

        The first two are empty stores. A root that is a file is a mistake.
        """
        # Before the look at the disk: another thread or process may be making the store.
        expected = self.last_root or (self.recall_root() if self.recall_root else None)
        with contextlib.suppress(FileNotFoundError):
            info = os.stat(os.path.join(self._root, ""))
            root = info.st_dev, info.st_ino
            if root == expected or any(name[0] != "." for name in os.listdir(self._root)):
                self.last_root = root
                return
        if expected and self.recall_root:
            raise StoreUnavailableError(
                f"The store at {self._root} is not there. Mount its disk, and try again. If it is "
                "gone for good, `sessync init` starts a new one."
            )

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"Can't {action} the store at {self._root}: {error.strerror}."
            if isinstance(error, PermissionError) or error.errno == errno.EROFS:
                remedy = "Check its owner, mode and mount options, or choose another with --store."
                raise AccessDeniedError(f"{problem} {remedy}") from error
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                remedy = "Free some space on that disk."
            else:
                remedy = "Check that it is a directory and that its disk is mounted."
            raise StoreUnavailableError(f"{problem} {remedy}") from error
