"""Apply a snapshot to a checkout: observe, plan, write the undo record, and only then change it."""

import contextlib
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from sessync.code import index, packs, paths, plan, refs
from sessync.code.disk import Change, Disk, MovedError, is_folder, same
from sessync.code.errors import CodeError, InTheWayError, RefusedError, in_words
from sessync.code.folders import Last
from sessync.code.incoming import Difference, Incoming, Load, import_objects, unpack
from sessync.code.observe import observe_files
from sessync.code.repository import Edits, ObjectFolder, Repository
from sessync.code.save import keep_for_deltas
from sessync.code.snapshot import Mark, Snapshot
from sessync.code.state import State, capture
from sessync.code.status import UnderWayError
from sessync.code.undo import Record, Undo, edited_since
from sessync.code.workspace import Workspace
from sessync.errors import SessyncError
from sessync.text import plain


class Applied(msgspec.Struct, frozen=True):
    top: Path
    branch: str
    """Empty with a detached ``HEAD``."""
    changed: bool
    """False if the checkout held the snapshot already. There is then nothing to undo."""
    written: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Lines that the person should see, apart from the snapshot's ``left_out_lines``."""


class _Plan(msgspec.Struct, frozen=True):
    record: Record
    work: dict[bytes, Difference]
    """Every path at which the checkout and the snapshot differ."""
    spared: set[bytes]
    files: plan.Files
    rendered: Disk
    new_index: Path


def read_replaceable(
    space: Workspace, snapshot: Snapshot, known: Iterable[Snapshot]
) -> tuple[State, set[Mark]]:
    """The checkout's state and the marks that the snapshot follows. It raises over other work."""
    if (space.repository.git_dir / "BISECT_LOG").exists():
        raise InTheWayError("A bisection is under way in this checkout")
    try:
        here = capture(space)
    except UnderWayError as error:
        raise InTheWayError(f"A {error.what} is under way in this checkout") from None
    last = space.folders.last()
    followed = snapshot.marks_followed([*known, *([last.snapshot] if last else [])])
    plan.require_replaceable(here, snapshot, followed, last)
    return here, followed


def apply(
    space: Workspace, snapshot: Snapshot, load: Load, known: Iterable[Snapshot], branch: str
) -> Applied:
    repository, old_index = space.repository, space.folders.scratch / "old.index"
    index.copy_index(repository.index, old_index)
    here, followed = read_replaceable(space, snapshot, known)
    incoming = unpack(space, snapshot, load, here.objects.objects)
    planned = _plan(here, incoming, followed, branch, old_index)
    record, moves = planned.record, planned.record.refs
    files = [change for change in record.changes if not same(change.before, change.after)]
    is_change = bool(
        files
        or here.commits.intended != incoming.commits.intended
        or (moves.head_before, moves.commit_before) != (moves.head_after, moves.tip_after)
    )
    undo = None
    if is_change:
        import_objects(incoming)
        try:
            undo = Undo.write(space, record, here, old_index)
        except MovedError as error:
            raise RefusedError(f"{error}. Nothing was changed. Try again.") from None
        _perform(incoming, planned, undo)
    last = record.last_before
    if is_change or not (last and last.snapshot.follows(snapshot)):
        _note_applied(incoming, planned)
    if undo:
        undo.finish(space.folders)
    return Applied(
        top=repository.top,
        branch=branch,
        changed=is_change,
        written=tuple(paths.shown(c.path) for c in files if c.after and not is_folder(c.after)),
        removed=tuple(paths.shown(c.path) for c in files if _removes_file(c)),
        notes=tuple(_notes(incoming, planned)),
    )


def _removes_file(change: Change) -> bool:
    was_file = change.before and not is_folder(change.before)
    return bool(was_file and (not change.after or is_folder(change.after)))


def _plan(
    here: State, incoming: Incoming, followed: Collection[Mark], branch: str, old_index: Path
) -> _Plan:
    """Work out every change, and write the new files and index into the scratch folder."""
    snapshot, theirs, git = incoming.snapshot, incoming.commits, incoming.git
    space, repository = incoming.space, incoming.space.repository
    found_refs = refs.observe(repository, git, snapshot, branch, followed)
    if found_refs.commit != here.status.head:
        raise RefusedError("HEAD moved while sessync was at work. Nothing was changed. Try again.")
    moves = refs.plan(found_refs, snapshot, branch)
    if snapshot.mark.head not in ("", here.status.head):  # Its tree must pass the same checks.
        incoming.differences(here.commits.staged, snapshot.mark.head)
    staged = incoming.differences(here.commits.staged, theirs.staged)
    intended = {
        p: new
        for p, (_, new) in incoming.differences(theirs.staged, theirs.intended).items()
        if new
    }
    work = incoming.differences(here.commits.work, theirs.work)
    plan.require_index_saved(here, {*staged, *intended})
    listing = index.read_listing(git, old_index)
    spared = plan.spared(here, work, incoming.left_out)
    # A file outside a sparse checkout stays out of it, unless it has an unstaged change.
    skipped = {path for path in listing.skipped & work.keys() if not space.disk.look(path)}
    hidden = {path for path in skipped if path in staged and staged[path].new == work[path].new}
    to_write = {path: work[path] for path in work.keys() - spared - hidden}
    files, rendered = observe_files(incoming, to_write)
    changes = plan.plan_files(files)
    edits: Edits = dict.fromkeys(here.intended)
    edits |= {path: new for path, (_, new) in staged.items()}
    # Git must look at a file that is about to differ from the index.
    to_watch = {p for p in to_write if p not in staged or staged[p].new != work[p].new}
    to_watch |= skipped - hidden
    new_index, last = old_index.with_name("new.index"), space.folders.last()
    index.copy_index(old_index, new_index)
    index.edit(repository, git, new_index, edits, listing, to_watch, intended)
    digest = index.read_listing(git, new_index).digest
    record = Record(
        snapshot, changes, moves, listing.digest, digest, bool(here.status.intended), last
    )
    return _Plan(record, work, spared, files, rendered, new_index)


