"""Move ``HEAD`` and a branch to where a snapshot has them, and back, losing no commit."""

import contextlib
import os
from collections.abc import Collection

import msgspec

from sessync.code import paths
from sessync.code.errors import GitError, InTheWayError
from sessync.code.git import Git
from sessync.code.repository import Repository
from sessync.code.snapshot import Mark, Snapshot
from sessync.text import counted, plain

HEADS = "refs/heads/"
_KEPT = "refs/sessync/kept/"
_REFLOG = ("-m", "sessync code")


class RefChange(msgspec.Struct, frozen=True):
    """``HEAD`` is given as a branch's ref, or a commit if detached. A missing tip is empty."""

    head_before: bytes
    commit_before: str
    branch: str
    """Empty if ``HEAD`` becomes detached."""
    tip_before: str
    tip_after: str
    kept: tuple[str, ...] = ()
    """Commits that are left behind, and so get a ref of ours."""
    upstream: str = ""
    """The remote-tracking ref that a new branch is set to track."""

    @property
    def head_after(self) -> bytes:
        return (HEADS + self.branch if self.branch else self.tip_after).encode()


class Leaving(msgspec.Struct, frozen=True):
    """The commits that a branch or a detached ``HEAD`` would no longer reach."""

    tip: str = ""
    count: int = 0
    unknown: int = 0
    """How many of them are on no remote, and in no snapshot that the new one follows."""


class Refs(msgspec.Struct, frozen=True):
    """What a repository's refs mean for one snapshot."""

    head: bytes
    commit: str
    all: dict[str, str]
    """The commit of each branch, remote-tracking branch and ref of ours."""
    aliases: set[str]
    """Refs that only name another."""
    elsewhere: set[str]
    """Branches that other worktrees are on."""
    from_branch: Leaving
    from_detached: Leaving
    is_related: bool
    configured: bool
    """Whether the config has settings for the branch."""


def read_head(git: Git) -> bytes:
    ref = git.run("symbolic-ref", "--quiet", "HEAD", may_fail=True)
    return (ref or git.run("rev-parse", "HEAD")).strip()


def read_refs(git: Git) -> tuple[dict[str, str], set[str]]:
    """The commit of each ref that matters here, and the refs that only name another."""
    columns = "--format=%(refname) %(objectname) %(symref)"
    output = git.text("for-each-ref", columns, HEADS, "refs/remotes/", _KEPT)
    rows = [line.split(" ") for line in output.split("\n") if line]
    return {ref: oid for ref, oid, _ in rows}, {ref for ref, _, target in rows if target}


def commit_of(head: bytes, refs: dict[str, str]) -> str:
    name = os.fsdecode(head)
    return refs.get(name, "") if name.startswith("refs/") else name


def branches_elsewhere(repository: Repository) -> set[str]:
    """The refs that other worktrees have checked out, or are rebasing or bisecting."""
    found = set()
    for other in (repository.common_dir, *repository.common_dir.glob("worktrees/*")):
        if other.samefile(repository.git_dir):
            continue
        if other != repository.common_dir or not repository.is_on("core.bare"):
            git = repository.git.with_variables(GIT_DIR=other)
            if (other / "HEAD").exists():
                found.add(git.text("symbolic-ref", "--quiet", "HEAD", may_fail=True))
        for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
            if (other / name).exists():
                branch = os.fsdecode((other / name).read_bytes().strip())
                found.add(HEADS + branch.removeprefix(HEADS))
    return found


def observe(
    repository: Repository, git: Git, snapshot: Snapshot, branch: str, followed: Collection[Mark]
) -> Refs:
    """``git`` must see the snapshot's objects."""
    head, (refs, aliases) = read_head(git), read_refs(git)
    commit, tip = commit_of(head, refs), refs.get(HEADS + branch, "")
    followed_heads = {mark.head for mark in followed if mark.head}
    own = snapshot.mark.head or snapshot.tip

    def leaving(tip: str, *keepers: str) -> Leaving:
        def count(*others: str) -> int:
            walk = ("rev-list", "--count", "--ignore-missing", tip, "--not", own)
            return int(git.text(*walk, *keepers, *others, "--"))

        left = count() if tip and tip != own else 0
        return Leaving(tip, left, left and count("--remotes", *followed_heads))

    is_detached = not head.startswith(b"refs/")
    # A detached commit that only the branch reaches is the branch's to answer for.
    from_detached = leaving(commit if is_detached else "", "--branches", "--tags")
    is_related = bool(
        not tip
        or tip == snapshot.mark.head
        or tip in followed_heads
        or repository.shallow_commits
        or git.text("merge-base", tip, snapshot.tip, may_fail=True)
    )
    return Refs(
        head=head,
        commit=commit,
        all=refs,
        aliases=aliases,
        elsewhere=branches_elsewhere(repository),
        from_branch=leaving(tip),
        from_detached=from_detached,
        is_related=is_related,
        configured=any(key.startswith(f"branch.{branch}.") for key in repository.config),
    )


