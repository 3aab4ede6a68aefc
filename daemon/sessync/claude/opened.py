"""The folders that Claude Code has been opened in, with or without a transcript."""

import functools
import os
from pathlib import Path

import msgspec

from sessync.claude.folders import can_be_cwd

_NAME = ".claude.json"


class _State(msgspec.Struct):
    """The rest of the file, which may hold credentials, is never decoded."""

    projects: dict[str, msgspec.Raw] = {}


def opened_folders(config_dir: Path) -> frozenset[str]:
    """Costs a stat while the CLI's file is unchanged. One that can't be read names none."""
    # It is inside a config dir that a variable names, and beside the default one.
    homes = [config_dir, *([config_dir.parent] if config_dir.name == ".claude" else [])]
    return frozenset().union(*(_named_in(home / _NAME) for home in homes))


def _named_in(path: Path) -> frozenset[str]:
    try:
        info = os.stat(path)
        return _read(path, (info.st_ino, info.st_size, info.st_mtime_ns))
    except OSError:
        return frozenset()


@functools.lru_cache(4)
def _read(path: Path, _stamp: object) -> frozenset[str]:
    try:
        state = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=_State)
    except (ValueError, RecursionError):
        return frozenset()
    return frozenset(name for name in state.projects if name.startswith("/") and can_be_cwd(name))
