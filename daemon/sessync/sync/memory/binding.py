"""What this host remembers about a memory folder.

A folder is named as it is under ``projects/``, or by its real path if the settings chose it.
"""

import msgspec

from sessync.claude.files import is_configured
from sessync.remap.origin import Origin
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.memory.tree import Tips

GONE = -1


class Binding(msgspec.Struct, omit_defaults=True):
    """Ties a local memory folder to a stored memory."""

    key: str
    project: str
    ref: str = ""
    checkout: Origin | None = None
    """The project's, to tell when another takes its path. Version 0.1 didn't record it."""
    sharers: tuple[str, ...] = ()
    """The projects that were found to share the folder."""
    tips: Tips = ()
    """The commits whose merge the folder last held."""
    hashes: dict[str, str] = {}
    signature: int = 0
    store: str | None = None
    card_objects: tuple[str, ...] = ()
    card_owed: bool = False
    inode: int = 0
    """The folder's, to tell one that was made anew from one whose files were deleted."""
    generation: int = 0
    """The inode's, since a new folder may get the old one's number. 0 if it is unknown."""

    @property
    def is_shared(self) -> bool:
        """Whether the memory is that of several projects, and so of no project and no ref."""
        return self.key.startswith("s")


MEMORY = Fact("memory", Binding)
_CONFIGURED = Fact("configured-memory", Binding)
"""Kept apart, since the daemon of version 0.1 would look for these under ``projects/``."""
MEMORY_WAITING = Fact("memory-waiting", bool)
"""Set for a folder that may lack other hosts' edits."""


def fact_of(folder: str) -> Fact[Binding]:
    return (_CONFIGURED if is_configured(folder) else MEMORY).of(folder)


def bindings(host: Host) -> dict[str, Binding]:
    return host.db.facts(MEMORY) | host.db.facts(_CONFIGURED)
