import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest

from sessync.code import CodeError, RefusedError, disk, git, undo
from tests.support.repos import carry, tree

KILLED_APPLY = """
import os, signal, sys
from pathlib import Path
from sessync.code import Checkout, Snapshot, refs

top, state, description, pack = map(Path, sys.argv[1:])
refs.move = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
checkout = Checkout(top, cache=state / "cache", records=state / "records")
checkout.apply(Snapshot.decode(description.read_bytes()), lambda _: [pack.read_bytes()])
"""


@pytest.fixture
def snapshot(a):
    """One that needs every kind of step."""
    a.git("switch", "--quiet", "--create", "feature", "--track", "origin/main")
    shutil.rmtree(a.top / "docs")
    (a.top / "README").unlink()
    (a.top / "docs").symlink_to("src")
    a.commit({"README/file": "in a folder\n"})
    a.write({"src/app.py": "from a\n"})
    return a.save()


def moments(clone, monkeypatch, action):
    """Copies of a host before each step of an action, as a kill just then would leave it."""
    seen, copies, is_copying = [], [], False
    clone.state.mkdir(exist_ok=True)

    def copy_host():
        nonlocal is_copying
        if is_copying:
            return
        is_copying = True
        records = sorted(p.name for p in clone.state.glob("records/*/[0-9]*/[rf][ei][cn]*"))
        state = tree(clone.top, times=False, skip=("objects", "logs")), records
        if state not in seen:
            seen.append(state)
            copies.append(clone.top.with_name(f"moment-{len(copies)}"))
            for folder in (clone.top, clone.state):
                shutil.copytree(folder, copies[-1] / folder.name, symlinks=True, ignore=no_cache)
        is_copying = False

    def no_cache(_folder, _names):
        return ["cache"]

    def after_copying(function):
        return lambda *arguments, **options: copy_host() or function(*arguments, **options)

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir", "link", "symlink", "fchmod"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        patch.setattr(git.Git, "run", after_copying(git.Git.run))
        action()
    for copy in copies:
        for folder in (clone.top, clone.state):
            shutil.rmtree(folder)
            (copy / folder.name).rename(folder)
        yield


def test_a_kill_at_each_step_of_applying_can_be_undone(b, snapshot, monkeypatch):
    before, undone = b.everything(), 0
    for _ in moments(b, monkeypatch, lambda: b.apply(snapshot)):
        if b.checkout.undoable():
            b.checkout.undo()
            undone += 1
        assert b.everything() == before
        assert b.checkout.last() is None
    assert undone >= 18


def test_a_kill_at_each_step_of_undoing_can_be_finished(b, snapshot, monkeypatch):
    before, undone = b.everything(), 0
    b.apply(snapshot)
    for _ in moments(b, monkeypatch, b.checkout.undo):
        if b.checkout.undoable():
            b.checkout.undo()
            undone += 1
        assert b.everything() == before
    assert undone >= 18


def test_after_a_real_kill_nothing_is_saved_and_applying_again_works(a, b, snapshot, tmp_path):
    (tmp_path / "description").write_bytes(snapshot.encode())
    (tmp_path / "pack").write_bytes(b.shelf.packs[snapshot.id])
    arguments = [b.top, b.state, tmp_path / "description", tmp_path / "pack"]
    killed = subprocess.run([sys.executable, "-c", KILLED_APPLY, *arguments], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert b.checkout.is_interrupted()
    with pytest.raises(CodeError, match="interrupted"):
        b.save()
    b.apply(snapshot)
    assert b.view() == a.view()
    assert not b.has(".git/index.lock")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_half_way_puts_all_back(b, snapshot, monkeypatch, error):
    before, rename = b.everything(), os.rename
    errors = [error]

    def failing(source, target, **folders):
        if target == b"app.py" and b.has("README/file") and errors:
            raise errors.pop()
        rename(source, target, **folders)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises((CodeError, KeyboardInterrupt), match=r"^$|app.py: No space.*as it was"):
        b.apply(snapshot)
    assert b.everything() == before
    assert b.checkout.undoable() is None


@pytest.mark.parametrize("moment", ["before the copy", "before the change"])
def test_an_edit_during_the_apply_is_kept(b, snapshot, monkeypatch, moment):
    change = disk.Disk.change

    def edit_first(self, *arguments):
        if (self.root == b.top) == (moment == "before the change"):
            b.write({"src/app.py": "typed just now\n"})
        change(self, *arguments)

    monkeypatch.setattr(disk.Disk, "change", edit_first)
    with pytest.raises(RefusedError, match=r"src/app\.py changed"):
        b.apply(snapshot)
    assert b.git("status", "--short", "--branch") == "## main...origin/main\n M src/app.py"
    assert b.read("src/app.py") == "typed just now\n"


def test_undo_refuses_to_lose_later_work_and_leaves_other_edits(b, snapshot):
    b.apply(snapshot)
    for do, take_back, words in (
        ("echo later >src/app.py", "echo from a >src/app.py", "later edits to src/app.py"),
        ("chmod +x src/app.py", "chmod -x src/app.py", "later edits to src/app.py"),
        ("touch README/x.log", "rm README/x.log", "later edits to README/x.log"),
        ("git add src", "git reset -q", "staged"),
        ("git commit -qm x --allow-empty", "git reset -q HEAD~", "branch feature has moved"),
        ("git switch -qc other", "git switch -q feature", "HEAD has moved"),
        ("git worktree add -q ../w main", "git worktree remove ../w", "taken branch main"),
    ):
        subprocess.run(do, shell=True, cwd=b.top, check=True)
        before = b.everything()
        with pytest.raises(RefusedError, match=words):
            b.checkout.undo()
        assert b.everything() == before
        subprocess.run(take_back, shell=True, cwd=b.top, check=True)
    b.write({"src/lib.py": "later\n"})
    assert b.checkout.undo() == snapshot
    assert b.git("status", "--short") == " M src/lib.py"
    with pytest.raises(CodeError, match="none can be undone"):
        b.checkout.undo()


def test_undo_outlasts_the_cache_and_gits_clean_up(a, b):
    a.git("update-index", "--split-index")
    a.write({"README": "only staged\n"})
    a.git("add", "README")
    a.write({"README": "unstaged\n"})
    carry(a, b)
    b.git("reset", "--quiet", "--hard")
    before = a.everything(), a.view()
    carry(b, a)
    a.git("gc", "--quiet", "--prune=now")
    shutil.rmtree(a.state / "cache")
    for shared in (a.top / ".git").glob("sharedindex.*"):
        shared.unlink()
    a.checkout.undo()
    assert (a.everything(), a.view()) == before


def test_each_undo_takes_back_one_more_apply_of_those_kept(a, b, monkeypatch):
    monkeypatch.setattr(undo, "KEPT_RECORDS", 2)
    states = []
    for number in range(3):
        states.append((b.everything(), b.checkout.last()))
        a.write({"README": f"{number}\n"})
        b.apply(a.save())
    for state in (states[2], states[1]):
        b.checkout.undo()
        assert (b.everything(), b.checkout.last()) == state
    assert b.checkout.undoable() is None


def test_a_damaged_record_is_not_half_restored(b, snapshot):
    b.apply(snapshot)
    (copy,) = b.state.glob("records/*/1/files/src/app.py")
    assert copy.read_text() == "print('app')\n"
    copy.write_text("")
    before = b.everything()
    with pytest.raises(CodeError, match=r"has lost src/app\.py"):
        b.checkout.undo()
    assert b.everything() == before
