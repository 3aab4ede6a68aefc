"""Describe a checkout's uncommitted edits by digests, so that another host can miss them."""

import contextlib
import hashlib
import os
import stat
import time
from pathlib import Path

from sessync.errors import SessyncError
from sessync.system.files import is_file_name, open_own
from sessync.system.threads import spawn

MAX_EDITS = 20
_NEW_FILE_SECONDS = 86400
"""An untracked file that is older is taken for clutter, not for work."""
_MAX_READ_BYTES = 1 << 20
_MAX_PATH = 200
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules")


def uncommitted_edits(top: str, seconds: float) -> dict[str, str]:
    """The digests of the latest edits. Empty if git is missing, fails or takes longer."""
    try:
        return spawn("edits", lambda: _edits(Path(top))).result(seconds)
    except (SessyncError, OSError):  # A timeout is one.
        return {}


def digest_of(top: Path, path: str) -> str | None:
    """Empty for a missing file, and ``None`` for what can't be compared. CRLF counts as LF."""
    if not all(map(is_file_name, path.split("/"))):
        return None
    try:
        info = (file := top / path).lstat()
        if stat.S_ISLNK(info.st_mode):
            data = os.readlink(bytes(file))
        elif not stat.S_ISREG(info.st_mode):
            return None
        elif info.st_size > _MAX_READ_BYTES:
            data = str(info.st_size).encode()
        else:
            with open_own(file) as opened:
                data = opened.read(_MAX_READ_BYTES).replace(b"\r\n", b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError:
        return None
    return hashlib.sha256(data).hexdigest()[:6]


def _edits(top: Path) -> dict[str, str]:
    from sessync.code.git import Git

    now, changed = time.time(), {}
    for line in Git(top).text(*_STATUS).split("\0")[:-1]:
        is_new, path, modified = line.startswith("??"), line[3:], now
        with contextlib.suppress(OSError):
            modified = (top / path).lstat().st_mtime
        is_clutter = is_new and (now - modified > _NEW_FILE_SECONDS or path.startswith(".claude/"))
        if not is_clutter and path.isprintable() and len(path) <= _MAX_PATH:
            changed[path] = modified
    latest = sorted(changed, key=lambda path: -changed[path])[:MAX_EDITS]
    return {path: digest for path in latest if (digest := digest_of(top, path)) is not None}
