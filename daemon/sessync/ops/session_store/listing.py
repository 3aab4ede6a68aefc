"""The sessions of a project key, from the catalog."""

from dataclasses import dataclass

from sessync.ops.session_store.access import Access
from sessync.remap.origin import describe
from sessync.store import catalog, lookup
from sessync.store.catalog import CardName
from sessync.store.names import id_of, is_from_files


@dataclass(frozen=True, slots=True)
class Listed:
    id: str
    mtime: int
    card: CardName
    """The one that was uploaded last."""
    card_is_enough: bool
    """Whether the SDK's summary on that card, if it has one, is the session's."""


def list_under(access: Access, project_key: str) -> list[Listed]:
    """Newest first. A key's own sessions cost no request but the listing of its cards."""
    store, own = access.store, dict[str, list[CardName]]()
    for key in sorted(access.spellings(project_key)):
        for name in lookup.under_key(store, key):
            own.setdefault(name.token, []).append(name)
    found = [_listed(access, names) for names in own.values()]
    if directory := access.served_at(project_key):
        here = describe(access.settings, directory)
        nearby = lookup.in_project(store, here, access.settings.remap)
        names = [names[0] for names in nearby if names[0].token not in own]
        served = {
            card.id: Listed(card.id, _mtime(name), name, False)
            for name, card in zip(names, catalog.read_many(store, names), strict=True)
            if card and access.belongs(card.origin, directory)
        }
        found += served.values()
    return sorted(found, key=lambda listed: -listed.mtime)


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
