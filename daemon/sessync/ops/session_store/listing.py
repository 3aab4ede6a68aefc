"""The sessions of a project key, from the catalog."""

import msgspec

from sessync.ops.session_store.access import Access
from sessync.remap.origin import Origin, describe
from sessync.remap.project import Verdict, compare
from sessync.store import catalog, lookup
from sessync.store.catalog import CardName
from sessync.store.names import id_of, is_from_files
from sessync.store.store import Cache


class Listed(msgspec.Struct, frozen=True):
    id: str
    mtime: int
    card: CardName
    """The one that was uploaded last."""
    card_is_enough: bool
    """Whether the SDK's summary on that card, if it has one, is the session's."""


def list_under(access: Access, project_key: str, cache: Cache[bytes]) -> list[Listed]:
    """Newest first. Without ``cwd``, this costs no request but the listing of the key's cards."""
    store, keys = access.store, sorted(access.spellings(project_key))
    own = catalog.by_token(name for key in keys for name in lookup.under_key(store, key))
    found = [_listed(access, names) for names in own.values()]
    if directory := access.served_at(project_key):
        here = describe(access.settings, directory)
        found = _without_other_projects(access, found, here, cache)
        nearby = lookup.in_project(store, here, access.settings.remap)
        names = [names[0] for names in nearby if names[0].token not in own]
        served = {
            card.id: Listed(card.id, _mtime(name), name, False)
            for name, card in zip(names, catalog.read_many(store, names), strict=True)
            if card and access.belongs(card.origin, directory)
        }
        found += served.values()
    return sorted(found, key=lambda listed: -listed.mtime)


def _without_other_projects(
    access: Access, found: list[Listed], here: Origin, cache: Cache[bytes]
) -> list[Listed]:
    """A key stands for a path, such as ``/workspace``, which other repositories may have had."""
    if not here.remotes:
        return found
    origins = _origins(access, [listed.card for listed in found], cache)
    others = {
        origin
        for origin in set(origins)
        if origin.remotes and compare(origin, here) is not Verdict.SAME
        if not access.belongs(origin, here.cwd)
    }
    return [listed for listed, origin in zip(found, origins, strict=True) if origin not in others]


def _origins(access: Access, names: list[CardName], cache: Cache[bytes]) -> list[Origin]:
    known = {name: cache.get(name.name) for name in names}
    unread = [name for name in names if not known[name]]
    for name, card in zip(unread, catalog.read_many(access.store, unread), strict=True):
        known[name] = data = msgspec.msgpack.encode(card.origin if card else Origin())
        cache.put(name.name, data, len(name.name) + len(data))
    return [msgspec.msgpack.decode(known[name] or b"", type=Origin) for name in names]


def _listed(access: Access, names: list[CardName]) -> Listed:
    last = max(names, key=lambda name: name.uploaded)
    session_id = id_of(last.token)
    if "." in last.token and (card := catalog.read_many(access.store, [last])[0]):
        session_id = card.id  # A very long id is shortened in names.
    is_latest = last.updated == max(name.updated for name in names)
    return Listed(session_id, max(map(_mtime, names)), last, is_latest)


def _mtime(name: CardName) -> int:
    """A daemon uploads old sessions in any order, so its uploads' times say nothing."""
    return name.uploaded if not is_from_files(name.scope) else min(name.updated, name.uploaded)
