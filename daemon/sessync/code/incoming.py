"""Unpack a stored snapshot beside a repository, and check it. Nothing in it is trusted."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from sessync.code import packs, paths
from sessync.code.errors import CodeError, GitError, MissingBaseError, TooMuchOutputError
from sessync.code.git import Git
from sessync.code.repository import Item, ObjectFolder, Repository, as_lines
from sessync.code.snapshot import Commits, LeftOut, Snapshot, decode_left_out
from sessync.code.workspace import Workspace
from sessync.errors import DamagedError
from sessync.text import plain

Load = Callable[[str], Iterable[bytes]]
"""Gives the pack of the snapshot with this id, in pieces."""

_MAX_LISTING_BYTES = 64 << 20
"""About half a million paths. A few small trees that name each other can stand for billions."""
_TREE_MODE = 0o40000
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--refmap=")


class Difference(NamedTuple):
    old: Item | None
    new: Item | None


class Incoming(msgspec.Struct, frozen=True):
    """A snapshot whose objects are all at hand, in a folder of ours."""

    space: Workspace
    snapshot: Snapshot
    commits: Commits
    left_out: LeftOut
    objects: ObjectFolder
    git: Git
    """Runs in the checkout with those objects. A partial clone may fetch what it lacks."""

    def differences(self, old: str, new: str) -> dict[bytes, Difference]:
        """How the files of two commits or trees differ."""
        with _blaming(self.snapshot):
            options = ("-r", "-t", "-z", "--no-renames", "--ignore-submodules=none")
            output = self.git.run("diff-tree", *options, old, new, "--")
        fields, found = paths.split(output), {}
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_oid, new_oid, _ = header[1:].split()
            if int(new_mode, 8) and not paths.is_safe(path):
                raise damaged(self.snapshot, f"it would write to {paths.shown(path)}")
            if _TREE_MODE not in (int(old_mode, 8), int(new_mode, 8)):
                found[path] = Difference(
                    Item.parse(old_mode, old_oid), Item.parse(new_mode, new_oid)
                )
        return found

    def require_content(self, items: Collection[Item | None]) -> int:
        """Get these files' blobs, which a partial clone may lack, and return their size."""
        oids = [item.oid for item in items if item and not item.is_submodule]
        sizes = self.objects.sizes(set(oids))
        if missing := set(oids) - sizes.keys():
            _fetch_missing(self.space, self.objects, self.snapshot, missing, "file content")
            sizes = self.objects.sizes(set(oids))
        total = sum(sizes[oid] for oid in oids)
        if total > self.space.rules.max_unpacked_bytes:
            raise damaged(self.snapshot, "its files are past the size limit")
        return total


def damaged(snapshot: Snapshot, why: str) -> DamagedError:
    return DamagedError(
        f"The code from {plain(snapshot.host)} can't be used: {why}. Nothing was changed. "
        "Save it again there, with the same size limits as here."
    )


def check_description(repository: Repository, snapshot: Snapshot) -> None:
    """Require what can be told without the packs."""
    Snapshot.decode(snapshot.encode())
    if len(snapshot.tip) != len(repository.empty("tree")):
        raise CodeError(
            f"The code from {plain(snapshot.host)} is of a repository with another hash function. "
            "Apply it in a clone of the same repository."
        )
    if not snapshot.branch and not snapshot.mark.head:
        raise damaged(snapshot, "it has no branch and no commit")
    if name := snapshot.branch:
        ref = f"refs/heads/{name}"
        is_valid = repository.git.text("check-ref-format", "--normalize", ref, may_fail=True) == ref
        if not is_valid or name.startswith("-") or name == "HEAD":
            raise damaged(snapshot, f"{plain(name)} is no name for a branch")


