"""Build a checkout's next index beside it, and put an index in place under git's own lock."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from sessync.code import paths
from sessync.code.errors import RefusedError
from sessync.code.git import Git
from sessync.code.repository import Item, Repository, edit_index
from sessync.system.files import make_durable
from sessync.text import plain

_WHOLE = {"core.sparseCheckout": "false", "index.sparse": "false"}
"""Git then lists every file, and leaves their flags alone."""
_TEMP_NAME = "index.sessync"


class Listing(msgspec.Struct, frozen=True):
    digest: str
    """Of the entries. Unlike the file, it stays the same when git refreshes the index."""
    skipped: set[bytes]
    """Entries marked skip-worktree, as those outside a sparse checkout are."""
    assumed: set[bytes]
    """Entries marked assume-unchanged."""


def read_listing(git: Git, index: Path) -> Listing:
    output = git.with_index(index).with_settings(_WHOLE).run("ls-files", "--stage", "-v", "-z")
    digest, skipped, assumed = hashlib.sha256(), set(), set()
    for line in paths.split(output):
        digest.update(line[2:] + b"\0")
        if (flag := line[:1]) in b"Ss":
            skipped.add(line.partition(b"\t")[2])
        if flag.islower():
            assumed.add(line.partition(b"\t")[2])
    return Listing(digest.hexdigest(), skipped, assumed)


def copy_index(source: Path, target: Path) -> None:
    """Copy an index, or its absence. Git distrusts files as new as its mtime, so that is kept."""
    target.unlink(missing_ok=True)
    if source.exists():
        shutil.copy2(source, target)
        make_durable(target)


def edit(
    repository: Repository,
    git: Git,
    index: Path,
    edits: Mapping[bytes, Item | None],
    flags: Listing,
    to_watch: set[bytes],
    intended: Mapping[bytes, Item],
) -> None:
    """Change entries of an index of ours, and add intent-to-add ones.

    Entries keep the flags that hide their files from git, but for those ``to_watch``.
    """
    git = git.with_index(index).with_settings(_WHOLE)
    edit_index(git, edits, repository)
    for option, flagged in (("skip-worktree", flags.skipped), ("assume-unchanged", flags.assumed)):
        if again := [path for path in flagged - to_watch if edits.get(path)]:
            git.run("update-index", f"--{option}", "-z", "--stdin", stdin=paths.joined(again))
        if cleared := (flagged & to_watch) - edits.keys():
            git.run("update-index", f"--no-{option}", "-z", "--stdin", stdin=paths.joined(cleared))
    if intended:
        # Git makes such an entry only from a file, so it is given the placeholders.
        folder, listing = index.with_name("intended"), paths.joined(intended)
        folder.mkdir()
        git = Git(folder, git.variables, git.settings).with_variables(
            GIT_DIR=repository.git_dir, GIT_WORK_TREE=folder
        )
        placeholders = git.with_index(index.with_name("intended.index"))
        edit_index(placeholders, intended, repository)
        placeholders.run("checkout-index", "--all")
        add = ("add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
        git.run(*add, stdin=listing)


def refresh(git: Git, index: Path) -> None:
    """Note in an index of ours which files match it, so that git needn't read them again."""
    git = git.with_index(index).with_settings(_WHOLE)
    git.run("update-index", "-q", "--ignore-submodules", "--refresh", may_fail=True)


@contextlib.contextmanager
def locked(repository: Repository, owner: Path) -> Iterator[None]:
    """Hold git's lock on the index, so that no git command changes the checkout meanwhile.

    The lock names its ``owner``, the records folder whose own lock the caller holds. One that
    already names it was left by a kill.
    """
    lock, temp = repository.git_dir / "index.lock", repository.git_dir / _TEMP_NAME
    claim = b"sessync %s\n" % bytes(owner)
    with contextlib.suppress(FileNotFoundError), lock.open("rb") as file:
        if file.read(len(claim) + 1) == claim:
            lock.unlink()
    try:
        temp.unlink(missing_ok=True)
        temp.write_bytes(claim)
        _create(lock, temp)
    except FileExistsError:
        raise RefusedError(
            "Git is at work in this checkout. Nothing was changed. Try again when it is done, "
            f"or remove {plain(str(lock))} if no git is running."
        ) from None
    finally:
        temp.unlink(missing_ok=True)
    try:
        yield
    finally:
        temp.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)


def _create(lock: Path, content: Path) -> None:
    """A hard link appears with its content, so no kill leaves a lock that names nobody."""
    try:
        os.link(content, lock)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links.
        with lock.open("xb") as file:
            file.write(content.read_bytes())


def install(repository: Repository, index: Path) -> None:
    """Make a copy of a file the checkout's index, or remove the index if the file is missing."""
    if index.exists():
        copy_index(index, repository.git_dir / _TEMP_NAME)
        os.replace(repository.git_dir / _TEMP_NAME, repository.index)
    else:
        repository.index.unlink(missing_ok=True)
    make_durable(repository.git_dir)
