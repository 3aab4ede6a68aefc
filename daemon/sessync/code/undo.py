"""Undo records: all that an apply replaces, copied as it is before anything changes.

A record is a numbered folder. ``files/`` holds the old files under their own paths, ``index`` the
old index, and ``staged.pack`` its content, which ``git gc`` may drop. ``record`` is written last,
and ``finished`` once the apply is through.
"""

import shutil
from collections.abc import Collection
from pathlib import Path

import msgspec

from sessync.code import index, packs, paths, refs
from sessync.code.disk import Change, Disk, Entry, Kind, is_folder, same
from sessync.code.errors import CodeError, RefusedError, in_words
from sessync.code.folders import Folders, Last, read
from sessync.code.refs import RefChange
from sessync.code.repository import Repository
from sessync.code.snapshot import Snapshot
from sessync.code.state import State
from sessync.code.workspace import Workspace
from sessync.system.files import make_durable, make_folder, write_file
from sessync.text import plain

KEPT_RECORDS = 20


class Record(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    changes: list[Change]
    refs: RefChange
    index_before: str
    index_after: str
    """Each is a ``Listing.digest``."""
    had_intentions: bool
    """Whether the old index has intent-to-add entries."""
    last_before: Last | None


class Undo(msgspec.Struct, frozen=True):
    """One record on the disk."""

    folder: Path
    record: Record

    @classmethod
    def newest(cls, folders: Folders) -> "Undo | None":
        for folder in reversed(_record_folders(folders)):
            if record := read(folder / "record", Record):
                return cls(folder, record)
        return None

    @classmethod
    def unfinished(cls, folders: Folders) -> "Undo | None":
        """The newest record, if the checkout may be anywhere between its before and after."""
        written = [folder for folder in _record_folders(folders) if (folder / "record").exists()]
        return cls.newest(folders) if written and not (written[-1] / "finished").exists() else None

    @classmethod
    def write(cls, space: Workspace, record: Record, here: State, old_index: Path) -> "Undo":
        """Copy all that will change, durably."""
        repository, existing = space.repository, _record_folders(space.folders)
        folder = space.folders.records / str(int(existing[-1].name) + 1 if existing else 1)
        for torn in existing:
            if not (torn / "record").exists():
                shutil.rmtree(torn)
        make_folder(folder / "files")
        try:
            _copy_files(space, record.changes, folder / "files")
            index.copy_index(old_index, folder / "index")
            for shared in repository.git_dir.glob("sharedindex.*"):  # The rest of a split index.
                index.copy_index(shared, folder / shared.name)
            if here.staged:
                head = [here.status.head] if here.status.head else []
                listing = packs.list_objects(here.objects.git, [here.commits.staged], head)
                packs.write_pack(here.objects, listing, folder / "staged.pack")
                make_durable(folder / "staged.pack")
            write_file(folder / "record", msgspec.msgpack.encode(record))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return cls(folder, record)

    def finish(self, folders: Folders) -> None:
        write_file(self.folder / "finished", b"")
        for old in _record_folders(folders)[:-KEPT_RECORDS]:
            _remove(old)

    def discard(self) -> None:
        _remove(self.folder)

    def objection(self, space: Workspace) -> str:
        """What has happened since that undoing would lose, if anything."""
        repository, record = space.repository, self.record
        if what := repository.under_way():
            return f"a {what} is under way"
        if moved := refs.moved_since(repository, record.refs):
            return moved
        if edited := edited_since(space.disk, record.changes):
            return f"there are later edits to {paths.listed(edited)}"
        digest = index.read_listing(repository.git, repository.index).digest
        if digest not in (record.index_before, record.index_after):
            return "other changes have been staged"
        return ""

    def run(self, space: Workspace) -> None:
        """Put everything back and drop the record. After a kill, it can be run again."""
        with index.locked(space.repository, space.folders.records):
            space.disk.remove_unfinished(self.record.changes)
            if objection := self.objection(space):
                raise RefusedError(
                    f"Undoing would lose work: {objection}. Nothing was changed. "
                    f"The files from before the apply are in {plain(str(self.folder / 'files'))}"
                )
            self._require_intact(space.repository)
            (self.folder / "finished").unlink(missing_ok=True)
            make_durable(self.folder)
            try:
                self.put_back(space, self.record.changes)
            except (CodeError, OSError) as error:
                raise self.stopped("Undoing", error) from None
        self.discard()

    def put_back(self, space: Workspace, changes: list[Change]) -> None:
        """Put back these files, the index and the refs. The caller holds git's lock."""
        repository, folders = space.repository, space.folders
        copies = Disk(self.folder / "files", repository.hash_name)
        space.disk.change([change.reversed() for change in changes], copies, set())
        if (self.folder / "staged.pack").exists():
            packs.add_pack(repository.git, self.folder / "staged.pack")
        if self.record.had_intentions:
            repository.git.run("hash-object", "-w", "--stdin")  # What such entries name.
        for shared in self.folder.glob("sharedindex.*"):
            if not (repository.git_dir / shared.name).exists():
                index.copy_index(shared, repository.git_dir / shared.name)
        index.install(repository, self.folder / "index")
        refs.move_back(repository, self.record.refs)
        last, before = folders.last(), self.record.last_before
        if before and last and last != before and last.taken_here:
            # This checkout has stored a snapshot since, so its old state is news again.
            before = msgspec.structs.replace(before, key="", taken_here=False)
        folders.set_last(before)

    def stopped(self, doing: str, error: Exception) -> CodeError:
        return CodeError(
            f"{doing} stopped half-way ({in_words(error)}). Mend that and run `sessync code undo`. "
            f"The files from before the apply are in {plain(str(self.folder / 'files'))}"
        )

    def _require_intact(self, repository: Repository) -> None:
        copies = Disk(self.folder / "files", repository.hash_name)
        lost = [c.path for c in _copied(self.record.changes) if not _is_copy(copies, c)]
        if lost:
            raise CodeError(
                f"The undo record in {plain(str(self.folder))} has lost {paths.listed(lost)}. "
                "Nothing was changed. Copy what you need from it by hand."
            )
        moves = self.record.refs
        for commit in {moves.commit_before, moves.tip_before} - {""}:
            if not repository.git.text(
                "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}", may_fail=True
            ):
                raise CodeError(f"Undoing needs commit {commit}. Fetch it, and try again.")


def edited_since(disk: Disk, changes: Collection[Change]) -> list[bytes]:
    """The paths that hold neither what they did before the apply nor what it wrote."""
    edited, known = [], {change.path for change in changes}
    for change in changes:
        found = disk.look(change.path)
        if not found and (is_folder(change.before) or is_folder(change.after)):
            continue
        if not same(found, change.before) and not same(found, change.after):
            edited.append(change.path)
        elif is_folder(found) and change.before and not is_folder(change.before):
            # A file needs this place back, so nothing new may be anywhere inside.
            remaining = disk.inside(change.path)
            while remaining:
                if (inner := remaining.pop()) not in known:
                    edited.append(inner)
                elif is_folder(disk.look(inner)):
                    remaining += disk.inside(inner)
    return edited


def _copied(changes: Collection[Change]) -> list[Change]:
    return [
        c for c in changes if c.before and not is_folder(c.before) and not same(c.before, c.after)
    ]


def _is_copy(copies: Disk, change: Change) -> bool:
    found = copies.look(change.path)
    return bool(found and change.before and found.oid == change.before.oid)


def _copy_files(space: Workspace, changes: Collection[Change], folder: Path) -> None:
    copies = [Change(change.path, None, change.before) for change in _copied(changes)]
    above = {parent for copy in copies for parent in paths.parents(copy.path)}
    copies += [Change(path, None, Entry(Kind.FOLDER)) for path in above]
    Disk(folder, space.repository.hash_name).change(copies, space.disk, set())


def _record_folders(folders: Folders) -> list[Path]:
    return sorted(folders.records.glob("[0-9]*"), key=lambda folder: int(folder.name))


def _remove(folder: Path) -> None:
    (folder / "record").unlink(missing_ok=True)
    make_durable(folder)
    shutil.rmtree(folder, ignore_errors=True)
