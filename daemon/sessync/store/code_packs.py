"""The git packs of code snapshots. Each is stored as a chain of commits, as a session is."""

import re
from collections.abc import Iterable, Iterator

from sessync.backends.base import MissingObjectError, list_all
from sessync.errors import DamagedError
from sessync.store.code import ID
from sessync.store.commit import Record
from sessync.store.names import Item, Lineage, Segment, is_one_chain, parse_name
from sessync.store.objects import MEMORY_SCOPE, SessionObjects
from sessync.store.store import Store
from sessync.store.writer import CommitWriter, before_root, with_fields

PACKS = "code/packs/"
_NAME = re.compile(rf"{PACKS}({ID})/({ID})/([^/]+)")
_RECORD = Record("pack")


class PackObjects(SessionObjects):
    """The commits that hold one snapshot's pack."""

    def __init__(
        self, store: Store, family: str, snapshot: str, items: list[Item] | None = None
    ) -> None:
        super().__init__(store, snapshot, items=items)
        self.family, self.prefix = family, f"{PACKS}{family}/{snapshot}/"

    def copy(self, scope: str | None = None) -> "PackObjects":
        return PackObjects(self.store, self.family, self.id, self._items)

    def damage(self, what: str) -> DamagedError:
        return DamagedError(f"Code snapshot {self.id}: {what}. Run `sessync check --repair`.")


class Family:
    """A full snapshot's pack and those that build on it, as one listing shows them."""

    def __init__(self, store: Store, family: str, names: Iterable[str] | None = None) -> None:
        self._store, self.id = store, family
        self._segments: dict[str, list[Segment]] = {}
        for name in list_all(store.backend, f"{PACKS}{family}/") if names is None else names:
            if parsed := parse_pack_name(name):
                self._segments.setdefault(parsed[1], []).append(parsed[2])

    @property
    def ids(self) -> list[str]:
        return list(self._segments)

    def has(self, *snapshots: str) -> bool:
        """Whether the names of these packs show no gap. Only ``read`` finds a lost end."""
        found = [sorted(self._segments.get(snapshot, ())) for snapshot in snapshots]
        return all(segments and is_one_chain(segments) for segments in found)

    def names(self, snapshot: str) -> list[str]:
        return [f"{PACKS}{self.id}/{snapshot}/{s.name}" for s in self._segments.get(snapshot, ())]

    def read(self, snapshot: str) -> Iterator[bytes]:
        """A pack in pieces. Raises ``DamagedError`` unless it is whole."""
        objects, is_whole = PackObjects(self._store, self.id, snapshot), False
        try:
            for segment in objects.ahead(self._chain(objects)):
                for commit in objects.read(segment):
                    yield commit.payload
                    is_whole = not commit.header.partial
        except MissingObjectError:
            is_whole = False
        if not is_whole:
            raise objects.damage("a part of its pack is missing")

    def begun_at(self, snapshot: str) -> int:
        """When the upload of a pack began, by the store's clock. 0 if that can't be read."""
        objects = PackObjects(self._store, self.id, snapshot)
        try:
            return objects.nodes(min(self._segments[snapshot]))[0].header.time
        except (MissingObjectError, DamagedError):
            return 0

    def _chain(self, objects: PackObjects) -> list[Segment]:
        if not self.has(objects.id):
            raise objects.damage("its pack is missing")
        return sorted(self._segments[objects.id])


def write(store: Store, family: str, snapshot: str, pieces: Iterable[bytes]) -> None:
    objects = PackObjects(store, family, snapshot)
    base, now = before_root(snapshot, Lineage(MEMORY_SCOPE)), int(store.backend.now() * 1000)
    writer = CommitWriter(objects, base, now, with_fields())
    writer.add_chunks(_RECORD, pieces)
    writer.finish()


def all_families(store: Store, names: Iterable[str] | None = None) -> dict[str, Family]:
    """Every family, from one pass over the store or over ``names``."""
    grouped: dict[str, list[str]] = {}
    for name in list_all(store.backend, PACKS) if names is None else names:
        if parsed := parse_pack_name(name):
            grouped.setdefault(parsed[0], []).append(name)
    return {family: Family(store, family, own) for family, own in grouped.items()}


def parse_pack_name(name: str) -> tuple[str, str, Segment] | None:
    """The family, snapshot and segment that an object's name gives."""
    match = _NAME.fullmatch(name)
    segment = parse_name(match[3]) if match else None
    return (match[1], match[2], segment) if match and isinstance(segment, Segment) else None
