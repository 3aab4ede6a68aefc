"""Remove the code that no stored session needs: entries first, then packs, then links."""

import contextlib
import itertools
from collections.abc import Collection, Iterable

import msgspec

from sessync.backends.base import MissingObjectError
from sessync.errors import DamagedError
from sessync.store import code
from sessync.store.code import EntryName, Link
from sessync.store.code_packs import Family, all_families
from sessync.store.names import id_of, token
from sessync.store.objects import SessionObjects
from sessync.store.store import Store

_UPLOAD_MS = 86_400_000
"""For so long, a pack that no entry needs may be one whose entry is still to come."""


class Unused(msgspec.Struct):
    links: set[Link] = msgspec.field(default_factory=set)
    """Those of sessions that are gone."""
    entries: set[EntryName] = msgspec.field(default_factory=set)
    checkouts: set[str] = msgspec.field(default_factory=set)
    """Those that no session refers to any more."""
    families: set[str] = msgspec.field(default_factory=set)
    """Where packs may be left that nothing needs."""

    @property
    def snapshots(self) -> int:
        return len({name.snapshot for name in self.entries})


def remove_unused(store: Store, session_ids: Iterable[str]) -> None:
    """Remove what only these deleted sessions referred to."""
    tokens, links = set(map(token, session_ids)), code.links(store)
    theirs = {link.checkout for link in links if link.token in tokens}
    if theirs:
        names = [n for own in store.map(lambda c: code.entries(store, c), theirs) for n in own]
        links = [link for link in code.links(store) if link.checkout in theirs]
        remove(store, _unused(store, names, links))


def find_unused(store: Store, replaced_before: float) -> Unused:
    """All code without a session, and what a checkout replaced before that time. Writes nothing."""
    names = code.entries(store)  # Before the links, which are written first.
    unused = _unused(store, names, code.links(store))
    for newer, name in itertools.pairwise(names):
        if newer.checkout == name.checkout and newer.time < replaced_before * 1000:
            unused.entries.add(name)
    named = {(name.family, name.snapshot) for name in names}
    for family in all_families(store).values():
        if any((family.id, snapshot) not in named for snapshot in family.ids):
            unused.families.add(family.id)
    return unused


def remove(store: Store, unused: Unused) -> None:
    """Remove these entries and links, and the packs that no other entry needs."""
    _remove_entries(store, unused)
    families = unused.families | {name.family for name in unused.entries}
    listed = store.map(lambda family: Family(store, family), families)
    kept = code.entries(store) if families else []
    for family in listed:
        gone = {name.snapshot for name in unused.entries if name.family == family.id}
        _remove_packs(store, family, [name for name in kept if name.family == family.id], gone)
    # A copy that went on has been stored again meanwhile, under a link of the same name.
    alive = _stored(store, {link.token for link in unused.links})
    store.backend.delete([link.name for link in unused.links if link.token not in alive])


def _unused(store: Store, names: list[EntryName], links: list[Link]) -> Unused:
    alive = _stored(store, {link.token for link in links})
    checkouts = {name.checkout for name in names}
    checkouts -= {link.checkout for link in links if link.token in alive}
    entries = {name for name in names if name.checkout in checkouts}
    return Unused({link for link in links if link.token not in alive}, entries, checkouts)


def _stored(store: Store, tokens: Collection[str]) -> set[str]:
    def is_stored(name: str) -> bool:
        return any(map(code.keeps_code, SessionObjects(store, id_of(name)).sessions()))

    return {name for name, kept in zip(tokens, store.map(is_stored, tokens), strict=True) if kept}


def _remove_entries(store: Store, unused: Unused) -> None:
    """A writer links and then looks for its entry. This deletes and then looks for links."""
    newest = {n.checkout: n for n in sorted(unused.entries) if n.checkout in unused.checkouts}

    def read(name: EntryName) -> bytes | None:
        with contextlib.suppress(MissingObjectError, DamagedError):
            return store.backend.get(name.name)
        return None

    bodies = dict(zip(newest, store.map(read, newest.values()), strict=True))
    store.backend.delete([name.name for name in unused.entries])
    links = [link for link in code.links(store) if link.checkout in newest] if newest else []
    alive = _stored(store, {link.token for link in links})
    for checkout in {link.checkout for link in links if link.token in alive}:
        if body := bodies[checkout]:
            store.put(newest[checkout].name, body)


def _remove_packs(store: Store, family: Family, kept: list[EntryName], gone: set[str]) -> None:
    try:
        entries = store.map(lambda name: code.read_entry(store, name), kept)
    except DamagedError:  # It may need any of them.
        return
    needed = {snapshot for entry in entries if entry for snapshot in entry.chain}
    long_ago = store.backend.now() * 1000 - _UPLOAD_MS
    doomed = [
        snapshot
        for snapshot in family.ids
        if snapshot not in needed
        if snapshot in gone or (gone and not kept) or family.begun_at(snapshot) < long_ago
    ]
    store.backend.delete([name for snapshot in doomed for name in family.names(snapshot)])
