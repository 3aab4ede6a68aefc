"""Say when macOS keeps the daemon out of a project, as it does in ~/Documents and ~/Desktop.

Only the daemon can tell: a terminal has rights of its own.
"""

import os
import threading
from collections.abc import Iterator

from sessync import log
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin
from sessync.service.threads import PeriodicThread
from sessync.sync.local.facts import WARNING
from sessync.sync.local.host import Host
from sessync.system.macos import is_macos, program_to_allow
from sessync.text import first_few

DENIED = WARNING.of("denied folders")
_FIRST_LOOK_SECONDS = 2
_AGAIN_SECONDS = 300
_NAMED_AT_MOST = 3


def watch_denied_folders(host: Host, stopping: threading.Event) -> None:
    """Keep the warning up to date. The first look gets a moment only: a dialog may hold it up."""
    has_looked = threading.Event()

    def look() -> float:
        _report(host)
        has_looked.set()
        return _AGAIN_SECONDS

    if is_macos():
        PeriodicThread("folders", look, stopping).start()
        has_looked.wait(_FIRST_LOOK_SECONDS)


def _report(host: Host) -> None:
    denied = sorted(filter(_is_denied, set(_needed_folders(host))))
    if not denied:
        host.db.clear_fact(DENIED)
        return
    if host.db.get_fact(DENIED) is None:
        log.warning("macOS denies access to a project; `sessync status` names it")
    host.db.set_fact(
        DENIED,
        f"macOS keeps the daemon out of {first_few(denied, _NAMED_AT_MOST)}, so it can't "
        f"match those projects with other hosts' checkouts. Give {program_to_allow()} Full Disk "
        "Access in System Settings, under Privacy & Security, then run `sessync service install`.",
    )


def _needed_folders(host: Host) -> Iterator[str]:
    yield from map(str, host.settings.checkouts)
    for folder in host.claude.folders():
        cwd = next(filter(None, map(host.claude.first_cwd, host.claude.sessions_in(folder))), None)
        if cwd and is_synced(host.settings, Origin(cwd=cwd)):
            yield cwd


def _is_denied(folder: str) -> bool:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
