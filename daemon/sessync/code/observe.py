"""Look at the files that a snapshot would change, and prepare its own outside the checkout."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from sessync.code import paths
from sessync.code.disk import Disk, Entry, Kind, is_folder
from sessync.code.errors import CodeError, GitError
from sessync.code.incoming import Difference, Incoming
from sessync.code.plan import FOLDER, Files
from sessync.code.repository import Item, Repository, edit_index
from sessync.code.state import hash_files

LFS_POINTERS = {"lfs.skipdownloaderrors": "true"}
"""Content that the LFS server lacks is written as its pointer, and stops nothing."""


def observe_files(incoming: Incoming, work: Mapping[bytes, Difference]) -> tuple[Files, Disk]:
    """What is at the paths that differ, and a folder with the files that they should hold."""
    space, repository, disk = incoming.space, incoming.space.repository, incoming.space.disk
    rendered = _render(incoming, work)
    wanted = {path: _wanted(repository, rendered, path, new) for path, (_, new) in work.items()}
    above = {folder for path in work for folder in paths.parents(path)}
    found = {path: disk.look(path) for path in {*work, *above}}
    in_the_way = [
        p for p, entry in wanted.items() if entry and not is_folder(entry) and is_folder(found[p])
    ]
    while in_the_way:
        for inner in filter(paths.is_safe, disk.inside(in_the_way.pop())):
            if inner not in found and _is_real_folder(repository.top, inner):
                found[inner] = disk.look(inner)
            if is_folder(found.get(inner)):
                in_the_way.append(inner)
    files = Files(
        wanted=wanted,
        found=found,
        inside={path: set(disk.inside(path)) for path in found if is_folder(found[path])},
        saved=_saved(incoming, work, found),
        submodules=[path for path, (old, _) in work.items() if old and old.is_submodule],
        reserved=repository.relative(
            *space.folders.roots, repository.git_dir, repository.common_dir
        ),
        in_use=_current_folder(repository),
        ignores_case=repository.is_on("core.ignorecase"),
    )
    return files, rendered


def _is_real_folder(top: Path, path: bytes) -> bool:
    place = top / os.fsdecode(path)
    return not place.is_symlink() and place.is_dir()


def _current_folder(repository: Repository) -> set[bytes]:
    with contextlib.suppress(FileNotFoundError):
        return repository.relative(Path.cwd())
    return set()


def _render(incoming: Incoming, work: Mapping[bytes, Difference]) -> Disk:
    """Have git write the new files, with this host's line endings and filters."""
    repository, folder = incoming.space.repository, incoming.space.folders.scratch / "files"
    folder.mkdir()
    items = {path: new for path, (_, new) in work.items() if new and not new.is_submodule}
    size = incoming.require_content(items.values())
    if 2 * size > min(shutil.disk_usage(place).free for place in (folder, repository.top)):
        raise CodeError(f"Applying needs {2 * size / 1e6:.0f} MB of free space. Free some.")
    git = incoming.git.with_index(folder.with_name("files.index")).with_settings(
        {
            **LFS_POINTERS,
            "lfs.storage": repository.config.get("lfs.storage", "lfs"),
            "core.sparseCheckout": "false",
        }
    )
    if any(os.path.basename(path) == b".gitattributes" for path in work):
        # Git takes attributes from the index only where the working tree has none.
        git.run("read-tree", incoming.commits.work)
        git = replace(git, cwd=folder).with_variables(
            GIT_DIR=repository.git_dir, GIT_WORK_TREE=folder
        )
    elif items:
        edit_index(git, items, repository)
    if items:
        try:
            git.run(
                "checkout-index", f"--prefix={folder}/", "-z", "--stdin", stdin=paths.joined(items)
            )
        except GitError as error:
            raise CodeError(
                f"The files can't be written here ({error}). Nothing was changed."
            ) from None
    return Disk(folder, repository.hash_name)


def _wanted(repository: Repository, rendered: Disk, path: bytes, item: Item | None) -> Entry | None:
    if not item or item.is_submodule:
        return FOLDER if item else None
    entry = rendered.look(path)
    if not entry or is_folder(entry):
        raise CodeError(f"Git won't write {paths.shown(path)} here. Nothing was changed.")
    holds_modes = repository.is_on("core.filemode", default=True)
    return Entry(entry.kind, entry.mode if holds_modes else None, entry.oid)


def _saved(
    incoming: Incoming, work: Mapping[bytes, Difference], found: Mapping[bytes, Entry | None]
) -> set[bytes]:
    """The files that hold what the checkout's state says, by their content.

    ``git status`` goes by times and sizes, and doesn't look at an assume-unchanged file.
    """
    saved, to_filter = set(), {}
    for path, (old, _) in work.items():
        entry = found[path]
        if old and not old.is_submodule and entry and entry.kind in (Kind.FILE, Kind.LINK):
            if entry.oid == old.oid:
                saved.add(path)
            else:
                to_filter[path] = old
    hashed = hash_files(incoming.space, incoming.git, to_filter, write=False)
    return saved | {path for path, item in hashed.items() if item.oid == to_filter[path].oid}
