"""Random repositories on two hosts. Set SESSYNC_LONG_TESTS to a number of fresh seeds."""

import contextlib
import os
import random
import shutil

import pytest

from sessync.code import RefusedError
from tests.support.repos import tree

LONG = int(os.environ.get("SESSYNC_LONG_TESTS", "0"))
SEEDS = [random.randrange(1 << 32) for _ in range(LONG)] or range(3)
NAMES = ["a", "b", "src", "README", "x.log", "build", "two words", "-n", "é☃", 'q"\\\n\t', "*"]
NAMES += [":(top)", os.fsdecode(b"\xff\xfe")]
CONTENTS = [b"", b"one\n", b"one\r\ntwo\r\n", b"mixed\r\nends\n", b"\0\1\2binary\r\n", b"no end"]


class Person:
    """Does random things in a checkout."""

    def __init__(self, clone, dice):
        self.clone, self.dice = clone, dice

    def work(self, steps):
        actions = [self.write] * 4 + [self.link, self.remove, self.rename, self.chmod, self.folder]
        actions += [self.stage, self.stage, self.unstage, self.commit, self.use_git]
        for _ in range(steps):
            self.dice.choice(actions)()

    def existing(self):
        return self.dice.choice(sorted(tree(self.clone.top)) or ["a"])

    def cleared(self):
        """A place with nothing in it, under real folders."""
        names = self.dice.choices(NAMES, k=self.dice.randint(1, 3))
        path = self.clone.top
        for name in self.existing().split("/") if self.dice.random() < 0.4 else names:
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
            path /= name
        self.remove(path)
        return path

    def write(self):
        self.cleared().write_bytes(self.dice.choice([*CONTENTS, self.dice.randbytes(20)]))

    def link(self):
        self.cleared().symlink_to(self.dice.choice(["README", "src", "..", "nowhere", ".git"]))

    def folder(self):
        self.cleared().mkdir()

    def remove(self, path=None):
        path = path or self.clone.top / self.existing()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def rename(self):
        target = self.cleared()
        with contextlib.suppress(OSError):  # A folder can't move into itself.
            (self.clone.top / self.existing()).rename(target)

    def chmod(self):
        path = self.clone.top / self.existing()
        if path.is_file() and not path.is_symlink():
            path.chmod(self.dice.choice([0o755, 0o644, 0o600]))

    def stage(self):
        option = self.dice.choice(["--all", "--force", "--intent-to-add"])
        self.git("add", option, "--", self.existing())

    def unstage(self):
        self.git("rm", "-r", "--cached", "--force", "--", self.existing())

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", f"{self.clone.host} {self.dice.random()}")

    def use_git(self):
        commands = ["push origin HEAD", "switch -c side", "switch --detach", "switch main"]
        commands += ["commit --amend --message again", "reset --hard", "commit --message part"]
        self.git(*self.dice.choice(commands).split())

    def git(self, *arguments):
        self.clone.git("--literal-pathspecs", *arguments, check=False)


def listed(clone, *options):
    return set(clone.git("ls-files", "-z", *options).split("\0")) - {""}


def content(clone, names, converts):
    """What git can carry of these files."""
    files = {}
    for name, (mode, data, _) in tree(clone.top).items():
        if name in names and data is not None:
            is_text = converts and isinstance(data, bytes) and b"\0" not in data
            files[name] = (mode & 0o170100, data.replace(b"\r\n", b"\n") if is_text else data)
    return files


def hand_over(sender, receiver, converts):
    """Apply and check the result, and perhaps undo. Return whether it applied."""
    snapshot = sender.save() or sender.checkout.last()
    before, commits = receiver.everything(), receiver.git("rev-list", "HEAD", "--branches").split()
    ignored = listed(receiver, "--others", "--ignored", "--exclude-standard")
    try:
        applied = receiver.apply(snapshot)
    except RefusedError:
        assert receiver.everything() == before
        return False
    after = tree(receiver.top)
    assert {name: after.get(name) for name in ignored} == {
        name: before[0][name] for name in ignored
    }
    assert set(commits) <= set(receiver.git("rev-list", "HEAD", "--all").split())
    for question in (
        ("rev-parse", "HEAD", "--symbolic-full-name", "HEAD"),
        ("ls-files", "--stage"),
        ("diff", "--cached", "--raw"),
    ):
        assert receiver.git(*question) == sender.git(*question)
    carried = listed(sender, "--cached", "--others", "--exclude-standard")
    theirs = content(sender, carried, converts)
    assert content(receiver, carried - ignored | theirs.keys(), converts) == theirs
    # Any other file was here before, and is ignored here or on the other host.
    extra = {name for name in after.keys() - theirs.keys() if after[name][1] is not None}
    assert all(after[name] == before[0].get(name) for name in extra)
    if not converts and not extra:
        assert receiver.view() == sender.view()
    if extra - ignored:
        assert "ignored" in snapshot.left_out
    if LONG:
        receiver.git("fsck", "--no-dangling")
    if applied.changed:
        receiver.checkout.undo()
        assert receiver.everything() == before
        receiver.apply(snapshot)
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_each_apply_gives_the_senders_state_or_refuses_and_each_undo_is_exact(repos, seed):
    dice = random.Random(seed)
    hosts, converts = [repos.a, repos.b], dice.random() < 0.3
    for clone in hosts if converts else ():
        clone.git("config", "core.autocrlf", dice.choice(["true", "input"]))
    for _ in range(3):
        sender, receiver = hosts
        Person(sender, dice).work(dice.randint(4, 14))
        if dice.random() < 0.3:
            sender.save()
            Person(sender, dice).work(3)
        is_disturbed = dice.random() < 0.3
        Person(receiver, dice).work(dice.randint(1, 3) if is_disturbed else 0)
        if hand_over(sender, receiver, converts):
            hosts.reverse()
        else:
            receiver.git("reset", "--hard")
            receiver.git("clean", "-dfx")
