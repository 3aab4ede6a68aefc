"""Mirror, restore and merge the ``memory/`` folder that a project's sessions share."""

from sessync import log
from sessync.claude.folders import folder_name
from sessync.errors import SessionLiveError, SessyncError, local_file_error
from sessync.remap import paths
from sessync.remap.origin import Origin, describe
from sessync.sync.local.facts import (
    STORE_ID,
    WARNING,
    Fact,
)
from sessync.sync.local.file_state import signature_of
from sessync.sync.local.host import Host
from sessync.sync.memory.folder import (
    GONE,
    MEMORY,
    MEMORY_WAITING,
    Binding,
    MemoryFolder,
    UnsyncableError,
)
from sessync.system.spelling import name_on_disk

JOB = Fact("ref", dict[str, object])
"""Set for each ref whose job has started on this host."""


def folder_of(host: Host, origin: Origin) -> str:
    """Claude Code keeps memory under the main git root, also for subdirectories and worktrees."""
    project = origin.root or origin.cwd
    name = host.settings.project_dir_name or (folder_name(project) if project else origin.folder)
    return host.claude.real_folder(name_on_disk(host.claude.projects, name))


def bind(host: Host, origin: Origin, *, ref: str = "") -> str:
    """Return the key of the memory that a session here uses, and start to track its folder."""
    folder, project = folder_of(host, origin), origin.root or origin.cwd
    binding = host.db.get_fact(MEMORY.of(folder))
    if binding is None:
        # A session keeps its ref on any host, but only a job's own memory belongs to the ref.
        ref = ref if ref and host.db.get_fact(JOB.of(ref)) is not None else ""
        with host.db.locked(folder, "memory"):
            binding = host.db.get_fact(MEMORY.of(folder))
            binding = binding or Binding(_key(host, origin, ref), project, ref)
            host.db.set_fact(MEMORY.of(folder), binding)
            host.db.set_fact(MEMORY_WAITING.of(folder), True)  # Other hosts may have some.
    if project and binding.project not in ("", project) and not host.settings.project_dir_name:
        message = f"{binding.project} and {project} have one folder name, so they share one memory."
        if host.db.get_fact(WARNING.of(folder)) is None:
            log.warning("two projects share a memory folder; `sessync status` names them")
            host.db.set_fact(WARNING.of(folder), message)
    return binding.key


def bindings(host: Host) -> dict[str, Binding]:
    return host.db.facts(MEMORY)


def changed(host: Host, *, ref: str = "", only: str = "") -> list[str]:
    """The folders whose memory differs from its state, among a ``ref``'s or the ``only`` one."""
    store_id, found = host.db.get_fact(STORE_ID), []
    for folder, binding in bindings(host).items():
        if only not in ("", folder) or ref not in ("", binding.ref):
            continue
        try:
            files = host.claude.memory_files(folder)
        except OSError:
            found += [folder] if binding.is_synced(host, folder) else []  # A push names the cause.
            continue
        if files is None:
            if binding.hashes and binding.inode != GONE:
                _note_gone(host, folder)
            continue
        differs = (binding.signature, binding.store) != (signature_of(files), store_id)
        if (differs or binding.card_owed) and binding.is_synced(host, folder):
            found.append(folder)
    return found


def push(host: Host, folder: str) -> bool:
    """Send a folder's edits, and return whether there were any."""
    with host.db.locked(folder, "memory"):
        if binding := host.db.get_fact(MEMORY.of(folder)):
            (memory := MemoryFolder(host, folder, binding)).sync(pull=False)
            return memory.has_committed
    return False


def pull(host: Host, folder: str, awaited: str = "") -> None:
    """Push local edits, then make the folder the merge of all hosts'.

    Fails if no commit starts with ``awaited``, the part of an id that a card gave.
    """
    with host.db.locked(folder, "memory"):
        if binding := host.db.get_fact(MEMORY.of(folder)):
            MemoryFolder(host, folder, binding).sync(pull=True, awaited=awaited)


def restore_memory(host: Host, key: str, source: Origin, cwd: str, ref: str = "") -> list[str]:
    """Bring the memory of a session that has been restored to ``cwd``, or of a ref that starts."""
    here = describe(host.settings, cwd, folder="" if cwd else source.folder)
    folder, project = folder_of(host, here), here.root or cwd
    unrelated = here.remotes and not set(here.remotes) & set(source.remotes)
    if key.startswith("r") and not ref:
        # A ref's memory stays with the ref. Bound to its own now, this folder never joins it.
        bound = host.db.get_fact(MEMORY.of(folder))
        key = bound.key if bound else _key(host, here, "")
    elif ref or unrelated or not key:
        key = _key(host, here, ref)
    if not key.isalnum():
        raise SessyncError("The session names a memory that can't exist. Run `sessync check`.")
    try:
        with host.db.locked(folder, "memory"):
            return _rebind(host, folder, Binding(key, project, ref))
    except UnsyncableError as error:
        return [str(error)]
    except PermissionError as error:
        if ref:  # Another ref's notes may still be there.
            raise
        return [str(local_file_error(error))]


def _rebind(host: Host, folder: str, wanted: Binding) -> list[str]:
    old = host.db.get_fact(MEMORY.of(folder))
    if old and old.key == wanted.key:
        return MemoryFolder(host, folder, old).sync(pull=True)
    if old:
        MemoryFolder(host, folder, old).sync(pull=False)
        if wanted.ref or old.ref:
            _empty(host, folder, old)
    return MemoryFolder(host, folder, wanted).sync(pull=True)


def _empty(host: Host, folder: str, old: Binding) -> None:
    for _ in range(5):
        if MemoryFolder(host, folder, old).empty():
            return
        MemoryFolder(host, folder, old).sync(pull=False)
    raise SessionLiveError(
        "Something keeps writing to the project's memory folder, so it can't be given to another "
        "ref. Close Claude Code, then try again."
    )


def _note_gone(host: Host, folder: str) -> None:
    with host.db.locked(folder, "memory"):
        if binding := host.db.get_fact(MEMORY.of(folder)):
            binding.inode = GONE
            host.db.set_fact(MEMORY.of(folder), binding)


def _key(host: Host, origin: Origin, ref: str) -> str:
    if ref:
        return "r" + host.store.digest("memory of a ref", ref)
    project = origin.root or origin.cwd
    below_home = paths.relative(project, origin.home)
    place = (
        ["~", *below_home] if below_home is not None else paths.identity(project or origin.folder)
    )
    return "p" + host.store.digest(
        "memory", origin.remotes[0] if origin.remotes else "\0".join(place)
    )
