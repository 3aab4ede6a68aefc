"""The ``include`` and ``exclude`` patterns that decide which projects are synced."""

import fnmatch
import os
from pathlib import PurePosixPath

from sessync.claude.folders import folder_name
from sessync.remap.origin import Origin
from sessync.settings import Settings
from sessync.system.spelling import comparable


def is_synced(settings: Settings, origin: Origin) -> bool:
    """A pattern covers a directory, all below it and, for a repository, its worktrees.

    A session that has ever been in an excluded directory stays out, since it holds that work.
    """
    present = {origin.cwd, origin.root}
    if any(_covers(pattern, origin, {*present, *origin.dirs}) for pattern in settings.exclude):
        return False
    return not settings.include or any(_covers(p, origin, present) for p in settings.include)


def _covers(pattern: str, origin: Origin, places: set[str]) -> bool:
    pattern = pattern.rstrip("/").removesuffix("/**") or "/*"
    # Claude Code records real paths, while a pattern may be written through a symlink.
    spellings = {pattern, os.path.realpath(pattern)} if pattern[0] == "/" else {f"*/{pattern}"}
    spellings = set(map(comparable, spellings))
    if not origin.cwd:
        encoded = ("*".join(map(folder_name, spelling.split("*"))) for spelling in spellings)
        return any(
            fnmatch.fnmatch(f"{comparable(origin.folder)}-", f"{name}-*") for name in encoded
        )
    return any(
        str(directory) == spelling or fnmatch.fnmatch(str(directory), spelling)
        for place in map(PurePosixPath, map(comparable, filter(None, places)))
        for directory in (place, *place.parents)
        for spelling in spellings
    )
