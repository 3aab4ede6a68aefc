"""Turn a checkout's status into commits, in object folders of our own.

``git add`` and ``git write-tree`` would do it too, but they take time for every file in the
checkout, and renew the mtime of each object that the repository already has.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Mapping

import msgspec

from sessync.code import paths
from sessync.code.errors import GitError
from sessync.code.folders import Folders
from sessync.code.git import Git
from sessync.code.repository import Edits, Item, ObjectFolder, Repository, as_lines, edit_index
from sessync.code.snapshot import Commits, LeftOut, Reason, encode_left_out
from sessync.code.status import BusyError, Stat, Status, read_status
from sessync.code.workspace import Workspace

_LEAST_FILE_BYTES = 1000
"""What a file counts for at least, so that the limit on a snapshot bounds their number too."""


class Unpushed(msgspec.Struct, frozen=True):
    """The commits below ``head`` that no remote-tracking branch reaches."""

    head: str
    remote_tips: bytes
    bases: tuple[str, ...] = ()
    """The pushed commits that they stand on."""
    count: int = 0
    packed_bytes: int = 0
    lfs_paths: tuple[bytes, ...] = ()


class _Hashed(msgspec.Struct, frozen=True, array_like=True):
    stat: Stat | None
    in_index: Item | None
    item: Item


class State(msgspec.Struct, frozen=True):
    """A checkout as a snapshot would hold it."""

    status: Status
    unpushed: Unpushed
    staged: Edits
    intended: dict[bytes, int]
    work: Edits
    """How the working files differ from the index."""
    left_out: LeftOut
    commits: Commits
    objects: ObjectFolder

    @property
    def key(self) -> str:
        """Equal for two states if a snapshot of the second would add nothing."""
        left_out = {path: why for path, why in self.left_out.items() if why != Reason.IGNORED}
        facts = (
            self.commits.work,
            self.status.branch,
            self.unpushed.bases,
            sorted(left_out.items()),
        )
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    @property
    def uncommitted(self) -> set[bytes]:
        """The paths with work. An untracked file that stays behind is none."""
        edited = (path for path, item in self.status.edited.items() if item)
        behind = [path for path in edited if path in self.left_out]
        return {*self.status.staged, *self.intended, *self.work, *behind}


def capture(space: Workspace) -> State:
    """The checkout's state. Its trees and commits last as long as ``folders.scratch``."""
    try:
        return _capture(space)
    except (BusyError, GitError):  # A file went away, or the index was replaced, just then.
        space.folders.forget("index-copy")
        return _capture(space)


def _capture(space: Workspace) -> State:
    repository, folders = space.repository, space.folders
    status = read_status(repository, folders)
    blobs = ObjectFolder(folders.blobs, repository)
    objects = ObjectFolder(folders.scratch / "state", repository, blobs.objects)
    git = objects.git.with_index(folders.cache / "index")
    unpushed = _find_unpushed(repository, folders, git, status)
    behind_staged, behind = _choose(space, objects, git, status, unpushed)
    staged = {path: item for path, item in status.staged.items() if path not in behind_staged}
    intended = {path: mode for path, mode in status.intended.items() if path not in behind}
    edited = {path: item for path, item in status.edited.items() if path not in behind}
    uncompressed = git.with_settings({"core.looseCompression": "0"})  # Only packs are sent.
    writing = uncompressed.with_variables(GIT_OBJECT_DIRECTORY=blobs.objects)
    items = _store_files(space, blobs, writing, status, edited)
    work: Edits = {path: None for path in status.deleted if path not in behind_staged}
    work |= {path: item for path, item in items.items() if item != edited[path]}
    in_lfs = dict.fromkeys(unpushed.lfs_paths, Reason.LFS_COMMITTED)
    left_out: LeftOut = {**in_lfs, **status.left_out, **behind}
    commits = _write_commits(objects, status.head, staged, intended, work, left_out)
    return State(status, unpushed, staged, intended, work, left_out, commits, objects)


