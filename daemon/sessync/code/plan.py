"""Decide what applying a snapshot does to each file. Nothing here reads or writes the disk."""

import unicodedata
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from sessync.code import paths
from sessync.code.disk import Change, Entry, Kind, is_folder, same
from sessync.code.errors import InTheWayError
from sessync.code.folders import Last
from sessync.code.incoming import Difference
from sessync.code.snapshot import LeftOut, Mark, Reason, Snapshot
from sessync.code.state import State
from sessync.text import plain

FOLDER = Entry(Kind.FOLDER)


class Files(msgspec.Struct, frozen=True):
    """What the disk holds at the paths that matter, and what they should hold."""

    wanted: Mapping[bytes, Entry | None]
    """A submodule is wanted as a folder."""
    found: Mapping[bytes, Entry | None]
    """For each wanted path, the folders above it, and all inside a folder that is in its way."""
    inside: Mapping[bytes, Collection[bytes]]
    """The content of each folder that was found."""
    saved: Collection[bytes]
    """Paths that were just read and hold what a commit or a followed snapshot has."""
    submodules: Collection[bytes]
    """Paths that are submodules now."""
    reserved: Collection[bytes]
    """Git's folders and ours, if they are inside the checkout."""
    in_use: Collection[bytes]
    """Folders that stay even if they become empty."""
    ignores_case: bool


def require_replaceable(
    here: State, snapshot: Snapshot, followed: Collection[Mark], last: Last | None
) -> None:
    """Raise unless the checkout is clean, or holds this snapshot or one that it follows."""
    marks = {snapshot.mark, *followed}
    replaceable = {mark.work for mark in marks}
    if last and last.snapshot.mark in marks:
        replaceable.add(last.work)
    if here.uncommitted and here.commits.work not in replaceable:
        raise InTheWayError(
            f"This checkout has uncommitted work that the code from {plain(snapshot.host)} "
            f"doesn't follow, in {paths.listed(here.uncommitted)}"
        )


def require_index_saved(here: State, staged: Collection[bytes]) -> None:
    """Raise if changing these entries would drop a staged change that no snapshot holds."""
    unsaved = here.status.staged.keys() - here.staged.keys()
    above = {folder for path in staged for folder in paths.parents(path)} if unsaved else set()
    if clashes := [path for path in unsaved if path in above or paths.is_within(path, staged)]:
        raise InTheWayError(f"No snapshot holds what is staged for {paths.listed(clashes)}")


def spared(here: State, work: Mapping[bytes, Difference], left_out: LeftOut) -> set[bytes]:
    """The paths that differ only because the other host left its own file out.

    A file that was carried once and is now ignored or too large there must not vanish here.
    """
    files = {path for path, why in left_out.items() if why != Reason.LFS_COMMITTED}
    folders = {
        path[:-1] for path, why in left_out.items() if why == Reason.IGNORED and path[-1:] == b"/"
    }
    lacks_new_files = Reason.NEW_FILES in left_out.values()
    uncommitted = here.uncommitted

    def is_spared(path: bytes, is_removed: bool) -> bool:
        if not is_removed:
            return path in files and path in uncommitted
        is_new = path in here.status.edited and not here.status.edited[path]
        is_ignored = not folders.isdisjoint(paths.parents(path))
        return path in files or is_ignored or (lacks_new_files and is_new)

    return {path for path, (_, new) in work.items() if is_spared(path, not new)}


