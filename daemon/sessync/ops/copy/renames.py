"""What the keyed hashes of folders, projects and refs become under another key.

A hash doesn't say what it is of. So each name that a header, a card, a ref or this host knows is
hashed under both keys, and the cheapest places are searched first.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from sessync.backends.base import MissingObjectError
from sessync.claude.folders import folder_name
from sessync.errors import DamagedError
from sessync.ops.copy import parts
from sessync.ops.copy.budget import Budget, content_size
from sessync.ops.copy.inventory import Inventory, Side
from sessync.ops.copy.ledger import Ledger
from sessync.remap.origin import Origin, describe
from sessync.store import catalog, ref_ends, refs
from sessync.store.commit import ROOT
from sessync.store.names import project_of
from sessync.store.objects import MEMORY_SCOPE
from sessync.store.store import Store
from sessync.sync.local.batch import each
from sessync.sync.local.host import Host
from sessync.sync.memory.binding import bindings
from sessync.sync.memory.keys import possible_keys


class Renames:
    """What can't be worked out stays as it is. Safe to share between threads."""

    def __init__(self, host: Host, dest: Store, inventory: Inventory, ledger: Ledger) -> None:
        self._host, self._source, self._dest = host, host.store, dest
        self._inventory, self._ledger = inventory, ledger
        self._is_same = self._source.key == dest.key
        self._known: dict[str, str] = {}
        self._noted: set[str] = set()
        """The memory keys whose new ones the ledger has."""
        self._searching = threading.Lock()
        self._searched: set[Callable[[], None]] = set()

    def learn(self, origin: Origin, ref: str = "") -> None:
        """Work out every scope and memory key that a commit from ``origin`` may name."""

        def hashes(store: Store) -> Iterator[str]:
            places = (origin.cwd, origin.root, *origin.dirs)
            for folder in dict.fromkeys([origin.folder, *map(folder_name, places)]):
                yield project_of(store.scope(folder))
            yield from possible_keys(store, origin)
            yield from [ref_ends.memory_key(store, ref)] if ref else ()

        if not self._is_same:
            self._known.update(zip(hashes(self._source), hashes(self._dest), strict=True))

    def scope(self, old: str, origin: Origin | None = None, *, search: bool = True) -> str:
        if self._is_same or old == MEMORY_SCOPE:
            return old
        if origin and project_of(old) not in self._known:
            self.learn(origin)
        searches = (self._search_host, self._search_cards) if search else ()
        return old[0] + self._find(project_of(old), *searches)

    def memory(self, old: str, origin: Origin | None = None, ref: str = "") -> str:
        if self._is_same or not old:
            return old
        if origin and old not in self._known:
            self.learn(origin, ref)
        if old in self._noted and old in self._known:
            return self._known[old]
        earlier = self._ledger.recall(old).get(old)
        if earlier not in (None, old):
            self._known[old] = earlier
        searches = [self._search_host, self._search_refs if old[0] == "r" else self._search_cards]
        new = self._find(old, *searches, *(() if earlier else [self._search_roots]))
        if new != earlier:
            self._ledger.note(old, {old: new})
        self._noted.update([old] if new != old else ())
        return new

    def _find(self, old: str, *searches: Callable[[], None]) -> str:
        for search in searches:
            if old in self._known:
                break
            with self._searching:
                if old not in self._known and search not in self._searched:
                    search()
                    self._searched.add(search)
        return self._known.get(old, old)

    def _search_host(self) -> None:
        host = self._host
        for binding in bindings(host).values():
            self.learn(binding.checkout or describe(host.settings, binding.project), binding.ref)
        for cwd in host.locator().used_dirs:
            self.learn(describe(host.settings, cwd))

    def _search_refs(self) -> None:
        def read_ref(subject: str) -> None:
            names = self._inventory.part(Side.SOURCE, parts.REF, subject).sizes
            self.learn(Origin(), refs.name_of(self._source, refs.parse_entries(list(names))[0]))

        def read_end(subject: str) -> None:
            for name in self._inventory.part(Side.SOURCE, parts.END, subject).sizes:
                self.learn(Origin(), ref_ends.read(self._source, name).ref)

        self._each(parts.REF, read_ref)
        self._each(parts.END, read_end)

    def _search_cards(self) -> None:
        """Read one card for each place that the cards' names tell apart."""
        seen: set[int] = set()

        def read(subject: str) -> None:
            for name in parts.cards_in(self._inventory.part(Side.SOURCE, parts.SESSION, subject)):
                place = hash((name.name.rpartition("/")[0], name.cwd, name.home_relative))
                if place not in seen and (card := catalog.read(self._source, name)):
                    seen.add(place)
                    self.learn(card.origin, card.ref)

        self._each(parts.SESSION, read)

    def _search_roots(self) -> None:
        """A project that has moved, or changed its remote, is named only by older commits."""
        budget = Budget()  # Threads that wait for this search hold the job's.

        def read(kind: str, subject: str) -> None:
            part = self._inventory.part(Side.SOURCE, kind, subject)
            objects = parts.objects_in(self._source, part)
            for view in [objects] if objects.is_memory else objects.sessions():
                for root in (s for s in view.listing.segments if s.parent == ROOT):
                    with budget.holding(content_size(root, part.sizes[view.prefix + root.name])):
                        headers = [commit.header for commit in view.copy().read(root)]
                    for origin, ref in {(header.origin, header.ref) for header in headers}:
                        self.learn(origin, ref)

        self._each(parts.SESSION, lambda subject: read(parts.SESSION, subject))
        self._each(parts.MEMORY, lambda subject: read(parts.MEMORY, subject))

    def _each(self, kind: str, read: Callable[[str], None]) -> None:
        def attempt(subject: str) -> None:
            with contextlib.suppress(MissingObjectError, DamagedError):  # Its own rule reports it.
                read(subject)

        for batch in self._inventory.subjects(Side.SOURCE, kind):
            for error in each(self._host, batch, attempt, str, recorded=None).failed.values():
                raise error