def _find_unpushed(repository: Repository, folders: Folders, git: Git, status: Status) -> Unpushed:
    head, tips = status.head, status.remote_tips
    known = folders.recall("unpushed", Unpushed)
    if known and (known.head, known.remote_tips) == (head, tips):
        return known
    if not head:
        return Unpushed(head, tips)
    # Where a shallow clone's history is cut, the commit came from a remote too.
    cuts = [f"^{commit}" for commit in repository.shallow_commits]
    walk = ("rev-list", "--boundary", "--stdin", head, "--not", "--remotes", "--")
    lines = git.text(*walk, stdin=as_lines(cuts)).split()
    bases = tuple(sorted(line[1:] for line in lines if line.startswith("-")))
    found = Unpushed(head, tips, (head,))
    if lines:
        span = as_lines([head, *(f"^{base}" for base in bases)])
        measure = ("rev-list", "--objects", "--disk-usage", "--missing=allow-any", "--stdin")
        size = int(git.text(*measure, stdin=span))
        touched = []
        if _has_lfs(repository):
            commits = as_lines([line for line in lines if not line.startswith("-")])
            names = ("diff-tree", "--stdin", "--root", "-r", "--no-commit-id", "--name-only", "-z")
            touched = paths.split(git.run(*names, "--diff-filter=AM", stdin=commits))
        lfs_paths = tuple(_in_lfs(repository, git, set(touched)))
        found = Unpushed(head, tips, bases, len(lines) - len(bases), size, lfs_paths)
    folders.remember("unpushed", found)
    return found


def _choose(
    space: Workspace, objects: ObjectFolder, git: Git, status: Status, unpushed: Unpushed
) -> tuple[set[bytes], LeftOut]:
    """The changed paths that stay behind, and first those of them whose staged change does."""
    staged = {path: item for path, item in status.staged.items() if item and not item.is_submodule}
    blob_sizes = objects.sizes({item.oid for item in staged.values()})
    staged_sizes = {path: blob_sizes.get(item.oid, 0) for path, item in staged.items()}
    in_lfs = _in_lfs(space.repository, git, {*staged, *status.edited})
    behind: LeftOut = dict.fromkeys(in_lfs, Reason.LFS)
    for path, item in staged.items():
        if item.oid not in blob_sizes:  # A partial clone never fetched it.
            behind[path] = Reason.UNREADABLE
        elif staged_sizes[path] > space.rules.max_file_bytes:
            behind.setdefault(path, Reason.FILE_LIMIT)
        elif not paths.is_safe(path):
            behind[path] = Reason.NAME
    behind_staged = behind.keys() & staged.keys()
    sizes = {path: size for path, size in staged_sizes.items() if path not in behind}
    for path, in_index in status.edited.items():
        file = status.stats[path]
        if not file:
            raise BusyError("Files kept going away while sessync read them. Try again.")
        if path in behind:
            continue
        if reason := _objection(space, path, file, is_tracked=bool(in_index)):
            behind[path] = reason
        else:
            sizes[path] = sizes.get(path, 0) + file.size

    def tracked_and_small_first(path: bytes) -> tuple[bool, int, bytes]:
        return path not in staged and not status.edited[path], sizes[path], path

    room = space.rules.max_snapshot_bytes - unpushed.packed_bytes
    for path in sorted(sizes, key=tracked_and_small_first):
        if (size := max(sizes[path], _LEAST_FILE_BYTES)) <= room:
            room -= size
        else:
            behind[path] = Reason.SNAPSHOT_LIMIT
            behind_staged.update([path] if path in staged else [])
    return behind_staged, behind


def _objection(space: Workspace, path: bytes, file: Stat, *, is_tracked: bool) -> Reason | None:
    top, rules, is_link = space.repository.top, space.rules, stat.S_ISLNK(file.mode)
    if not paths.is_safe(path) or (is_link and path.lower().endswith(b".gitmodules")):
        return Reason.NAME
    if not is_link and not (
        stat.S_ISREG(file.mode) and os.access(bytes(top) + b"/" + path, os.R_OK)
    ):
        return Reason.UNREADABLE
    if not is_tracked and rules.is_secret(top, path):
        return Reason.SECRET
    return Reason.FILE_LIMIT if file.size > rules.max_file_bytes else None


def _has_lfs(repository: Repository) -> bool:
    return any(repository.config.get(f"filter.lfs.{key}") for key in ("clean", "process"))