def plan_files(files: Files) -> list[Change]:
    """The changes to make, with every folder above them. It raises if anything would be lost."""
    if taken := [path for path in files.wanted if paths.is_within(path, files.reserved)]:
        owners = "git's, sessync's or Claude Code's"
        raise InTheWayError(f"The snapshot would write into {owners} own {paths.listed(taken)}")
    after: dict[bytes, Entry | None] = {}
    for path, wanted in files.wanted.items():
        found = files.found[path]
        if not wanted:
            if path in files.saved:
                after[path] = None
            elif found and not is_folder(found):
                raise _in_the_way(path)
        elif found and path not in files.saved and _holds(found, wanted):
            continue
        else:
            after[path] = _keeping_mode(found, wanted)
    for path in [path for path, entry in after.items() if entry]:
        _make_room(files, after, path)
    _remove_emptied_folders(files, after)
    for path in list(after):
        for folder in paths.parents(path):
            after.setdefault(folder, files.found[folder])
    if files.ignores_case:
        _require_distinct_names({*after, *files.wanted})
    return [Change(path, files.found[path], after[path]) for path in sorted(after)]


def _holds(found: Entry, wanted: Entry) -> bool:
    """Whether git would see no difference."""
    return (found.kind, found.oid) == (wanted.kind, wanted.oid) and (
        is_folder(found) or wanted.mode is None or _is_executable(found) == _is_executable(wanted)
    )


def _is_executable(entry: Entry) -> bool:
    return bool((entry.mode or 0) & 0o100)


def _keeping_mode(found: Entry | None, wanted: Entry) -> Entry:
    """A file that was private stays so."""
    if not found or not (found.kind is wanted.kind is Kind.FILE):
        return wanted
    mode = (found.mode or 0) & 0o777
    if wanted.mode is not None and _is_executable(found) != _is_executable(wanted):
        mode = mode | (mode & 0o444) >> 2 if _is_executable(wanted) else mode & ~0o111
    return replace(wanted, mode=mode)


def _make_room(files: Files, after: dict[bytes, Entry | None], path: bytes) -> None:
    """Plan the folders above a path, and the removal of a folder in its place."""
    found = files.found[path]
    for folder in paths.parents(path):
        if not is_folder(files.found[folder]):
            if (files.found[folder] and folder not in after) or not _may_be_folder(
                after.get(folder)
            ):
                raise _in_the_way(folder)
            after[folder] = FOLDER
        elif not found and folder + b"/.git" in files.inside[folder]:
            raise InTheWayError(f"{paths.shown(folder)} is a repository of its own here")
    if not is_folder(found):
        if found and path not in files.saved:
            raise _in_the_way(path)
    elif not is_folder(after[path]):
        remaining = list(files.inside[path])
        while remaining:
            inner = remaining.pop()
            if is_folder(files.found.get(inner)):
                after[inner] = None
                remaining += files.inside[inner]
            elif inner not in after:
                raise _in_the_way(inner)


def _may_be_folder(planned: Entry | None) -> bool:
    return not planned or same(planned, FOLDER)


def _remove_emptied_folders(files: Files, after: dict[bytes, Entry | None]) -> None:
    removed = [path for path, entry in after.items() if not entry]
    gone_submodules = [path for path in files.submodules if not files.wanted[path]]
    candidates = {*gone_submodules}
    candidates.update(f for path in (*removed, *gone_submodules) for f in paths.parents(path))
    planned = {**files.wanted, **after}
    needed = {f for path, entry in planned.items() if entry for f in (path, *paths.parents(path))}
    for folder in sorted(candidates - needed, reverse=True):
        if not is_folder(files.found[folder]) or folder in files.in_use:
            continue
        if all(inner in after and not after[inner] for inner in files.inside[folder]):
            after[folder] = None


def _require_distinct_names(names: Collection[bytes]) -> None:
    seen: dict[str, bytes] = {}
    for path in sorted(names):
        folded = unicodedata.normalize("NFC", path.decode(errors="surrogateescape")).casefold()
        if (other := seen.setdefault(folded, path)) != path:
            raise InTheWayError(
                f"This disk can't tell {paths.shown(other)} from {paths.shown(path)}"
            )


def _in_the_way(path: bytes) -> InTheWayError:
    return InTheWayError(
        f"{paths.shown(path)} is in the way, and is ignored or holds what no snapshot does"
    )
