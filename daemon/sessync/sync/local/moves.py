"""Notice that a checkout on this host was renamed or moved."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from sessync.claude.files import LocalSession
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, describe
from sessync.remap.placement import AmbiguousPlaceError, Locator
from sessync.remap.project import Verdict, compare
from sessync.remap.worktrees import nearest_folder, with_main_checkout
from sessync.sync.local.host import Host


class Moves:
    """Keeps what it has searched in vain, so that a deleted project costs little to ask about."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._searched: dict[str, tuple[int, int]] = {}

    def left_behind(self, locator: Locator) -> Iterator[str]:
        """The ids of the stored sessions whose checkout has just turned up in another place."""
        dirs = self._host.db.project_dirs()
        for cwd in (cwd for cwd in dirs if cwd.startswith("/") and not os.path.isdir(cwd)):
            with contextlib.suppress(OSError, AmbiguousPlaceError):
                situation = len(dirs), nearest_folder(cwd).stat().st_mtime_ns
                if self._searched.get(cwd) != situation:
                    self._searched[cwd] = situation
                    yield from self._moved_from(cwd, locator)

    def _moved_from(self, cwd: str, locator: Locator) -> Iterator[str]:
        host = self._host
        copies = [copy for copy in host.db.at(cwd) if copy.header and not copy.is_sibling]
        was = next((copy.origin for copy in copies if _was_main_checkout(copy.origin)), None)
        clone = locator.moved_clone(was) if was and not os.path.isdir(was.root) else None
        if was and clone and is_synced(host.settings, clone):
            yield from (c.session for c in copies if compare(c.origin, was) is Verdict.SAME)


def present_place(host: Host, local: LocalSession) -> str:
    """Where a session on this host can go on, also if its checkout has moved. It asks no store."""
    if state := host.db.get(local):
        origin = state.origin
    else:
        origin = describe(host.settings, host.claude.first_cwd(local) or "")
        origin = with_main_checkout(host.settings, origin, host.claude.path(local))
    if os.path.isdir(origin.cwd):
        return origin.cwd
    return host.locator(current=Path()).locate(origin, existing=origin).cwd


def _was_main_checkout(origin: Origin) -> bool:
    """A removed worktree's sessions stay, or ``--continue`` in the main checkout would take one."""
    return bool(origin.stamp) and origin.top == origin.root
