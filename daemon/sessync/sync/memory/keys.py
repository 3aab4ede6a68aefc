"""Which stored memory a folder has: a project's, a ref's, or one that projects share."""

import itertools
import os
from collections.abc import Iterator

from msgspec.structs import replace

from sessync.claude.files import is_configured
from sessync.claude.folders import folder_name
from sessync.remap import paths
from sessync.remap.origin import Origin, describe
from sessync.remap.project import Verdict, compare, is_joined_by, is_lookalike, is_named_as
from sessync.store import lookup, ref_ends
from sessync.store.store import Store
from sessync.sync.local.host import Host
from sessync.sync.memory.binding import Binding, bindings
from sessync.sync.memory.places import is_for_all, users_of

_CARDS_SEARCHED = 500
_RELATIVES_SEARCHED = 4


def own_key(host: Host, origin: Origin) -> str:
    """The key that a project starts with: by its first remote as written, or else by its place."""
    if not origin.remotes:
        return _project_key(host.store, _place(origin))
    if is_named_as(origin, origin.remotes[0]):
        return _project_key(host.store, origin.remotes[0])
    # It has a template's remote alone, which other projects may have too.
    return _project_key(host.store, _from_template(origin))


def possible_keys(store: Store, origin: Origin) -> Iterator[str]:
    """Every key that any version may have made for this checkout, in one order for every store."""
    places = [origin, *(Origin(cwd=cwd, home=origin.home) for cwd in (origin.cwd, *origin.dirs))]
    names = [*map(_place, places), *origin.remotes]
    for name in [*names, _from_template(origin)] if origin.remotes else names:
        yield _project_key(store, name)
    folders = (origin.memory_dir, origin.folder, folder_name(origin.root or origin.cwd))
    for name in ("", *(_shared_place(folder, origin) for folder in folders)):
        yield _shared_key(store, name)


def fitted(host: Host, folder: str, old: Binding | None, here: Origin, ref: str = "") -> Binding:
    """The binding that a folder needs now that a session at ``here`` uses it. It may be ``old``."""
    here = replace(here, local_id="", dirs=(), branch="", head="")
    project = here.root or here.cwd

    def shared(name: str, *others: str) -> Binding:
        key = _shared_key(host.store, name)
        if old and old.key == key:
            return old if old.checkout else replace(old, checkout=here)
        return Binding(key, project, checkout=here, sharers=(*others, project) if others else ())

    if is_for_all(host, folder):
        return shared("")
    if old and old.is_shared and _is_still_shared(host, folder, old):
        return old if old.checkout else replace(old, checkout=here)
    if not old or old.is_shared:
        users = users_of(host, folder) if is_configured(folder) else []
        if others := {u.root or u.cwd for u in users if compare(u, here) is not Verdict.SAME}:
            return shared(_shared_place(folder, here), *sorted(others))
        key = ref_ends.memory_key(host.store, ref) if ref else own_key(host, here)
        return Binding(key, project, ref, here)

    was = old.checkout or describe(host.settings, old.project)
    if old.ref or _goes_on(host, was, here):
        is_news = _facts(was) != _facts(here) and (here.remotes or not was.remotes)
        return replace(old, project=project, checkout=here) if is_news or not old.checkout else old
    is_one_clone = bool(was.stamp) and was.stamp == here.stamp
    are_both_here = old.project != project and os.path.isdir(old.project)
    if not is_one_clone and (are_both_here or host.claude.memory_files(folder)):
        return shared(_shared_place(folder, here), old.project)
    return Binding(own_key(host, here), project, checkout=here)


def is_plainly_of(host: Host, key: str, origin: Origin) -> bool:
    """Whether a key is one that this checkout would have made, with its remotes or before them."""
    return key in (own_key(host, origin), _project_key(host.store, _place(origin)))


def other_owner(host: Host, key: str, here: Origin, *kin: Origin) -> Origin | None:
    """The other project whose key this is, if version 0.1 mistook it for the one at ``here``.

    A key doesn't say whose it is, so it is sought among this host's projects and the sessions that
    the old rule matched. ``kin`` are checkouts that are known to be of the project.
    """
    if not here.remotes or any(is_plainly_of(host, key, origin) for origin in (here, *kin)):
        return None
    relatives = [here, *kin]
    for origin in _lookalikes(host, relatives):
        is_ours = is_joined_by(host.settings.remap, origin, here) or any(
            compare(origin, relative) is Verdict.SAME for relative in relatives
        )
        if origin.remotes and _project_key(host.store, origin.remotes[0]) == key:
            was_matched = any(is_lookalike(origin, relative) for relative in relatives)
            return origin if was_matched and not is_ours else None
        if is_ours and origin.remotes and all(r.remotes != origin.remotes for r in relatives):
            relatives.append(origin)
    for remote in here.remotes[1:]:
        if _project_key(host.store, remote) == key and not is_named_as(here, remote):
            return Origin(remotes=(remote,))
    return None


def _lookalikes(host: Host, relatives: list[Origin]) -> Iterator[Origin]:
    """The cheapest to find come first. ``relatives`` starts with the one here, and may grow."""
    yield from (copy.header.origin for copy in host.db.at(relatives[0].cwd) if copy.header)
    yield from (describe(host.settings, binding.project) for binding in bindings(host).values())
    for relative in itertools.islice(relatives, _RELATIVES_SEARCHED):
        found = itertools.islice(lookup.in_project(host.store, relative), _CARDS_SEARCHED)
        while cards := lookup.read_cards(host.store, found, limit=32):
            yield from (card.origin for card in cards)


def _goes_on(host: Host, was: Origin, here: Origin) -> bool:
    """Whether the project that had a folder is the one that uses it now."""
    if compare(was, here) is Verdict.SAME or is_joined_by(host.settings.remap, was, here):
        return True
    if was.remotes and here.remotes:
        return False
    has_moved = not os.path.isdir(was.root or was.cwd)
    return has_moved or not here.cwd or bool(host.settings.project_dir_name)


def _is_still_shared(host: Host, folder: str, binding: Binding) -> bool:
    """A folder is free again once it holds no notes, and only one of its projects is left."""
    are_several = sum(map(os.path.isdir, set(binding.sharers))) > 1
    return are_several or bool(host.claude.memory_files(folder))


def _facts(origin: Origin) -> tuple[object, ...]:
    return origin.root, origin.remotes, origin.resolved, origin.stamp


def _project_key(store: Store, name: str) -> str:
    return "p" + store.digest("memory", name)


def _shared_key(store: Store, name: str) -> str:
    return "s" + store.digest("shared memory", name)


def _from_template(origin: Origin) -> str:
    return f"{origin.remotes[0]}\0{os.path.basename(origin.root)}"


def _place(origin: Origin) -> str:
    project = origin.root or origin.cwd
    below_home = paths.relative(project, origin.home)
    parts = paths.identity(project or origin.folder) if below_home is None else ["~", *below_home]
    return "\0".join(parts)


def _shared_place(folder: str, here: Origin) -> str:
    """Equal on hosts that have the folder, or its projects, in one place below the home."""
    if is_configured(folder):
        return _place(Origin(cwd=folder, home=here.home))
    return folder.removeprefix(folder_name(here.home))
