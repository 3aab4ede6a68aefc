"""Sessions whose worktree is missing: removed on this host, or never made on another."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from sessync.claude.entries import mark_added
from sessync.claude.folders import folder_name
from sessync.claude.listings import names_in
from sessync.claude.worktree_state import lost_worktree
from sessync.remap.git import find_checkout, repositories_below, worktrees_of
from sessync.remap.origin import Origin, describe, with_repository
from sessync.settings import Settings
from sessync.system.files import CHUNK_BYTES, open_own

_MADE_BY_CLAUDE = re.compile(r"(.+)/\.claude/worktrees/[^/]+")
_MEMORY = re.compile(rb"/projects/([\w-]+)/memory/`")
_HASHED_AFTER = 200


def with_main_checkout(settings: Settings, origin: Origin, transcript: Path) -> Origin:
    """An origin with its repository filled in, if its directory was a worktree that is gone."""
    if origin.root or not origin.cwd.startswith("/") or os.path.lexists(origin.cwd):
        return origin
    for place in _main_checkouts(origin.cwd, transcript):
        if (main := describe(settings, str(place))).root:
            return replace(with_repository(origin, main), subdir=_subdir(origin.cwd, place))
    return origin


def reentry_line(transcript: Path, here: Origin) -> bytes:
    """What puts a restored session back in a worktree that is here, and that another host lacked.

    Empty if none is needed. The transcript's paths are this host's already.
    """
    lost = lost_worktree(transcript) if here.root else None
    if not lost or here.cwd not in (lost.path, lost.entered_from):
        return b""
    found = find_checkout(lost.path)
    is_here = found and str(found.top) == lost.path and found.git_dir != found.common_dir
    return mark_added(lost.line) if is_here else b""


def nearest_folder(path: str) -> Path:
    """The deepest folder on an absolute path that exists."""
    return next(filter(os.path.isdir, (Path(path), *Path(path).parents)), Path("/"))


def _main_checkouts(cwd: str, transcript: Path) -> Iterator[Path]:
    """By the worktree's path, by what the CLI recorded, and by git's own list."""
    if match := _MADE_BY_CLAUDE.match(cwd):
        yield Path(match[1])
    nearest, name = nearest_folder(cwd), None
    with contextlib.suppress(OSError):
        name = _recorded_root(transcript, transcript.stat().st_size)
    for root in _named(Path("/"), name) if name else ():
        is_bare = (root / "HEAD").exists() and (root / "objects").exists()
        yield from worktrees_of(root) if is_bare else (root,)
    if name == "" and (around := find_checkout(nearest)):
        yield around.main_root
    with contextlib.suppress(OSError):
        for tree, main in _listed_worktrees(nearest, nearest.stat().st_ctime_ns):
            if Path(cwd).is_relative_to(tree):
                yield main


@functools.lru_cache(64)
def _listed_worktrees(folder: Path, _version: int) -> list[tuple[Path, Path]]:
    """The worktrees that the checkouts in or around a folder list, each with its checkout."""
    checkouts = filter(None, map(find_checkout, (folder, *repositories_below(folder, 1))))
    return [(tree, c.main_root) for c in checkouts for tree in worktrees_of(c.common_dir)]


def _named(folder: Path, name: str) -> Iterator[Path]:
    """The directories below a folder that Claude Code gives this name."""
    for child in map(folder.joinpath, names_in(str(folder))):
        own = folder_name(str(child))
        if own == name:
            yield child
        elif name.startswith(f"{own[:_HASHED_AFTER]}-") and not child.is_symlink():
            yield from _named(child, name)


def _subdir(cwd: str, main: Path) -> tuple[str, ...]:
    """The longest end of the lost path that the main checkout has too."""
    if match := _MADE_BY_CLAUDE.match(cwd):
        return Path(cwd).relative_to(match[0]).parts
    lost = Path(cwd).relative_to(nearest_folder(cwd)).parts
    ends = (lost[start:] for start in range(1, len(lost)))
    return next((end for end in ends if os.path.isdir(main.joinpath(*end))), ())


@functools.lru_cache(1 << 14)
def _recorded_root(transcript: Path, _version: int) -> str | None:
    """The name that the CLI gave the repository for its memory. ``None`` outside a worktree."""
    with open_own(transcript) as file:
        start = file.read(CHUNK_BYTES)
    if b'"isWorktree":true' not in start:
        return None
    return match[1].decode() if (match := _MEMORY.search(start)) else ""
