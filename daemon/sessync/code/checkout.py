"""One checkout, and all that can be done with its code."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sessync.code import apply, incoming, paths, save, worktree
from sessync.code.apply import Applied
from sessync.code.errors import CodeError, GitError, NoCheckoutError, in_words
from sessync.code.folders import Folders
from sessync.code.incoming import Incoming, Load
from sessync.code.repository import Repository
from sessync.code.rules import Rules
from sessync.code.save import Store
from sessync.code.snapshot import Snapshot, explain
from sessync.code.state import capture
from sessync.code.status import UnderWayError
from sessync.code.undo import Undo
from sessync.code.watch import Watch
from sessync.code.workspace import Workspace
from sessync.system.files import CHUNK_BYTES
from sessync.text import plain


class Checkout:
    """The checkout that holds a folder. ``NoCheckoutError`` says why there is none.

    All checkouts may share the two folders, and every process of a host must name the same ones.
    ``cache`` may be lost at any time. ``records`` holds the undo records and each checkout's last
    snapshot, and belongs outside any cache. Both get copies of the user's files, so they are
    private. So are the ``private`` paths: inside a checkout, they are neither saved nor written to.

    Every method blocks, and calls on one checkout take turns, across processes too. Expected
    failures are ``SessyncError``s whose message is one line for a person.
    """

    def __init__(
        self,
        directory: Path,
        *,
        cache: Path,
        records: Path,
        rules: Rules | None = None,
        private: Iterable[Path] = (),
    ) -> None:
        self.top = Repository.find(directory.expanduser()).top
        self._rules = rules or Rules()
        self._folders = Folders(self.top, cache, records, *private)

    def identify(self, clone: str) -> str:
        """This checkout's random id. ``clone`` tells its repository from any that was here before.

        Call it first: if the repository is another, ``last`` is forgotten.
        """
        with _explaining_the_disk():
            return self._folders.identity(clone)

    def last(self) -> Snapshot | None:
        """The snapshot that was last stored from here or applied here. It runs no git."""
        last = self._folders.last()
        return last.snapshot if last else None

    def has_had(self, snapshot: Snapshot) -> bool:
        """Whether a snapshot is this checkout's last or came before it, so that it is no news."""
        last = self.last()
        return last is not None and (last.mark == snapshot.mark or last.follows(snapshot))

    def lacks(self, snapshot: Snapshot) -> bool:
        """Whether a snapshot has something to bring, as a clean one that git has passed hasn't."""
        last, head = self.last(), snapshot.mark.head
        if snapshot.has_changes or (last and last.has_changes and snapshot.follows(last)):
            return True
        git = Repository.find(self.top).git
        branch = git.text("symbolic-ref", "--quiet", "--short", "HEAD", may_fail=True)
        if branch and snapshot.branch and branch != snapshot.branch:
            return True
        try:
            return bool(head and git.run("rev-list", "--max-count=1", head, "^HEAD", "--"))
        except GitError:  # This repository lacks the commit, or has none.
            return True

    def is_saved(self) -> bool:
        """Whether ``save`` would find nothing new. It raises as that would during a merge."""
        with self._in_use() as space:
            last = self._folders.last()
            return capture(space).key == (last and last.key)

    def has_changed(self) -> bool:
        """Whether ``save`` may find something new. It costs about one ``git status``.

        It stays true until a ``save`` returns, and raises as that would during a merge.
        """
        with self._in_use() as space:
            return save.has_changed(space)

    def watch(self) -> Watch:
        """A ``has_changed`` that costs next to nothing while the checkout is idle. Close it."""
        return Watch(Repository.find(self.top), self._folders, self.has_changed)

    def save(self, store: Store, *, host: str, full: bool = False) -> Snapshot | None:
        """Take a snapshot and hand it to ``store``. Return ``None`` if ``last`` still holds.

        A snapshot counts only once ``store`` returns. It may need the packs of ``last().chain``:
        if the store lacks any of them, pass ``full`` for one that needs no other, changed or not.
        """
        with self._in_use() as space:
            if self._interrupted(space):
                raise CodeError(
                    "An apply was interrupted here, so code isn't saved. "
                    "Run `sessync code undo`, or apply again."
                )
            return save.save(space, store, host, full=full)

    def require_replaceable(self, snapshot: Snapshot, known: Iterable[Snapshot] = ()) -> None:
        """Raise the ``InTheWayError`` that ``apply`` would for uncommitted work, with no download.

        ``apply`` may still refuse for unpushed commits, or for an ignored file.
        """
        with self._in_use() as space:
            if not self._interrupted(space):
                apply.read_replaceable(space, snapshot, known)

    def apply(self, snapshot: Snapshot, load: Load, known: Iterable[Snapshot] = ()) -> Applied:
        """Give the checkout the snapshot's branch, commits, index and files, or change nothing.

        It raises ``RefusedError`` if that could lose work, ``MissingBaseError``, or
        ``DamagedError``. An apply that was interrupted is undone first.

        Uncommitted work is replaced only if it equals a snapshot that this one follows. ``last``
        and the snapshot's own marks cover the usual cases. Other stored descriptions, as
        ``known``, cover a host that has lost its records.
        """
        return self._apply(snapshot, load, known, snapshot.branch)

    def apply_to_worktree(self, snapshot: Snapshot, load: Load, directory: Path) -> Applied:
        """Apply a snapshot in a new worktree of this repository, whatever this checkout holds.

        If the snapshot's branch is in use or can't be moved, the worktree gets a new one.
        """
        directory = Path(os.path.realpath(directory.expanduser()))
        cache, records, *private = self._folders.roots
        with self._in_use() as space:
            worktree.require_free(directory)
            load = _keeping(load, self._folders.scratch)
            unpacked = _unpack(space, snapshot, load)
            branch = worktree.free_branch(unpacked)
            with worktree.added(unpacked, directory):
                new = Checkout(
                    directory, cache=cache, records=records, rules=self._rules, private=private
                )
                return new._apply(snapshot, load, (), branch)

    def undoable(self) -> Snapshot | None:
        """The snapshot whose apply ``undo`` would take back. It runs no git."""
        undo = Undo.newest(self._folders)
        return undo.record.snapshot if undo else None

    def is_interrupted(self) -> bool:
        """Whether a kill left an apply or an undo half done, which ``undo`` can take back."""
        with self._in_use() as space:
            return bool(self._interrupted(space))

    def undo(self) -> Snapshot:
        """Take back the newest apply, whole or interrupted, and return its snapshot.

        It raises ``RefusedError`` if that would lose later edits or commits. Later edits to other
        files stay. Each further call takes back the apply before.
        """
        with self._in_use() as space:
            undo = Undo.newest(self._folders)
            if not undo:
                raise CodeError("No code has been applied in this checkout, so none can be undone.")
            undo.run(space)
            return undo.record.snapshot

    def diff(
        self, snapshot: Snapshot, load: Load, *, own: bool = False, stat: bool = False
    ) -> Iterator[str]:
        """The lines of a diff from this checkout's files to the snapshot's, safe for a terminal.

        With ``own`` it starts at the snapshot's ``HEAD``, and so shows its uncommitted work. With
        ``stat`` it has a line for each file. Like ``left_out``, it may fetch a missing base.
        """
        with tempfile.TemporaryFile() as output:
            with self._in_use() as space:
                start, readable = snapshot.mark.head or space.repository.empty("tree"), []
                if not own:
                    try:
                        here = capture(space)
                        start, readable = here.commits.work, [here.objects.objects]
                    except UnderWayError:
                        start = "HEAD"
                unpacked = _unpack(space, snapshot, load, *readable)
                changed = unpacked.differences(start, snapshot.mark.work).values()
                unpacked.require_content([item for pair in changed for item in pair])
                options = ("--stat" if stat else "--patch", "-M", "--no-ext-diff", "--no-textconv")
                readably = unpacked.git.with_settings({"core.quotePath": "false"})
                readably.run(
                    "diff-tree", "-r", *options, start, snapshot.mark.work, "--", stdout=output
                )
            output.seek(0)
            for line in output:
                yield plain(line.decode(errors="replace").removesuffix("\n"), lines=True)

    def left_out(self, snapshot: Snapshot, load: Load) -> dict[str, str]:
        """Every path that stayed behind, and why. The description names only the first few."""
        with self._in_use() as space:
            left_out = _unpack(space, snapshot, load).left_out
        return {paths.shown(path): explain(why) for path, why in left_out.items()}

    def _apply(
        self, snapshot: Snapshot, load: Load, known: Iterable[Snapshot], branch: str
    ) -> Applied:
        with self._in_use() as space:
            incoming.check_description(space.repository, snapshot)
            if undo := self._interrupted(space):
                undo.run(space)
            return apply.apply(space, snapshot, load, known, branch)

    def _interrupted(self, space: Workspace) -> Undo | None:
        """The unfinished record, unless the person has gone on from what it left."""
        undo = Undo.unfinished(self._folders)
        return undo if undo and not undo.objection(space) else None

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[Workspace]:
        """Take this checkout's turn. The repository is read anew, as its config may change."""
        with _explaining_the_disk(), self._folders.in_use():
            repository = Repository.find(self.top)
            if repository.top != self.top:
                raise NoCheckoutError(f"{plain(str(self.top))} is no longer a git checkout.")
            yield Workspace(repository, self._folders, self._rules)


def _unpack(space: Workspace, snapshot: Snapshot, load: Load, *also_reads: Path) -> Incoming:
    incoming.check_description(space.repository, snapshot)
    return incoming.unpack(space, snapshot, load, *also_reads)


@contextlib.contextmanager
def _explaining_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CodeError(
            f"Code can't be carried ({in_words(error)}). Mend that and try again."
        ) from error


def _keeping(load: Load, folder: Path) -> Load:
    """Keep each pack as it passes, so that it is downloaded once."""

    def load_once(pack_id: str) -> Iterator[bytes]:
        path = folder / pack_id
        if path.exists():
            with path.open("rb") as file:
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")
            return
        with path.open("wb") as file:
            for piece in load(pack_id):
                file.write(piece)
                yield piece

    return load_once
