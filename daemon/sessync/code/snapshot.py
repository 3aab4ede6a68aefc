"""A snapshot's description: what it holds, which packs it needs, and what it follows.

The content is a line of git commits on top of the checkout's ``HEAD``, with no author or time of
their own, so equal work has equal ids on every host:

- ``staged`` has the index as its tree.
- ``intended`` adds a placeholder for each path of ``git add --intent-to-add``.
- ``work`` has the working files, new ones included.
- ``tip`` has one file, ``left-out``, which names all that stayed behind.
"""

import enum
from collections.abc import Collection, Iterable
from typing import Annotated, NamedTuple

import msgspec

from sessync.code import paths
from sessync.code.errors import CodeError
from sessync.errors import DamagedError
from sessync.text import age, counted, first_few, plain

FORMAT = 1
MAX_CHAIN = 64
"""The most packs that one snapshot needs."""
MAX_FOLLOWED = 16
_MAX_DESCRIPTION_BYTES = 1 << 20
_NAME_BYTES = 400
"""How much of the description one list of names may take."""

Oid = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
_OidOrEmpty = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64}|)\Z")]
_Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_RefName = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x20\x7f]*\Z", max_length=1000)]


class Reason(enum.StrEnum):
    """Why something stayed behind."""

    SECRET = "secret"
    FILE_LIMIT = "file-limit"
    SNAPSHOT_LIMIT = "snapshot-limit"
    LFS = "lfs"
    LFS_COMMITTED = "lfs-committed"
    SUBMODULE = "submodule"
    REPOSITORY = "repository"
    UNREADABLE = "unreadable"
    NAME = "name"
    UNWATCHED = "unwatched"
    NEW_FILES = "new-files"
    IGNORED = "ignored"


_EXPLANATIONS: dict[str, str] = {
    Reason.SECRET: "may hold a secret",
    Reason.FILE_LIMIT: "over the size limit for a file",
    Reason.SNAPSHOT_LIMIT: "past the size limit for a snapshot",
    Reason.LFS: "changes to files in Git LFS",
    Reason.LFS_COMMITTED: "Git LFS content of unpushed commits",
    Reason.SUBMODULE: "changes inside a submodule",
    Reason.REPOSITORY: "a repository of its own",
    Reason.UNREADABLE: "not a readable file",
    Reason.NAME: "a name that git refuses",
    Reason.UNWATCHED: "edits hidden by assume-unchanged or skip-worktree",
    Reason.NEW_FILES: "all untracked files, as status.showUntrackedFiles is off",
    Reason.IGNORED: "ignored by git",
}

LeftOut = dict[bytes, str]
"""A ``Reason`` for each path that stayed behind. A folder's path ends with ``/``."""


class Commits(NamedTuple):
    staged: str
    intended: str
    work: str
    tip: str


class Names(msgspec.Struct, frozen=True):
    """How many paths there are, and the first few, for showing."""

    count: _Count = 0
    first: tuple[str, ...] = ()

    @classmethod
    def of(cls, named: Collection[bytes]) -> "Names":
        first, room = [], _NAME_BYTES
        for path in sorted(named):
            name = paths.shown(path[:_NAME_BYTES])
            first.append(name)
            if (room := room - len(name.encode()) - 3) <= 0:
                break
        return cls(len(named), tuple(first))

    def __str__(self) -> str:
        return plain(first_few(self.first, len(self.first), of=self.count))


class Mark(msgspec.Struct, frozen=True):
    """A place in a series: the snapshots that one checkout took with none applied in between."""

    series: _Id
    number: _Count
    head: _OidOrEmpty
    """Empty on a branch with no commit yet."""
    work: Oid


