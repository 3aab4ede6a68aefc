"""Which folder holds a project's memory on this host. Only this host's files decide it."""

import os
from pathlib import Path

from msgspec.structs import replace

from sessync.claude.files import is_configured
from sessync.claude.folders import folder_name
from sessync.remap import paths
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, describe, with_repository
from sessync.sync.local.host import Host
from sessync.sync.memory.binding import Binding
from sessync.system.spelling import name_on_disk


def folder_of(host: Host, here: Origin) -> str:
    """Claude Code keeps memory under the main git root, unless ``memory_dir`` names a place.

    ``here`` must have been described just now, and on this host.
    """
    project = here.root or here.cwd
    name = host.settings.project_dir_name or (folder_name(project) if project else here.folder)
    if here.memory_dir:
        inside = paths.relative(here.memory_dir, here.config_dir)
        path = Path(here.memory_dir) if inside is None else host.claude.root.joinpath(*inside)
        above = os.path.realpath(path.parent.parent)
        if path.name != "memory" or above != os.path.realpath(host.claude.projects):
            return os.path.realpath(path)
        name = path.parent.name
    return host.claude.real_folder(name_on_disk(host.claude.projects, name))


def as_it_is_now(host: Host, origin: Origin) -> Origin:
    """Describe a session's directory again. For a removed worktree, describe its main checkout."""
    is_removed = not os.path.isdir(origin.cwd) and os.path.isdir(origin.root)
    here = describe(host.settings, origin.root if is_removed else origin.cwd, folder=origin.folder)
    if os.path.isdir(here.cwd):
        return here
    return replace(with_repository(here, origin), memory_dir=here.memory_dir)


def is_for_all(host: Host, folder: str) -> bool:
    """Whether the user's or the managed settings give this folder to every project."""
    nowhere = describe(host.settings, "")
    return bool(nowhere.memory_dir) and folder_of(host, nowhere) == folder


def users_of(host: Host, folder: str) -> list[Origin]:
    """The directories that Claude Code has been used in, and that have this memory folder."""
    known = (describe(host.settings, cwd) for cwd in host.locator().used_dirs)
    return [here for here in known if folder_of(host, here) == folder]


def is_mirrored(host: Host, folder: str, binding: Binding) -> bool:
    """Whether the config lets the folder be synced. One excluded project keeps a shared one out."""
    settings = host.settings
    if not (settings.include or settings.exclude):
        return True
    users = [describe(settings, binding.project, folder="" if is_configured(folder) else folder)]
    users += users_of(host, folder) if binding.is_shared else []
    return all(is_synced(settings, here) for here in users)


def refusal(host: Host, folder: str, here: Origin) -> str | None:
    """Why a folder that the settings name can't be synced, if it can't."""
    if not is_configured(folder):
        return None
    settings, start = host.settings, f"The memory folder {folder}, from autoMemoryDirectory,"
    own = (settings.home, settings.claude_dir, here.root or here.cwd or settings.home)
    if any(Path(os.path.realpath(path)).is_relative_to(folder) for path in own):
        return (
            f"{start} holds the home, the project or Claude Code's config dir, so it isn't "
            "synced. Name a folder that holds memory alone."
        )
    is_in_config_dir = Path(folder).is_relative_to(os.path.realpath(settings.claude_dir))
    if settings.agent_claude_dir and not (is_in_config_dir or os.path.isdir(folder)):
        return f"{start} is not in this container, so it isn't synced. Mount it at that path."
    return None
