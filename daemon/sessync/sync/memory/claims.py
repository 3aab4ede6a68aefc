"""Keep each folder's binding true to the projects that use it, and say what was changed."""

import os

import msgspec

from sessync import log
from sessync.claude.files import is_configured
from sessync.remap.origin import Origin, describe
from sessync.remap.project import label
from sessync.sync.local.facts import MEMORY_CARD, WARNING, Fact
from sessync.sync.local.host import Host
from sessync.sync.memory import keys, places
from sessync.sync.memory.binding import MEMORY_WAITING, Binding, bindings, fact_of

_TOLD_SECONDS = 30 * 86400


class _Separation(msgspec.Struct, frozen=True):
    key: str
    message: str
    time: float


_SEPARATED = Fact("memory-separated", _Separation)


def claim(host: Host, folder: str, here: Origin, ref: str = "") -> Binding:
    """Bind a folder for a session at ``here``. The caller holds its lock."""
    old = checked(host, folder)
    binding = keys.fitted(host, folder, old, here, ref)
    if binding is not old:
        save(host, folder, binding)
    return binding


def checked(host: Host, folder: str) -> Binding | None:
    """A folder's binding, once it is known to be no other project's. The caller holds its lock."""
    binding = host.db.get_fact(fact_of(folder))
    if not binding or binding.checkout or binding.ref or not os.path.isdir(binding.project):
        return binding
    here = describe(host.settings, binding.project)
    if not binding.is_shared and is_anothers(host, folder, binding.key, here):
        binding = Binding(keys.own_key(host, here), binding.project)
    binding.checkout = here
    save(host, folder, binding)
    return binding


def is_anothers(host: Host, folder: str, key: str, here: Origin, *kin: Origin) -> bool:
    """Whether version 0.1 gave a project another's memory. That is kept for ``doctor`` to tell."""
    if (known := host.db.get_fact(_SEPARATED.of(folder))) and known.key == key:
        return True
    if not (owner := keys.other_owner(host, key, here, *kin)):
        return False
    message = (
        f"{label(here)} had one memory with another project, {owner.remotes[0]}, and now has its "
        f"own. Nothing was removed, so look in {host.claude.memory_dir(folder)} and in that "
        "project's memory for notes that don't belong, and upgrade sessync on every host."
    )
    log.warning("a project had another's memory, and now has its own; `sessync doctor` says more")
    host.db.set_fact(_SEPARATED.of(folder), _Separation(key, message, host.clock()))
    return True


def separations(host: Host) -> list[str]:
    """What happened to the projects that lately got a memory of their own."""
    found = host.db.facts(_SEPARATED).values()
    return [one.message for one in found if host.clock() - one.time < _TOLD_SECONDS]


def save(host: Host, folder: str, binding: Binding) -> None:
    old = host.db.get_fact(fact_of(folder))
    host.db.set_fact(fact_of(folder), binding)
    if not old or old.key != binding.key:
        host.db.clear_fact(MEMORY_CARD.of(folder))
        host.db.set_fact(MEMORY_WAITING.of(folder), True)  # Other hosts may have some.
        warn(host, folder, _sharing(host, folder, binding))


def warn(host: Host, folder: str, message: str | None) -> None:
    """Set or clear what ``status`` says about a folder."""
    if host.db.update_fact(WARNING.of(folder), message) and message:
        log.warning("a memory folder needs a look; `sessync status` says why")


def renew_warnings(host: Host, named: set[str]) -> None:
    """Say what holds now of each shared folder, and forget refused ones that aren't ``named``."""
    bound = bindings(host)
    for folder in filter(is_configured, host.db.facts(WARNING).keys() - named - bound.keys()):
        warn(host, folder, None)
    for folder, binding in bound.items():
        if binding.is_shared:
            warn(host, folder, _sharing(host, folder, binding))


def is_abandoned(host: Host, folder: str, binding: Binding) -> bool:
    """Whether the settings no longer name a folder that they once did."""
    if not is_configured(folder) or places.is_for_all(host, folder):
        return False
    cwd = binding.checkout.cwd if binding.checkout else binding.project
    if not os.path.isdir(cwd):  # Its settings can't be read, as on a disk that isn't mounted.
        return not os.path.isdir(folder) or (binding.is_shared and not binding.sharers)
    is_named = places.folder_of(host, describe(host.settings, cwd)) == folder
    return not (is_named or places.users_of(host, folder))


def drop(host: Host, folder: str) -> None:
    for fact in (fact_of(folder), MEMORY_WAITING.of(folder), MEMORY_CARD.of(folder)):
        host.db.clear_fact(fact)
    warn(host, folder, None)


def _sharing(host: Host, folder: str, binding: Binding) -> str | None:
    directory = host.claude.memory_dir(folder)
    if binding.is_shared and not places.is_mirrored(host, folder, binding):
        return (
            f"The memory in {directory} isn't synced, since a project that the config leaves out "
            "shares it. Give that project an autoMemoryDirectory of its own."
        )
    if not binding.sharers:
        return None
    paths = list(dict.fromkeys(binding.sharers))
    who = " and ".join(paths) if len(paths) > 1 else f"several projects at {paths[0]}"
    return (
        f"Claude Code keeps one memory for {who}, in {directory}. It is synced apart from each "
        "project's own. To part them, give each an autoMemoryDirectory in its "
        ".claude/settings.local.json. If only one is left, move the notes out of that folder."
    )