class Snapshot(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """All of a snapshot but its pack. One from the store must come through ``decode``."""

    version: int
    id: _Id
    host: str
    time: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
    mark: Mark
    followed: Annotated[tuple[Mark, ...], msgspec.Meta(max_length=MAX_FOLLOWED)] = ()
    """The last snapshot that this one follows in each series, newest first."""
    branch: _RefName = ""
    """Empty with a detached ``HEAD``."""
    upstream: _RefName = ""
    tip: Oid
    bases: tuple[Oid, ...] = ()
    """Commits that the packs build on and don't hold, because a remote has them."""
    builds_on: Annotated[tuple[_Id, ...], msgspec.Meta(max_length=MAX_CHAIN - 1)] = ()
    """The snapshots whose packs this one needs, oldest first. They must be kept while it is."""
    pack_bytes: _Count
    chain_bytes: _Count
    """The size of this pack and of those that it needs."""
    unpacked_bytes: _Count
    """The size of the objects in those packs."""
    unpushed: _Count = 0
    changed: Names = Names()
    """Tracked files with staged or unstaged changes."""
    new: Names = Names()
    left_out: dict[str, Names] = {}
    """By ``Reason``. ``Checkout.left_out`` gives every name."""

    @property
    def chain(self) -> tuple[str, ...]:
        """The ids of all the packs that are needed, oldest first."""
        return (*self.builds_on, self.id)

    def follows(self, other: "Snapshot") -> bool:
        """Whether this one was taken later in a checkout that had held the other, on any host."""
        theirs = other.mark
        return any(
            ours == theirs or (ours.series == theirs.series and ours.number > theirs.number)
            for ours in self.followed
        )

    def marks_followed(self, known: Iterable["Snapshot"]) -> set[Mark]:
        """The marks that this one names, and those of the known snapshots that it follows."""
        return {*self.followed, *(other.mark for other in known if self.follows(other))}

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "Snapshot":
        if len(data) > _MAX_DESCRIPTION_BYTES:
            raise DamagedError("A code snapshot's description is too large. Save the code again.")
        try:
            if msgspec.json.decode(data, type=_Versioned).version > FORMAT:
                raise CodeError("A newer sessync saved this code. Upgrade sessync to apply it.")
            return msgspec.json.decode(data, type=cls)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise DamagedError(
                f"A code snapshot's description is damaged ({plain(str(error))}). "
                "Save the code again."
            ) from None

    def summary(self) -> list[str]:
        """Lines for a person: whose code it is, what it holds, and what it lacks."""
        place = f"branch {plain(self.branch)}" if self.branch else f"commit {self.mark.head[:12]}"
        lines = [f"Code from {plain(self.host)}, {age(self.time)}, on {place}"]
        if self.unpushed:
            lines.append(counted(self.unpushed, "unpushed commit"))
        for names, noun in ((self.changed, "changed file"), (self.new, "new file")):
            if names.count:
                lines.append(f"{counted(names.count, noun)}: {names}")
        if len(lines) == 1:
            lines.append("No unpushed commits or uncommitted changes")
        return lines + self.left_out_lines()

    def left_out_lines(self, *, ignored: bool = True) -> list[str]:
        return [
            f"Left out ({explain(why)}): {names}"
            for why, names in self.left_out.items()
            if ignored or why != Reason.IGNORED
        ]

    @property
    def has_changes(self) -> bool:
        """Whether it holds anything uncommitted."""
        return bool(self.changed.count or self.new.count)


class _Versioned(msgspec.Struct):
    version: int


def explain(reason: str) -> str:
    """A ``Reason`` in words. One from a newer sessync stands as it is."""
    return _EXPLANATIONS.get(reason) or plain(reason)


def name_left_out(left_out: LeftOut) -> dict[str, Names]:
    groups = {why: [path for path in left_out if left_out[path] == why] for why in Reason}
    return {str(why): Names.of(named) for why, named in groups.items() if named}


def encode_left_out(left_out: LeftOut) -> bytes:
    return paths.joined(b"%s %s" % (why.encode(), path) for path, why in sorted(left_out.items()))


def decode_left_out(data: bytes) -> LeftOut:
    entries = (entry.partition(b" ") for entry in paths.split(data))
    return {path: why.decode(errors="replace") for why, _, path in entries}
