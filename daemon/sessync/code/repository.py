"""Where a checkout's repository is and how it is set up, and object folders beside it."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from sessync.code import paths
from sessync.code.errors import GitError, NoCheckoutError
from sessync.code.git import Git
from sessync.text import plain

SUBMODULE_MODE = 0o160000
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
}


class Item(NamedTuple):
    """What a tree or an index holds at a path."""

    mode: int
    oid: str

    @classmethod
    def parse(cls, mode: bytes, oid: bytes) -> "Item | None":
        return cls(int(mode, 8), oid.decode()) if int(mode, 8) else None

    @property
    def is_submodule(self) -> bool:
        return self.mode == SUBMODULE_MODE


Edits = dict[bytes, Item | None]
"""What to put at each path of a tree or an index. ``None`` removes the path."""


class Repository(msgspec.Struct, frozen=True):
    top: Path
    git_dir: Path
    common_dir: Path
    """What linked worktrees share. In the main checkout it is ``git_dir``."""
    config: Mapping[str, str]
    git: Git

    @classmethod
    def find(cls, directory: Path) -> "Repository":
        """The repository of the checkout that holds a folder."""
        git = Git(directory)
        ask = ("rev-parse", "--path-format=absolute")
        places = ("--show-toplevel", "--git-dir", "--git-common-dir")
        try:
            found = git.text(*ask, *places).split("\n")
        except GitError as error:
            why = "" if "not a git repository" in str(error) else f" ({error})"
            raise NoCheckoutError(
                f"{plain(str(directory))} isn't in a git checkout{why}, so no code is carried."
            ) from None
        if found[0].startswith("--"):
            raise NoCheckoutError("Carrying code needs git 2.31 or later. Upgrade git.")
        if len(found) > len(places):  # A folder's name holds a newline.
            found = [git.text(*ask, place) for place in places]
        top, git_dir, common_dir = map(Path, found)
        entries = map(os.fsdecode, paths.split(git.run("config", "--list", "-z")))
        parts = (entry.partition("\n") for entry in entries)
        config = {key: value if has_value else "true" for key, has_value, value in parts}
        # Newer gits also take hooks from the config, whatever core.hooksPath says.
        hooks = [key for key in config if re.fullmatch(r"hook\..+\.command", key)]
        disabled = {f"{key.removesuffix('command')}enabled": "false" for key in hooks}
        return cls(top, git_dir, common_dir, config, Git(top, settings=disabled))

    @property
    def index(self) -> Path:
        return self.git_dir / "index"

    @property
    def hash_name(self) -> str:
        return self.config.get("extensions.objectformat", "sha1")

    @property
    def remotes(self) -> list[str]:
        """Their names, with ``origin`` first."""
        found = (re.fullmatch(r"remote\.(.+)\.url", key) for key in self.config)
        return sorted((match[1] for match in found if match), key=lambda name: name != "origin")

    @property
    def shallow_commits(self) -> list[str]:
        """The commits at which a shallow clone's history is cut."""
        listing = self.common_dir / "shallow"
        return listing.read_text().split() if listing.exists() else []

    def is_on(self, key: str, *, default: bool = False) -> bool:
        if key not in self.config:
            return default
        return self.config[key].lower() not in ("", "0", "false", "no", "off")

    def empty(self, kind: str) -> str:
        """The id of the empty ``blob`` or ``tree``."""
        return hashlib.new(self.hash_name, f"{kind} 0\0".encode()).hexdigest()

    def under_way(self) -> str:
        """The name of a merge or the like that was begun here and not ended, if any."""
        return next(
            (name for file, name in _UNDER_WAY.items() if (self.git_dir / file).exists()), ""
        )

    def relative(self, *folders: Path) -> set[bytes]:
        """The paths of those folders that lie inside the checkout."""
        real = (Path(os.path.realpath(folder)) for folder in folders)
        return {bytes(f.relative_to(self.top)) for f in real if f.is_relative_to(self.top)}


class ObjectFolder:
    """A bare repository of our own. It reads the checkout's objects, and takes all new ones.

    ``bare`` runs git in it alone, where a missing object is never fetched. ``git`` runs git in the
    checkout, with its refs and config, and these objects.
    """

    def __init__(self, path: Path, repository: Repository, *also_reads: Path) -> None:
        self.objects = path / "objects"
        for folder in (path / "refs", self.objects / "info", self.objects / "pack"):
            folder.mkdir(parents=True, exist_ok=True)
        (path / "HEAD").write_text("ref: refs/heads/none\n")
        (path / "config").write_text(
            "[core]\nrepositoryformatversion = 1\nbare = true\nignorecase = false\n"
            f"[extensions]\nobjectformat = {repository.hash_name}\n"
        )
        others = (repository.common_dir / "objects", *also_reads)
        (self.objects / "info/alternates").write_bytes(
            b"".join(paths.quoted(bytes(other)) + b"\n" for other in others)
        )
        settings = {"core.fsync": "none", "lfs.storage": str(path / "lfs")}
        self.bare = Git(path, settings=settings).with_variables(GIT_DIR=path)
        self.git = repository.git.with_settings(settings).with_variables(
            GIT_OBJECT_DIRECTORY=self.objects
        )

    def sizes(self, oids: Collection[str]) -> dict[str, int]:
        """The size of each of these objects that is here."""
        if not oids:
            return {}
        lines = self.bare.text("cat-file", "--batch-check", "--buffer", stdin=as_lines(oids))
        found = (line.split() for line in lines.splitlines())
        return {fields[0]: int(fields[2]) for fields in found if fields[1] != "missing"}

    def missing(self, oids: Collection[str]) -> list[str]:
        return sorted(set(oids) - self.sizes(oids).keys())


def as_lines(words: Collection[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def edit_index(git: Git, edits: Mapping[bytes, Item | None], repository: Repository) -> None:
    """Change the entries of the index that ``git`` uses."""
    nothing = Item(0, "0" * len(repository.empty("blob")))
    entries = sorted((item or nothing, path) for path, item in edits.items())  # Removals first.
    lines = (b"%o %s\t%s" % (item.mode, item.oid.encode(), path) for item, path in entries)
    git.run("update-index", "-z", "--index-info", stdin=paths.joined(lines))
