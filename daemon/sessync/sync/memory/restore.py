"""Bring the memory of a restored session, or of a ref, into the folder that Claude Code reads."""

import os
from collections.abc import Iterable

from msgspec.structs import replace

from sessync.errors import SessionLiveError, SessyncError, local_file_error
from sessync.remap.origin import Origin, describe
from sessync.remap.project import Verdict, compare, is_joined_by
from sessync.store import ref_ends
from sessync.store.objects import MEMORY_SCOPE, SessionObjects
from sessync.sync.local.file_state import signature_of
from sessync.sync.local.host import Host
from sessync.sync.memory import claims, keys, places
from sessync.sync.memory.binding import Binding, bindings, fact_of
from sessync.sync.memory.folder import MemoryFolder, UnsyncableError


def restore_memory(
    host: Host,
    key: str,
    source: Origin,
    cwd: str,
    ref: str = "",
    rules: Iterable[tuple[str, str]] = (),
) -> list[str]:
    """Bring the memory of a session that has been restored to ``cwd``, or of a ref that starts.

    ``key`` is the one that the session names. Returns warnings.
    """
    here = describe(host.settings, cwd, folder="" if cwd else source.folder)
    folder = places.folder_of(host, here)
    if key and not key.isalnum():
        raise SessyncError("The session names a memory that can't exist. Run `sessync check`.")
    if refusal := places.refusal(host, folder, here):
        return [refusal]
    try:
        _send_moved(host, key, folder)
        with host.db.locked(folder, "memory"):
            if ref:
                return _give_to_ref(host, folder, here, ref)
            is_ruled = is_joined_by((*rules, *host.settings.remap), source, here)
            return _give_to_project(host, folder, here, key, source, is_ruled=is_ruled)
    except UnsyncableError as error:
        return [str(error)]
    except PermissionError as error:
        if ref:  # Another ref's notes may still be there.
            raise
        return [str(local_file_error(error))]


def take_up(host: Host, origin: Origin, key: str, source: Origin) -> None:
    """Go on with the memory that a session's stored commit names, as a restore of it would.

    This is for a folder whose binding was lost with the state, or stayed with another store. Its
    project's own key would part it from the hosts that it had shared a memory with.
    """
    here = places.as_it_is_now(host, origin)
    folder = places.folder_of(host, here)
    if not (key.startswith("p") and key.isalnum()):
        return
    with host.db.locked(folder, "memory"):
        new = host.db.get_fact(fact_of(folder))
        if not new or new.store or new.tips:  # It has been synced under its key.
            return
        if new.key == key or new.key != keys.own_key(host, here):
            return
        is_ours = is_joined_by(host.settings.remap, source, here) or _is_one_project(
            host, folder, key, source, here
        )
        if is_ours and not MemoryFolder(host, folder, new).has_taken_in(key):
            claims.save(host, folder, replace(new, key=key))


def _send_moved(host: Host, key: str, folder: str) -> None:
    """Push the last notes from where the project was before it moved."""
    for other, binding in bindings(host).items():
        if binding.key == key and other != folder and not os.path.isdir(binding.project):
            with host.db.locked(other, "memory"):
                latest, files = host.db.get_fact(fact_of(other)), host.claude.memory_files(other)
                if latest and files and signature_of(files) != latest.signature:
                    MemoryFolder(host, other, latest).sync(pull=False)


def _give_to_ref(host: Host, folder: str, here: Origin, ref: str) -> list[str]:
    old = claims.checked(host, folder)
    binding = keys.fitted(host, folder, old, here, ref)
    if not binding.is_shared:
        wanted = Binding(ref_ends.memory_key(host.store, ref), here.root or here.cwd, ref, here)
        return _rebind(host, folder, old, wanted)
    claims.save(host, folder, binding)
    warning = (
        f"Several projects share the memory in {host.claude.memory_dir(folder)}, so it is left as "
        "it is, and the ref has no memory of its own here."
    )
    return [warning]


def _give_to_project(
    host: Host, folder: str, here: Origin, key: str, source: Origin, *, is_ruled: bool
) -> list[str]:
    old, user = claims.checked(host, folder), here
    if not (here.remotes or is_ruled):
        # With no remotes of its own, a directory is of the project whose session it is given.
        user = replace(here, remotes=source.remotes, resolved=source.resolved)
    binding = keys.fitted(host, folder, None if old and old.ref else old, user)
    if not (old and old.key == binding.key) and not binding.is_shared:
        binding.key = keys.own_key(host, here)
    if old and not old.ref:
        claims.save(host, folder, old := binding)

    is_projects = key.startswith("p") and not binding.is_shared and key != binding.key
    if is_projects and (is_ruled or _is_one_project(host, folder, key, source, here)):
        wanted = Binding(key, binding.project, checkout=binding.checkout)
        return _rebind(host, folder, old, wanted)
    return _rebind(host, folder, old, binding) + _left_behind(host, folder, binding, key, source)


def _is_one_project(host: Host, folder: str, key: str, source: Origin, here: Origin) -> bool:
    if not here.remotes:
        return True
    if not source.remotes or compare(source, here) is not Verdict.SAME:
        return False
    # A host on version 0.1 may have given the project another's key.
    return bool(source.resolved) or not claims.is_anothers(host, folder, key, here, source)


def _rebind(host: Host, folder: str, old: Binding | None, wanted: Binding) -> list[str]:
    if old and old.key == wanted.key:
        return MemoryFolder(host, folder, old).sync(pull=True)
    if old and (wanted.ref or old.ref):
        MemoryFolder(host, folder, old).sync(pull=False)
        if not wanted.is_shared:
            _empty(host, folder, old)
        old = None
    elif old:
        warnings = (memory := MemoryFolder(host, folder, old)).sync(pull=True)
        if memory.has_taken_in(wanted.key):  # Or two hosts would swap keys, and stay apart.
            return warnings
    claims.save(host, folder, wanted)
    return MemoryFolder(host, folder, wanted).sync(pull=True, left=old)


def _empty(host: Host, folder: str, old: Binding) -> None:
    for _ in range(5):
        if MemoryFolder(host, folder, old).empty():
            return
        MemoryFolder(host, folder, old).sync(pull=False)
    raise SessionLiveError(
        "Something keeps writing to the project's memory folder, so it can't be given to another "
        "ref. Close Claude Code, then try again."
    )


def _left_behind(host: Host, folder: str, binding: Binding, key: str, source: Origin) -> list[str]:
    """A warning, if the session had a memory that doesn't come with it."""
    start = f"The session's memory on {source.host} was not brought here"
    if not key and source.host and not source.from_sdk and not binding.is_shared:
        remedy = "If autoMemoryDirectory is in the user's settings there, set it here too."
        return [f"{start}, since several projects share it there. {remedy}"]
    if not key.startswith("p") or key == binding.key:
        return []
    if not SessionObjects(host.store, key, MEMORY_SCOPE).listing.segments:
        return []
    if binding.is_shared:
        return [f"{start}, since several projects share {host.claude.memory_dir(folder)}."]
    return [f"{start}, since it may be another project's. A remap rule would join the two."]