def unpack(space: Workspace, snapshot: Snapshot, load: Load, *also_reads: Path) -> Incoming:
    """Download a snapshot's packs into the scratch folder. Missing bases are fetched."""
    repository, scratch, rules = space.repository, space.folders.scratch, space.rules
    objects = ObjectFolder(scratch / "incoming", repository, *also_reads)
    git = objects.git.going_online()
    if missing := objects.missing(snapshot.bases):
        _fetch_branches(repository, objects, missing)
        _fetch_missing(space, objects, snapshot, missing, "commit")
    pack, room = scratch / "incoming.pack", rules.max_unpacked_bytes
    for pack_id in snapshot.chain:
        _download(snapshot, load(pack_id), pack, rules.max_object_bytes)
        with _blaming(snapshot):
            room -= packs.unpacked_size(pack, len(snapshot.tip) // 2, rules.max_object_bytes, room)
            packs.add_pack(git, pack, "--fix-thin", "--fsck-objects")
    with _blaming(snapshot):
        commits = _read_commits(git, snapshot)
        _require_few_enough_paths(git, snapshot)
        names = git.run(
            "cat-file", "blob", f"{snapshot.tip}:left-out", max_bytes=_MAX_LISTING_BYTES
        )
        _unreferenced(git, snapshot.tip)  # Fails unless every object is there.
    return Incoming(space, snapshot, commits, decode_left_out(names), objects, git)


def import_objects(incoming: Incoming) -> None:
    """Give the repository the unpushed commits and the staged files. No ref names them yet."""
    repository, pack = incoming.space.repository, incoming.space.folders.scratch / "import.pack"
    packs.write_pack(incoming.objects, _unreferenced(incoming.git, incoming.commits.staged), pack)
    packs.add_pack(repository.git, pack)
    if incoming.git.run("diff-tree", incoming.commits.staged, incoming.commits.intended, "--"):
        repository.git.run("hash-object", "-w", "--stdin")  # What intent-to-add entries name.


def _unreferenced(git: Git, commit: str) -> bytes:
    walk = ("rev-list", "--objects", "--missing=allow-promisor", commit, "--not", "--all", "--")
    return git.run(*walk, max_bytes=4 * _MAX_LISTING_BYTES)


def _require_few_enough_paths(git: Git, snapshot: Snapshot) -> None:
    """Git prints a listing as it goes, and so can be stopped. A diff it gathers in memory first."""
    count = 4 if snapshot.mark.head else 3
    trees = (f"{snapshot.mark.work}~{back}^{{tree}}" for back in range(count))
    for tree in set(git.text("rev-parse", *trees).split()):
        git.run("ls-tree", "-r", "-t", "-z", tree, max_bytes=_MAX_LISTING_BYTES)


def _download(snapshot: Snapshot, pieces: Iterable[bytes], pack: Path, max_bytes: int) -> None:
    with pack.open("wb") as file:
        for piece in pieces:
            if file.tell() + len(piece) > max_bytes:
                raise damaged(snapshot, "its pack is past the size limit")
            file.write(piece)


def _read_commits(git: Git, snapshot: Snapshot) -> Commits:
    lines = git.text("rev-list", "--parents", "--max-count=4", snapshot.tip, "--").split("\n")
    found = [line.split() for line in lines]
    line = [oids[0] for oids in found]
    head = [snapshot.mark.head] if snapshot.mark.head else []
    expected = [[*line, *head][at : at + 2] for at in range(4)]
    if found != expected or line[:2] != [snapshot.tip, snapshot.mark.work]:
        raise damaged(snapshot, "its pack doesn't hold what its description says")
    return Commits(*reversed(line))


@contextlib.contextmanager
def _blaming(snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except TooMuchOutputError:
        raise damaged(snapshot, "it names too many files") from None
    except (GitError, packs.BadPackError) as error:
        raise damaged(snapshot, str(error)) from None


def _fetch_branches(repository: Repository, objects: ObjectFolder, wanted: Collection[str]) -> None:
    """Fetch as the user would, so that git knows the bases to be pushed.

    Only remote-tracking branches move, and only forward, so no commit loses its last name.
    """
    for remote in repository.remotes:
        configured = repository.git.text(
            "config", "--get-all", f"remote.{remote}.fetch", may_fail=True
        )
        specs = [spec for spec in configured.split() if ":refs/remotes/" in spec or spec[0] == "^"]
        if specs and objects.missing(wanted):
            _fetch(repository, remote, [spec.removeprefix("+") for spec in specs])


def _fetch_missing(
    space: Workspace, objects: ObjectFolder, snapshot: Snapshot, wanted: Collection[str], noun: str
) -> None:
    """Ask each remote for objects by their ids."""
    missing, complaint = objects.missing(wanted), "it has no remote"
    for remote in space.repository.remotes:
        if missing:
            failure = _fetch(space.repository, remote, missing, negotiate=noun == "commit")
            complaint = f"{plain(remote)} didn't give it ({failure})"
            missing = objects.missing(missing)
    if missing:
        host = plain(snapshot.host)
        raise MissingBaseError(
            f"The code from {host} builds on {noun} {missing[0]}. This repository lacks it, and "
            f"{complaint}. Nothing was changed. Fetch it here and try again. If it was "
            f"force-pushed away, run `git fetch --prune` and `sessync sync` on {host} first."
        )


def _fetch(
    repository: Repository, remote: str, wanted: Collection[str], *, negotiate: bool = True
) -> str:
    """Fetch, and return git's complaint if it fails."""
    git = repository.git.going_online()
    if not negotiate:  # Else the remote takes it that we have the files of our commits.
        git = git.with_settings({"fetch.negotiationAlgorithm": "noop"})
    try:
        git.run(*_FETCH, "--no-recurse-submodules", "--stdin", "--", remote, stdin=as_lines(wanted))
    except GitError as error:
        return str(error)
    return "no such object"
