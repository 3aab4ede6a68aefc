"""Notice that a folder holds the memory of a ref that has been deleted."""

from collections.abc import Mapping
from pathlib import Path

from sessync import log
from sessync.store import ref_ends
from sessync.store.names import Item, Segment
from sessync.store.objects import SessionObjects
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.memory.merge import Files
from sessync.sync.memory.tree import MemoryTree, Tips

_HEEDED = Fact("ends-heeded", frozenset[str])
"""For a folder, the deletions that came before all that it holds."""


def set_aside_if_ended(
    host: Host,
    directory: Path,
    objects: SessionObjects,
    tree: MemoryTree,
    local: Files,
    tips: Tips | None,
) -> bool:
    """Move a ref's folder away if it holds notes from before a deletion. Return whether it did.

    ``tips`` are what the folder last held, or ``None`` if it has never been synced. It all goes,
    since an edit that was not sent yet holds the old lines too.
    """
    lost = set(tips or ()) - tree.commits.keys()
    if tips and not lost:
        return False
    store, fact = objects.store, _HEEDED.of(f"{objects.id} {directory}")
    ends = {name: ref_ends.read(store, name) for name in ref_ends.names_of(store, objects.id)}
    new = [end for name, end in ends.items() if name not in (host.db.get_fact(fact) or ())]
    if tips is None:
        is_old = _holds_any(new, local, tree.merged(tree.tips))
    else:
        is_old = bool(new) or any(lost & end.commits for end in ends.values())
    if is_old and local:
        aside = directory.rename(directory.with_name(f"{directory.name}.deleted-{host.now_ms()}"))
        log.warning("the memory of a deleted ref was moved aside", to=aside.name)
    if is_old:  # A commit that was written as the rest was removed would read as damage.
        store.delete_if_allowed(
            [objects.prefix + item.name for item in objects.listing.items if _names(item, lost)]
        )
    if new:
        host.db.set_fact(fact, frozenset(ends))
    return is_old


def _holds_any(ends: list[ref_ends.End], local: Files, stored: Mapping[str, bytes]) -> bool:
    own = {ref_ends.fingerprint(path, data) for path, data in local.items() - stored.items()}
    return any(own & end.files for end in ends)


def _names(item: Item, commits: set[str]) -> bool:
    return (item.tip if isinstance(item, Segment) else item.commit) in commits
