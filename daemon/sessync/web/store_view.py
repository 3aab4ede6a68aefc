"""The store as the page sees it: listed afresh for each request, and downloaded once.

Everything here blocks, and is safe to call from several threads.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

from sessync.ops import view
from sessync.ops.view import Checkout
from sessync.store import lookup
from sessync.store.branches import Branch
from sessync.store.catalog import Card
from sessync.store.history import Row, rows_of
from sessync.store.names import Item, project_of, token
from sessync.store.objects import SessionObjects
from sessync.store.store import Cache
from sessync.store.tree import Tree
from sessync.sync import find as finding
from sessync.sync.local.host import Host

_CARDS_KEPT = 20_000
_CARDS_AT_ONCE = 100
_SESSIONS_KEPT = 4
_VERSIONS_KEPT = 2


@dataclass(frozen=True, slots=True)
class Session:
    """One version of a session. Its files last as long as ``checkout`` is referred to."""

    tree: Tree
    rows: list[Row]
    branch: Branch
    is_usual: bool
    """Whether it is the version that the session's id resumes on this host."""
    local_ids: dict[str, list[str]]
    checkout: Checkout


@dataclass(slots=True)
class _Downloads:
    lock: threading.Lock = field(default_factory=threading.Lock)
    listed: list[Item] | None = None
    tree: Tree = field(default_factory=Tree)
    checkouts: Cache[Checkout] = field(default_factory=lambda: Cache(_VERSIONS_KEPT))


class StoreView:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._cards: Cache[Card] = Cache(_CARDS_KEPT)
        self._sessions: Cache[_Downloads] = Cache(_SESSIONS_KEPT)
        self._lock = threading.Lock()

    def cards(self) -> Iterator[Card]:
        """Newest first, and read only as far as the caller goes."""
        self.host.recheck_store()
        store = self.host.store
        found = lookup.newest_first(store)
        while batch := {_key(names): names for names in itertools.islice(found, _CARDS_AT_ONCE)}:
            unread = {names[0].session: k for k, names in batch.items() if not self._cards.get(k)}
            for card in lookup.read_cards(store, [batch[key] for key in unread.values()]):
                self._cards.put(unread[token(card.id), project_of(card.scope)], card, 1)
            yield from filter(None, map(self._cards.get, batch))

    def session(self, name: str, at: str | None) -> Session:
        """Of a damaged session, the sound part. ``tree.problems`` then says what is missing."""
        found = finding.resolve(self.host, name)
        objects = found.objects
        downloads = self._downloads(objects)
        with downloads.lock:
            if downloads.listed != objects.all_items or downloads.tree.problems:
                downloads.tree, downloads.listed = view.whole_tree(objects), objects.all_items
            tree = downloads.tree
            if not tree.conversations:
                tree.require_sound(objects)
            branch = view.choose_branch(self.host, found, at, tree)
            key = " ".join(one.tip.id for one in (branch, *branch.absorbed))
            checkout = downloads.checkouts.get(key) or _check_out(objects, branch)
            downloads.checkouts.put(key, checkout, 1)
        usual = view.choose_branch(self.host, finding.Found(objects, objects.id), None, tree)
        held = view.local_ids(self.host, objects, tree.conversations)
        rows = rows_of(tree, ends={*held, branch.tip.id})
        return Session(tree, rows, branch, branch is usual, held, checkout)

    def _downloads(self, objects: SessionObjects) -> _Downloads:
        key = f"{objects.prefix}{objects.scope}"
        with self._lock:
            downloads = self._sessions.get(key) or _Downloads()
            self._sessions.put(key, downloads, 1)
        return downloads


def _key(names: lookup.Found) -> str:
    """A card that changes gets a new name, so what is kept under this never goes stale."""
    return " ".join(name.name for name in names)


def _check_out(objects: SessionObjects, branch: Branch) -> Checkout:
    """The files go with the last reference, as a request may outlast the cache's, or at exit."""
    files = contextlib.ExitStack()
    checkout = Checkout(files.enter_context(view.fetched(objects, branch)))
    weakref.finalize(checkout, files.close)
    return checkout
