"""Git repositories for tests: a remote, clones of it, and a shelf that stands in for the store."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from sessync.code import Checkout, Rules, Snapshot

GIT_ENV = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Dev",
    "GIT_AUTHOR_EMAIL": "dev@example.com",
    "GIT_COMMITTER_NAME": "Dev",
    "GIT_COMMITTER_EMAIL": "dev@example.com",
}
FIRST_FILES = {
    ".gitignore": "*.log\nbuild/\n",
    "README": "read me\n",
    "src/app.py": "print('app')\n",
    "src/lib.py": "print('lib')\n",
    "docs/guide.md": "# Guide\n",
}


def git(directory, *arguments, stdin=None, check=True):
    """Run git as a user would, except that looking changes nothing."""
    done = subprocess.run(
        ["git", "-c", "maintenance.auto=false", "-c", "protocol.file.allow=always", *arguments],
        cwd=directory,
        env={**os.environ, **GIT_ENV, "GIT_OPTIONAL_LOCKS": "0"},
        input=stdin or b"",
        capture_output=True,
        check=False,
    )
    assert not (check and done.returncode), done.stderr.decode(errors="replace")
    return os.fsdecode(done.stdout).removesuffix("\n")


def tree(root, *, times=True, skip=(".git",)):
    """All that is under a folder: each path's mode, content and, for a file, mtime."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(folder, name) for name in (*folders, *files)):
            info = path.lstat()
            if stat.S_ISDIR(info.st_mode):
                entry = (info.st_mode, None, None)
            elif stat.S_ISLNK(info.st_mode):
                entry = (info.st_mode, os.readlink(path), None)
            else:
                content = path.read_bytes() if stat.S_ISREG(info.st_mode) else None
                entry = (info.st_mode, content, info.st_mtime_ns if times else None)
            found[str(path.relative_to(root))] = entry
    return found


class Shelf:
    """Keeps descriptions and packs as bytes, as a store would."""

    def __init__(self):
        self.descriptions, self.packs, self.loads = {}, {}, 0

    def store(self, snapshot, pack):
        self.descriptions[snapshot.id] = snapshot.encode()
        self.packs[snapshot.id] = pack.read_bytes()

    def load(self, pack_id):
        self.loads += 1
        return [self.packs[pack_id]]

    def get(self, snapshot_id):
        return Snapshot.decode(self.descriptions[snapshot_id])

    def sent(self, snapshot):
        return len(self.descriptions[snapshot.id]) + len(self.packs[snapshot.id])


class Clone:
    """A checkout on a host of its own."""

    def __init__(self, top, shelf):
        self.top, self.shelf, self.host = top, shelf, top.name
        self.state = top.with_name(f"{top.name}.state")
        self.rules = Rules()
        self._opened = None

    @property
    def checkout(self):
        if not self._opened or self._opened[0] != (self.rules, self.state):
            folders = {"cache": self.state / "cache", "records": self.state / "records"}
            self._opened = (self.rules, self.state), Checkout(self.top, rules=self.rules, **folders)
        return self._opened[1]

    def git(self, *arguments, **options):
        return git(self.top, *arguments, **options)

    def write(self, files):
        for name, content in files.items():
            path = self.top / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name):
        return (self.top / name).read_bytes().decode()

    def has(self, name):
        return os.path.lexists(self.top / name)

    def commit(self, files=None, message="work"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def save(self, **options):
        snapshot = self.checkout.save(self.shelf.store, host=self.host, **options)
        return snapshot and self.shelf.get(snapshot.id)

    def apply(self, snapshot, known=()):
        return self.checkout.apply(snapshot, self.shelf.load, known)

    def view(self):
        """What two hosts must agree on: branch, ``HEAD``, status, index and unstaged changes."""
        status = self.git("status", "--porcelain=v2", "--branch", "--untracked-files=all")
        lines = status.split("\n")
        return (
            [line for line in lines if not line.startswith(("# branch.up", "# branch.ab"))],
            self.git("diff", "--binary", "--ignore-submodules"),
        )

    def everything(self):
        """What a refusal or an undo must leave as it was, byte for byte."""
        own = self.top / ".git"
        if own.is_file():
            own = Path(self.git("rev-parse", "--absolute-git-dir"))
        refs = self.git("for-each-ref", "refs/heads", "refs/tags", "refs/sessync")
        inside = {
            path.name: path.read_bytes()
            for path in own.iterdir()
            if path.is_file() and path.name not in ("packed-refs", "shallow")
        }
        return tree(self.top), refs, inside


class Repos:
    """A folder with a remote, ``origin.git``, and its clones ``a`` and ``b``."""

    def __init__(self, root):
        self.root, self.shelf = root, Shelf()
        self.a, self.b = self.at("a"), self.at("b")

    def create(self, files=FIRST_FILES):
        self.root.mkdir(exist_ok=True)
        git(self.root, "init", "--quiet", "--bare", "--template=", "-b", "main", "origin.git")
        git(self.root / "origin.git", "config", "uploadpack.allowFilter", "true")
        a = self.init("a")
        a.git("remote", "add", "origin", "../origin.git")
        a.commit(files, "first")
        a.git("push", "--quiet", "--set-upstream", "origin", "main")
        shutil.copytree(a.top, self.b.top, symlinks=True)
        return self

    def copy(self, root):
        shutil.copytree(self.root, root, symlinks=True)
        return Repos(root)

    def at(self, name):
        return Clone(self.root / name, self.shelf)

    def init(self, name, *options):
        git(self.root, "init", "--quiet", "--template=", "-b", "main", *options, name)
        return self.at(name)

    def clone(self, name, *options):
        url = (self.root / "origin.git").as_uri()
        git(self.root, "clone", "--quiet", "--template=", *options, url, name)
        return self.at(name)


def carry(sender, receiver):
    """Save on one host, apply on the other, and require that git shows the same on both."""
    applied = receiver.apply(sender.save())
    assert receiver.view() == sender.view()
    return applied