def _perform(incoming: Incoming, planned: _Plan, undo: Undo) -> None:
    """Make the changes under git's lock. On a failure, put back what was begun."""
    space, repository, record = incoming.space, incoming.space.repository, undo.record
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(index.locked(repository, space.folders.records))
            _require_unmoved(repository, record)
        except BaseException:
            stack.close()
            undo.discard()
            raise
        begun: set[bytes] = set()
        try:
            space.disk.remove_unfinished(record.changes)
            space.disk.change(record.changes, planned.rendered, begun)
            index.refresh(incoming.git, planned.new_index)
            index.install(repository, planned.new_index)
            refs.move(repository.git, record.refs)
        except BaseException as error:
            is_back = _roll_back(space, undo, begun)
            stack.close()
            if is_back:
                undo.discard()
            if not isinstance(error, CodeError | OSError):
                raise
            raise _failure(error, undo, is_back=is_back) from None


def _require_unmoved(repository: Repository, record: Record) -> None:
    head, (tips, _) = refs.read_head(repository.git), refs.read_refs(repository.git)
    digest = index.read_listing(repository.git, repository.index).digest
    before = (record.refs.head_before, record.refs.commit_before, record.index_before)
    if (head, refs.commit_of(head, tips), digest) != before:
        raise RefusedError(
            "Git changed the checkout while sessync was at work. Nothing was changed. Try again."
        )


def _roll_back(space: Workspace, undo: Undo, begun: set[bytes]) -> bool:
    """Put back what was begun, but for files edited since. Return whether that was all of it."""
    changes = [change for change in undo.record.changes if change.path in begun]
    try:
        edited = edited_since(space.disk, changes)
        undo.put_back(space, [c for c in changes if c.path not in edited])
    except (CodeError, OSError):
        return False
    return not edited


def _failure(error: Exception, undo: Undo, *, is_back: bool) -> CodeError:
    if not is_back:
        return undo.stopped("Applying", error)
    why = in_words(error)
    kind = RefusedError if isinstance(error, MovedError) else CodeError
    return kind(f"Applying failed ({why}), and the checkout is as it was. Mend that and try again.")


def _note_applied(incoming: Incoming, planned: _Plan) -> None:
    """Make the snapshot the one that this checkout's next follows, and may be a delta on."""
    space, snapshot, scratch = incoming.space, incoming.snapshot, incoming.space.folders.scratch
    last = Last(snapshot, taken_here=False, work=snapshot.mark.work, key="")
    with contextlib.suppress(SessyncError):  # The apply stands. At worst a full pack follows.
        landed = capture(space)
        if _is_as_planned(incoming, planned, landed):
            last = Last(snapshot, taken_here=False, work=landed.commits.work, key=landed.key)
        head = [snapshot.mark.head] if snapshot.mark.head else []
        listing = packs.list_objects(incoming.git, [snapshot.tip], head)
        packs.write_pack(incoming.objects, listing, scratch / "last.pack")
        kept = ObjectFolder(scratch / "last", space.repository)
        packs.add_pack(kept.bare, scratch / "last.pack")
        keep_for_deltas(space.folders, kept, blobs=set())
    space.folders.set_last(last)


def _is_as_planned(incoming: Incoming, planned: _Plan, landed: State) -> bool:
    """Whether the checkout differs from the snapshot only by this host's rules, not by an edit."""
    if landed.commits.work == incoming.commits.work:
        return True
    if landed.status.head != incoming.snapshot.mark.head:
        return False
    space, wanted = incoming.space, planned.files.wanted
    if (
        index.read_listing(incoming.git, space.repository.index).digest
        != planned.record.index_after
    ):
        return False
    differing = incoming.differences(incoming.commits.work, landed.commits.work)
    for path in differing.keys() - planned.spared:
        found, entry = space.disk.look(path), wanted.get(path)
        if differing[path].new and not (found and entry and found.oid == entry.oid):
            return False
        if not differing[path].new and not found:
            return False
    return True


def _notes(incoming: Incoming, planned: _Plan) -> Iterable[str]:
    host = plain(incoming.snapshot.host)
    for commit in planned.record.refs.kept:
        yield f"Commits that the code from {host} lacks are kept as {refs.kept_ref(commit)}."
    if planned.spared:
        yield f"Kept as it was here, since {host} left its own out: {paths.listed(planned.spared)}"
    if moved := [path for path, (_, new) in planned.work.items() if new and new.is_submodule]:
        yield f"Run `git submodule update --init` to check out {paths.listed(moved)}."
    if incoming.space.repository.is_on("core.sparsecheckout") and planned.files.wanted:
        yield "Files outside the sparse checkout may have appeared: `git sparse-checkout reapply`."
