"""Make a new worktree for a snapshot that the checkout can't take."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from sessync.code import refs
from sessync.code.errors import GitError
from sessync.code.incoming import Incoming, import_objects
from sessync.code.observe import LFS_POINTERS
from sessync.errors import UsageError
from sessync.text import plain


def require_free(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(
            f"{plain(str(directory))} isn't empty. Name a new folder for the worktree."
        )


def free_branch(incoming: Incoming) -> str:
    """The snapshot's branch if no checkout is on it and it may be moved, or else a new name."""
    repository, snapshot = incoming.space.repository, incoming.snapshot
    if not snapshot.branch:
        return ""
    found = refs.observe(repository, incoming.git, snapshot, snapshot.branch, ())
    is_current = found.head == (refs.HEADS + snapshot.branch).encode()
    if not is_current and not refs.obstacle(found, snapshot, snapshot.branch):
        return snapshot.branch
    taken = {*found.all, *found.elsewhere, found.head.decode(errors="replace")}
    first_parts = {ref.removeprefix(refs.HEADS).partition("/")[0] for ref in taken}
    names = (f"{snapshot.branch.replace('/', '-')}-{number}" for number in itertools.count(2))
    return next(name for name in names if name not in first_parts)


@contextlib.contextmanager
def added(incoming: Incoming, directory: Path) -> Iterator[None]:
    """Add a clean, detached worktree at the snapshot's commit. It goes again on an error."""
    git = incoming.space.repository.git.going_online().with_settings(LFS_POINTERS)
    start = incoming.snapshot.mark.head or incoming.commits.staged  # It must be some commit.
    files = incoming.differences(incoming.space.repository.empty("tree"), start)
    incoming.require_content([new for _, new in files.values()])
    import_objects(incoming)
    git.run("worktree", "add", "--quiet", "--detach", "--", directory, start)
    try:
        yield
    except BaseException:
        with contextlib.suppress(GitError):  # Without --force, git keeps one that holds any work.
            git.run("worktree", "remove", "--", directory)
        raise