def obstacle(refs: Refs, snapshot: Snapshot, branch: str) -> str:
    """Why a branch can't be moved to the snapshot's commit, if it can't."""
    ref, name = HEADS + branch, plain(branch)
    if not branch:
        return ""
    if ref in refs.elsewhere:
        return f"Branch {name} is checked out in another worktree"
    if ref in refs.aliases:
        return f"Branch {name} is only another name for a branch here"
    for other in refs.all:
        if other.startswith(f"{ref}/") or ref.startswith(f"{other}/"):
            return f"Branch {name} can't be made beside {plain(other.removeprefix(HEADS))}"
    if ref in refs.all and not (refs.is_related and snapshot.mark.head):
        return f"Branch {name} has no history in common with the snapshot"
    if count := refs.from_branch.unknown:
        return f"Branch {name} has {counted(count, 'unpushed commit')} that the snapshot lacks"
    return ""


def plan(refs: Refs, snapshot: Snapshot, branch: str) -> RefChange:
    """How the refs must change. It raises if that would leave a commit behind."""
    if reason := obstacle(refs, snapshot, branch):
        raise InTheWayError(reason)
    if count := refs.from_detached.unknown:
        raise InTheWayError(f"The detached HEAD has {counted(count, 'commit')} on no branch")
    # The other host amended these or never pulled them, and a remote may yet drop them.
    left_behind = {left.tip for left in (refs.from_branch, refs.from_detached) if left.count}
    upstream = f"refs/remotes/{snapshot.upstream}"
    is_new = branch and not refs.from_branch.tip and not refs.configured
    return RefChange(
        head_before=refs.head,
        commit_before=refs.commit,
        branch=branch,
        tip_before=refs.from_branch.tip,
        tip_after=snapshot.mark.head,
        kept=tuple(sorted(tip for tip in left_behind if kept_ref(tip) not in refs.all)),
        upstream=upstream if is_new and branch == snapshot.branch and upstream in refs.all else "",
    )


def kept_ref(commit: str) -> str:
    return _KEPT + commit[:12]


def move(git: Git, change: RefChange) -> None:
    for commit in change.kept:
        git.run("update-ref", kept_ref(commit), commit, "")
    if change.branch and change.tip_before != change.tip_after:
        git.run("update-ref", *_REFLOG, HEADS + change.branch, change.tip_after, change.tip_before)
    if change.head_before != change.head_after:
        _set_head(git, change.head_after)
    if change.upstream and change.tip_after:
        track = ("branch", "--quiet", f"--set-upstream-to={change.upstream}", "--", change.branch)
        with contextlib.suppress(GitError):  # No remote's refspec leads to that ref.
            git.run(*track)


def moved_since(repository: Repository, change: RefChange) -> str:
    """What has become of the refs, if they are neither as before nor as after."""
    head, (refs, _) = read_head(repository.git), read_refs(repository.git)
    ref, ref_before = HEADS + change.branch, os.fsdecode(change.head_before)
    if head not in (change.head_before, change.head_after):
        return "HEAD has moved"
    if change.branch and refs.get(ref, "") not in (change.tip_before, change.tip_after):
        return f"branch {plain(change.branch)} has moved"
    if ref_before != ref and commit_of(change.head_before, refs) != change.commit_before:
        return f"branch {paths.shown(change.head_before).removeprefix(HEADS)} has moved"
    if taken := branches_elsewhere(repository) & {ref, ref_before} - {os.fsdecode(head)}:
        return f"another worktree has taken branch {plain(min(taken).removeprefix(HEADS))}"
    return ""


def move_back(repository: Repository, change: RefChange) -> None:
    """Undo ``move``, however far it got."""
    git, ref = repository.git, HEADS + change.branch
    refs, _ = read_refs(git)
    is_moved = change.branch and refs.get(ref, "") != change.tip_before
    if is_moved and change.tip_before:
        git.run("update-ref", *_REFLOG, ref, change.tip_before, change.tip_after)
    if read_head(git) != change.head_before:
        _set_head(git, change.head_before)
    if is_moved and not change.tip_before:
        git.run("update-ref", *_REFLOG, "-d", ref, change.tip_after)
    if change.upstream:
        for key in ("remote", "merge", "rebase"):
            with contextlib.suppress(GitError):  # It was never set.
                git.run("config", "--local", "--unset", f"branch.{change.branch}.{key}")
    for commit in change.kept:
        git.run("update-ref", "-d", kept_ref(commit))


def _set_head(git: Git, head: bytes) -> None:
    if head.startswith(b"refs/"):
        git.run("symbolic-ref", *_REFLOG, "HEAD", os.fsdecode(head))
    else:
        git.run("update-ref", *_REFLOG, "--no-deref", "HEAD", head.decode())
