"""What ``git status`` says of a checkout, asked through a copy of its index.

Git refreshes the copy as it would the index, so a file that was only touched is read once.
"""

import hashlib
import os
import re
import shutil
import time
from pathlib import Path

import msgspec

from sessync.code import paths
from sessync.code.errors import CodeError
from sessync.code.folders import Folders
from sessync.code.git import Git
from sessync.code.repository import Edits, Item, ObjectFolder, Repository
from sessync.code.snapshot import LeftOut, Reason

_STATUS = ("status", "--porcelain=v2", "-z", "--no-renames")
_SUBMODULE_OR_FLAGGED = re.compile(rb"\0(?:(.) 160000|([a-zS]) \d+) \w+ \d\t([^\0]+)")
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


class UnderWayError(CodeError):
    """A merge or the like is unfinished, and git can't write such a state as a tree."""

    def __init__(self, what: str) -> None:
        super().__init__(f"A {what} is under way, so code isn't saved until it is finished.")
        self.what = what


class Stat(msgspec.Struct, frozen=True, array_like=True):
    mode: int
    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, path: bytes | Path) -> "Stat | None":
        try:
            info = os.lstat(path)
        except OSError:
            return None
        return cls(info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns)

    def was_settled_at(self, time_ns: int) -> bool:
        """Whether any write after that time would show, given the tick of the disk's clock."""
        tick = _FINE_TICK_NS if self.ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        return self.ctime_ns + tick < time_ns


class _IndexCopy(msgspec.Struct, frozen=True):
    """Which index was copied, and those of its entries that ``git status`` doesn't cover."""

    source: Stat | None
    submodules: list[bytes]
    unwatched: list[bytes]


class Status(msgspec.Struct):
    time_ns: int
    head: str = ""
    """Empty on a branch with no commit yet."""
    branch: str = ""
    """Empty with a detached ``HEAD``."""
    upstream: str = ""
    staged: Edits = msgspec.field(default_factory=dict)
    """How the index differs from ``HEAD``."""
    intended: dict[bytes, int] = msgspec.field(default_factory=dict)
    """The mode of each path of ``git add --intent-to-add``."""
    edited: Edits = msgspec.field(default_factory=dict)
    """Files that differ from the index, with its item for each. A new file has none."""
    deleted: list[bytes] = msgspec.field(default_factory=list)
    stats: dict[bytes, Stat | None] = msgspec.field(default_factory=dict)
    """For each of ``edited``."""
    left_out: LeftOut = msgspec.field(default_factory=dict)
    remote_tips: bytes = b""
    """A hash of where the remote-tracking branches stand."""

    def fingerprint(self) -> bytes | None:
        """Changes whenever a snapshot would. ``None`` if a file is too fresh to be sure."""
        if not all(stat and stat.was_settled_at(self.time_ns) for stat in self.stats.values()):
            return None
        left_out = {path: why for path, why in self.left_out.items() if why != Reason.IGNORED}
        refs = (self.head, os.fsencode(self.branch), self.remote_tips)
        files = (self.staged, self.intended, self.edited, self.deleted, self.stats, left_out)
        return hashlib.sha256(msgspec.msgpack.encode((refs, files))).digest()


def read_status(repository: Repository, folders: Folders, *, quick: bool = False) -> Status:
    """The checkout's status. A ``quick`` one lacks ignored files, and trusts folders' mtimes."""
    if what := repository.under_way():
        raise UnderWayError(what)
    objects = ObjectFolder(folders.scratch / "status", repository)
    git = objects.git.with_index(folders.cache / "index")
    copy = _copy_index(repository, folders, git)
    status = Status(time.time_ns())
    options = ["--branch", "--no-ahead-behind", "--ignore-submodules=dirty"]
    if not repository.is_on("status.showuntrackedfiles", default=True):
        # As where the checkout is a whole home folder, of which a few files are tracked.
        options.append("--untracked-files=no")
        status.left_out[b"./"] = Reason.NEW_FILES
    else:
        options += ["--untracked-files=all", f"--ignored={'no' if quick else 'matching'}"]
    settings = {"core.untrackedCache": "true", "status.showUntrackedFiles": "all"}
    if quick:
        settings["core.preloadIndex"] = "false"  # Threads finish sooner, and cost more.
    refreshing = git.with_settings(settings).with_variables(GIT_OPTIONAL_LOCKS="1")
    own_folders = repository.relative(*folders.roots, repository.git_dir, repository.common_dir)
    for line in paths.split(refreshing.run(*_STATUS, *options)):
        _take_line(status, line, own_folders)
    _correct_intentions(status, git, repository)
    top = bytes(repository.top)
    status.stats = {path: Stat.of(os.path.join(top, path)) for path in status.edited}
    for path in copy.submodules:
        if _is_dirty(repository.top / os.fsdecode(path), objects.git):
            status.left_out[path + b"/"] = Reason.SUBMODULE
    for path in copy.unwatched:
        if os.path.lexists(os.path.join(top, path)):
            status.left_out[path] = Reason.UNWATCHED
    tips = git.run("for-each-ref", "--format=%(objectname)", "refs/remotes")
    status.remote_tips = hashlib.sha256(tips).digest()
    if Stat.of(repository.index) != copy.source and _entries_differ(repository, git):
        raise BusyError("Git kept changing the checkout while sessync read it. Try again.")
    return status


