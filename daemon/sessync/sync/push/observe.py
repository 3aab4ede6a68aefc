"""How a session's files differ from its state. Only local files are read."""

import errno
import os
import re
import time

import msgspec

from sessync.claude.files import (
    TEAM_TASKS,
    TRANSCRIPT,
    LocalSession,
    Stats,
    is_logical_path,
    is_shared,
)
from sessync.sync.local.file_state import KEPT, OUTDATED, Change, FileState, compare, set_aside
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.stale_cli import Continues, continuation

_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


class Observed(msgspec.Struct):
    is_quick: bool
    """Large files that have grown were checked only where their stored part ends."""
    began_ns: int = msgspec.field(default_factory=time.time_ns)
    files: Stats = msgspec.field(default_factory=dict)
    changes: dict[str, Change] = msgspec.field(default_factory=dict)
    unreadable: dict[str, OSError] = msgspec.field(default_factory=dict)
    removed: list[str] = msgspec.field(default_factory=list)
    """Tasks that the CLI deleted. The sweep takes the whole folder, which removes nothing."""
    not_own: dict[str, FileState] = msgspec.field(default_factory=dict)
    """Files that an idle sibling shares with the main copy, which changed them."""
    was_overtaken: bool = False
    """A side file was replaced before it could be sent."""
    continues: Continues = Continues.NOT_YET_KNOWN

    @property
    def has_news(self) -> bool:
        return bool(self.removed or set(self.changes.values()) - {Change.NONE})


def observe(
    host: Host, state: SessionState, files: Stats, unreadable: dict[str, OSError], *, quick: bool
) -> Observed:
    """Compare ``files``, which include the transcript, with what ``state`` says is stored."""
    claude, seen = host.claude, Observed(quick, unreadable=dict(unreadable))
    for path, info in files.items():
        try:
            if _NOT_UTF_8.search(path):
                raise OSError(errno.EILSEQ, "its name isn't valid UTF-8")
            if path not in state.files and not is_logical_path(path):
                raise OSError(errno.EILSEQ, "its name would be a path on Windows")
            place = claude.path(state.local, path)
            seen.changes[path] = compare(place, info, state.files.get(path), quick=quick)
            seen.files[path] = info
        except OSError as error:
            if path == TRANSCRIPT:
                raise
            if not isinstance(error, FileNotFoundError):
                seen.unreadable[path] = error

    main, change = LocalSession(state.folder, state.session), seen.changes[TRANSCRIPT]
    if state.is_sibling and change is Change.NONE and claude.has(main):
        for path in filter(is_shared, seen.changes):
            if seen.changes[path] is not Change.NONE:
                seen.not_own[path] = set_aside(claude.path(main, path), KEPT)
                seen.changes[path] = Change.NONE
    if state.restored.pulled and change is Change.APPENDED:
        seen.continues = continuation(claude.path(state.local), state.restored.pulled)

    had = {path for path, known in state.files.items() if known.source != OUTDATED}
    gone = [path for path in had - seen.files.keys() if path.startswith("tasks/")]
    is_in_doubt = any(path.startswith("tasks") for path in seen.unreadable)
    for path in () if is_in_doubt else sorted(gone):
        folder = f"{TEAM_TASKS}/" if path.startswith(f"{TEAM_TASKS}/") else "tasks/"
        if os.path.isdir(claude.path(state.local, folder)):
            seen.removed.append(path)
    return seen
