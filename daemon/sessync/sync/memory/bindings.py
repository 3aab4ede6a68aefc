"""Mirror, restore and merge the ``memory/`` folder that a project's sessions share."""

import os

from sessync.claude.files import is_configured
from sessync.remap.filters import is_synced
from sessync.remap.git import find_checkout
from sessync.remap.origin import Origin, describe, unusual_memory_dir
from sessync.sync.local.facts import STORE_ID, Fact
from sessync.sync.local.file_state import signature_of
from sessync.sync.local.host import Host
from sessync.sync.memory import claims, keys, places
from sessync.sync.memory.binding import GONE, Binding, bindings, fact_of
from sessync.sync.memory.folder import MemoryFolder
from sessync.sync.memory.places import folder_of
from sessync.sync.memory.restore import restore_memory, take_up

__all__ = [
    "JOB", "bind", "bindings", "changed", "folder_of", "is_unclaimed", "pull", "push",
    "restore_memory", "review", "take_up",
]  # fmt: skip

JOB = Fact("ref", dict[str, object])
"""Set for each ref whose job has started on this host."""


def bind(host: Host, origin: Origin, *, ref: str = "") -> str:
    """Start to track the folder of a session here, and return the key that its commits name.

    That is empty for a memory that projects share, or version 0.1 would join it to a project's.
    """
    here = places.as_it_is_now(host, origin)
    folder = folder_of(host, here)
    if refusal := places.refusal(host, folder, here):
        claims.warn(host, folder, refusal)
        return ""
    # A session keeps its ref on any host, but only a job's own memory belongs to the ref.
    ref = ref if ref and host.db.get_fact(JOB.of(ref)) is not None else ""
    binding = host.db.get_fact(fact_of(folder))
    if not (binding and binding.checkout and keys.fitted(host, folder, binding, here) is binding):
        with host.db.locked(folder, "memory"):
            binding = claims.claim(host, folder, here, ref)
    return "" if binding.is_shared else binding.key


def review(host: Host) -> None:
    """Catch up with an upgrade or a change of settings, which no session's commit has met yet."""
    bound = bindings(host)
    for folder, binding in bound.items():
        if not binding.checkout or is_configured(folder):
            with host.db.locked(folder, "memory"):
                _current(host, folder)
    met = set()
    for cwd in filter(os.path.isdir, host.db.project_dirs()):
        if not unusual_memory_dir(host.settings, cwd, find_checkout(cwd)):
            continue
        here = describe(host.settings, cwd)
        if (folder := folder_of(host, here)) not in bound and is_synced(host.settings, here):
            bind(host, here, ref=next((copy.ref for copy in host.db.at(cwd)), ""))
            met.add(folder)
    claims.renew_warnings(host, met)


def is_unclaimed(host: Host, folder: str) -> bool:
    """Whether a folder under ``projects`` has notes that are of no memory this host knows."""
    if is_configured(folder) or host.db.get_fact(fact_of(folder)) is not None:
        return False
    return bool(host.claude.memory_files(folder)) and not places.is_for_all(host, folder)


def changed(host: Host, *, ref: str = "", only: str = "") -> list[str]:
    """The folders whose memory differs from its state, among a ``ref``'s or the ``only`` one."""
    store_id, found = host.db.get_fact(STORE_ID), []
    for folder, binding in bindings(host).items():
        if only not in ("", folder) or ref not in ("", binding.ref):
            continue
        try:
            files = host.claude.memory_files(folder)
        except OSError:
            if _is_synced(host, folder, binding):
                found.append(folder)  # A push names the cause.
            continue
        if files is None:
            if binding.hashes and binding.inode != GONE:
                _note_gone(host, folder)
            continue
        differs = (binding.signature, binding.store) != (signature_of(files), store_id)
        if (differs or binding.card_owed) and _is_synced(host, folder, binding):
            found.append(folder)
    return found


def push(host: Host, folder: str) -> bool:
    """Send a folder's edits, and return whether there were any."""
    with host.db.locked(folder, "memory"):
        if binding := _current(host, folder):
            (memory := MemoryFolder(host, folder, binding)).sync(pull=False)
            return memory.has_committed
    return False


def pull(host: Host, folder: str, awaited: str = "") -> None:
    """Push local edits, then make the folder the merge of all hosts'.

    Fails if no commit starts with ``awaited``, the part of an id that a card gave.
    """
    with host.db.locked(folder, "memory"):
        old = host.db.get_fact(fact_of(folder))
        if old and (binding := _current(host, folder)):
            awaited = awaited if binding.key == old.key else ""
            MemoryFolder(host, folder, binding).sync(pull=True, awaited=awaited)


def _current(host: Host, folder: str) -> Binding | None:
    binding = claims.checked(host, folder)
    if binding and claims.is_abandoned(host, folder, binding):
        claims.drop(host, folder)
        return None
    return binding


def _is_synced(host: Host, folder: str, binding: Binding) -> bool:
    is_mirrored = places.is_mirrored(host, folder, binding)
    return is_mirrored and not claims.is_abandoned(host, folder, binding)


def _note_gone(host: Host, folder: str) -> None:
    with host.db.locked(folder, "memory"):
        if binding := host.db.get_fact(fact_of(folder)):
            binding.inode = GONE
            host.db.set_fact(fact_of(folder), binding)
