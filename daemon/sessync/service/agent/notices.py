"""Lines for the person that wait for Claude to start, since its full screen hides what was printed.

They are kept beside the state of any one store, so a hook that was given other options finds them.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from sessync.settings import Settings
from sessync.system.files import write_file
from sessync.text import plain

_KEPT_SECONDS = 600
"""Long enough for Claude's first dialogs and its picker."""


def leave(settings: Settings, cwd: str, lines: Iterable[str]) -> None:
    """Have the next Claude that starts in ``cwd`` show these, after any that already wait."""
    path = _path(settings, cwd)
    if new := [plain(line) for line in lines if line]:
        write_file(path, "\n".join(dict.fromkeys([*_read(path), *new])).encode())


def are_waiting(settings: Settings, cwd: str) -> bool:
    return bool(_read(_path(settings, cwd)))


def take(settings: Settings, cwd: str) -> list[str]:
    """The lines that wait for a start in ``cwd``. Each is given once."""
    lines = _read(path := _path(settings, cwd))
    path.unlink(missing_ok=True)
    return lines


def _read(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        if abs(time.time() - path.stat().st_mtime) < _KEPT_SECONDS:
            return path.read_text("utf-8", "replace").splitlines()
    return []


def _path(settings: Settings, cwd: str) -> Path:
    place = f"{settings.claude_dir.resolve()}\0{os.path.realpath(cwd)}"
    return settings.state_dir / "notices" / hashlib.sha256(os.fsencode(place)).hexdigest()[:16]