class BusyError(CodeError):
    """The checkout changed while it was read."""


def _entries_differ(repository: Repository, git: Git) -> bool:
    """An editor that runs ``git status`` rewrites the index, and changes no entry."""
    listing = ("ls-files", "--stage", "-z")
    return git.run(*listing) != git.with_index(repository.index).run(*listing)


def _copy_index(repository: Repository, folders: Folders, git: Git) -> _IndexCopy:
    source, index = Stat.of(repository.index), folders.cache / "index"
    (folders.cache / "index.lock").unlink(missing_ok=True)  # Left by a kill.
    copy = folders.recall("index-copy", _IndexCopy)
    if copy and copy.source == source and index.exists():
        return copy
    folders.forget("index-copy")
    index.unlink(missing_ok=True)
    if source:
        shutil.copy2(repository.index, index)  # Git distrusts files as new as the index's mtime.
    sparse = ["--sparse"] if repository.is_on("index.sparse") else []
    listing = b"\0" + git.run("ls-files", "--stage", "-v", "-z", *sparse)
    copy = _IndexCopy(source, [], [])
    is_sparse = repository.is_on("core.sparsecheckout")
    for is_submodule, flag, path in _SUBMODULE_OR_FLAGGED.findall(listing):
        if is_submodule:
            copy.submodules.append(path)
        elif not (is_sparse and flag == b"S"):
            copy.unwatched.append(path)
    folders.remember("index-copy", copy)
    return copy


def _take_line(status: Status, line: bytes, own_folders: set[bytes]) -> None:
    kind, rest = line[:1], line[2:]
    if kind == b"#":
        name, _, value = os.fsdecode(rest).partition(" ")
        if name == "branch.oid" and value != "(initial)":
            status.head = value
        elif name == "branch.head" and value != "(detached)":
            status.branch = value
        elif name == "branch.upstream":
            status.upstream = value
    elif kind == b"u":
        raise UnderWayError("merge with conflicts")
    elif kind == b"1":
        _take_tracked(status, *rest.split(b" ", 7))
    elif own_folders and paths.is_within(rest, own_folders):
        return
    elif kind == b"!":
        status.left_out[rest] = Reason.IGNORED
    elif rest.endswith(b"/"):
        status.left_out[rest] = Reason.REPOSITORY
    else:
        status.edited[rest] = None


def _take_tracked(status: Status, *fields: bytes) -> None:
    letters, _, _, index_mode, file_mode, _, index_oid, path = fields
    item, file = Item.parse(index_mode, index_oid), Item.parse(file_mode, b"")
    if letters[:1] != b".":
        status.staged[path] = None if letters[:1] == b"D" else item
    if letters[1:] == b".":
        return
    if not file:
        status.deleted.append(path)
    elif file.is_submodule:
        is_known = item and item.is_submodule
        status.left_out[path + b"/"] = Reason.SUBMODULE if is_known else Reason.REPOSITORY
    elif letters[1:] == b"A":
        status.intended[path], status.edited[path] = file.mode, None
    else:
        status.edited[path] = item


def _correct_intentions(status: Status, git: Git, repository: Repository) -> None:
    """Read intent-to-add entries from the index.

    ``git status`` hides their modes, and shows a deleted one just like a deleted empty file.
    """
    if not status.deleted and not status.intended:
        return
    head = status.head or repository.empty("tree")
    fields = paths.split(
        git.run("diff-index", "--cached", "--ita-visible-in-index", "-z", head, "--")
    )
    modes = {
        path: int(raw.split()[1], 8) for raw, path in zip(fields[::2], fields[1::2], strict=True)
    }
    for path in (*status.deleted, *status.intended):
        if modes.get(path) and not status.staged.get(path):
            status.intended[path] = modes[path]


def _is_dirty(submodule: Path, git: Git) -> bool:
    if not (submodule / ".git").exists():
        return False
    return bool(Git(submodule, settings=git.settings).run(*_STATUS))