def _in_lfs(repository: Repository, git: Git, candidates: Collection[bytes]) -> list[bytes]:
    if not candidates or not _has_lfs(repository):
        return []
    output = git.run("check-attr", "-z", "--stdin", "filter", stdin=paths.joined(candidates))
    fields = paths.split(output)
    return [path for path, name in zip(fields[::3], fields[2::3], strict=True) if name == b"lfs"]


def _store_files(
    space: Workspace, blobs: ObjectFolder, git: Git, status: Status, edited: Edits
) -> dict[bytes, Item]:
    """Make a blob of each file. One that is as it was the last time isn't read again."""
    known = space.folders.recall("hashed", dict[bytes, _Hashed]) or {}
    items = {
        path: hashed.item
        for path, hashed in known.items()
        if path in edited and (hashed.stat, hashed.in_index) == (status.stats[path], edited[path])
    }
    unknown = {path: item for path, item in edited.items() if path not in items}
    items |= hash_files(space, git, unknown, write=False)
    missing = set(blobs.missing({item.oid for item in items.values()}))
    unwritten = {path: edited[path] for path, item in items.items() if item.oid in missing}
    items |= hash_files(space, git, unwritten, write=True)
    settled = {
        path: _Hashed(file, edited[path], item)
        for path, item in items.items()
        if (file := status.stats[path]) and file.was_settled_at(status.time_ns)
    }
    space.folders.remember("hashed", settled)
    _drop_other_blobs(space.folders, {item.oid for item in items.values()})
    return items


def _drop_other_blobs(folders: Folders, current: set[str]) -> None:
    keep = current | (folders.recall("last-blobs", set[str]) or set())
    shutil.rmtree(folders.blobs / "lfs", ignore_errors=True)
    for file in folders.blobs.glob("objects/??/*"):
        if file.parent.name + file.name not in keep:
            file.unlink()


def hash_files(
    space: Workspace, git: Git, files: Mapping[bytes, Item | None], *, write: bool
) -> dict[bytes, Item]:
    """What ``git add`` would make of each file, given the index's item for it.

    That item decides on line endings, and on the mode where the disk can't hold one.
    """
    if not files:
        return {}
    index = space.folders.scratch / "few-files.index"
    index.unlink(missing_ok=True)
    git = git.with_index(index).with_settings({"core.sparseCheckout": "false"})
    if tracked := {path: item for path, item in files.items() if item}:
        edit_index(git, tracked, space.repository)
    options = [] if write else ["--info-only"]
    git.run("update-index", "--add", *options, "-z", "--stdin", stdin=paths.joined(files))
    items = {}
    for line in paths.split(git.run("ls-files", "--stage", "-z")):
        fields, _, path = line.partition(b"\t")
        mode, oid, _ = fields.split()
        items[path] = Item(int(mode, 8), oid.decode())
    return items


def _write_commits(
    objects: ObjectFolder,
    head: str,
    staged: Edits,
    intended: dict[bytes, int],
    work: Edits,
    left_out: LeftOut,
) -> Commits:
    placeholders = b"".join(
        b"M %o inline %s\ndata 1\n?\n" % (mode, paths.quoted(path))
        for path, mode in intended.items()
    )
    names = encode_left_out(left_out)
    bodies = (
        (f"from {head}\n".encode() if head else b"") + _edit_commands(staged),
        placeholders,
        _edit_commands(work),
        b"deleteall\nM 100644 inline left-out\ndata %d\n%s\n" % (len(names), names),
    )
    script = b"".join(
        b"commit refs/heads/state\nmark :%d\ncommitter sessync <> 0 +0000\ndata 0\n%s\n"
        b"get-mark :%d\n" % (number, body, number)
        for number, body in enumerate(bodies, 1)
    )
    importing = objects.bare.with_settings({"fastimport.unpackLimit": "0"})
    return Commits(*importing.text("fast-import", "--quiet", "--force", stdin=script).split())


def _edit_commands(edits: Edits) -> bytes:
    removals = (b"D %s\n" % paths.quoted(path) for path, item in edits.items() if not item)
    additions = (
        b"M %o %s %s\n" % (item.mode, item.oid.encode(), paths.quoted(path))
        for path, item in edits.items()
        if item
    )
    return b"".join((*removals, *additions))
