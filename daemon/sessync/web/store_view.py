"""The store as the page sees it: listed afresh for each request, and downloaded once.

Everything here blocks, and is safe to call from several threads.
"""

import contextlib
import threading
import weakref

import msgspec

from sessync.errors import NoSuchSessionError
from sessync.ops import view
from sessync.ops.view import Checkout
from sessync.store.branches import Branch
from sessync.store.history import SHORT_ID, Row, rows_of
from sessync.store.names import Item
from sessync.store.objects import SessionObjects
from sessync.store.store import Cache
from sessync.store.tree import Tree
from sessync.sync import find as finding
from sessync.sync.local.host import Host

_SESSIONS_KEPT = 4
_VERSIONS_KEPT = 2


class Session(msgspec.Struct, frozen=True):
    """One version of a session. Its files last as long as ``checkout`` is referred to."""

    tree: Tree
    rows: list[Row]
    branch: Branch
    is_usual: bool
    """Whether it is the version that the session's id resumes on this host."""
    local_ids: dict[str, list[str]]
    checkout: Checkout
    fetched: str
    """Names the checkout, to get it again."""
    has_grown: bool
    """The checkout is one that was asked for again, and the branch has gone on since."""


class _Downloads(msgspec.Struct):
    lock: threading.Lock = msgspec.field(default_factory=threading.Lock)
    listed: list[Item] | None = None
    tree: Tree = msgspec.field(default_factory=Tree)
    checkouts: Cache[tuple[Checkout, bytes]] = msgspec.field(
        default_factory=lambda: Cache(_VERSIONS_KEPT)
    )
    """Each with the mark of its conversation."""


class StoreView:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._sessions: Cache[_Downloads] = Cache(_SESSIONS_KEPT)
        self._lock = threading.Lock()

    def session(self, name: str, at: str | None, seen: str = "") -> Session:
        """Of a damaged session, the sound part. ``tree.problems`` then says what is missing.

        The checkout named ``seen`` is used if it is still at hand.
        """
        found = self._resolve(name)
        objects = found.objects
        downloads = self._downloads(objects)
        with downloads.lock:
            if downloads.listed != objects.all_items or downloads.tree.problems:
                downloads.tree, downloads.listed = view.whole_tree(objects), objects.all_items
            tree = downloads.tree
            if not tree.conversations:
                tree.require_sound(objects)
            branch = view.choose_branch(self.host, found, at, tree)
            tips = "-".join(one.tip.id[:SHORT_ID] for one in (branch, *branch.absorbed))
            key = seen if downloads.checkouts.get(seen) else tips
            kept = downloads.checkouts.get(key) or (
                _check_out(objects, branch),
                branch.summary.mark,
            )
            downloads.checkouts.put(key, kept, 1)
        checkout, mark = kept
        usual = view.choose_branch(self.host, finding.Found(objects, objects.id), None, tree)
        held = view.local_ids(self.host, objects, tree.conversations)
        rows = rows_of(tree, ends={*held, branch.tip.id})
        has_grown = mark != branch.summary.mark
        return Session(tree, rows, branch, branch is usual, held, checkout, key, has_grown)

    def _resolve(self, name: str) -> finding.Found:
        try:
            return finding.resolve(self.host, name)
        except NoSuchSessionError:
            self.host.recheck_store()
            if self.host.store.id is None:
                disk = ", and that its disk is mounted" if self.host.directory_store else ""
                raise NoSuchSessionError(
                    f"There is no store at this address. Check the address{disk}. "
                    "`sessync list` shows what a store holds."
                ) from None
            raise

    def _downloads(self, objects: SessionObjects) -> _Downloads:
        key = f"{objects.prefix}{objects.scope}"
        with self._lock:
            downloads = self._sessions.get(key) or _Downloads()
            self._sessions.put(key, downloads, 1)
        return downloads


def _check_out(objects: SessionObjects, branch: Branch) -> Checkout:
    """The files go with the last reference, as a request may outlast the cache's, or at exit."""
    files = contextlib.ExitStack()
    checkout = Checkout(files.enter_context(view.fetched(objects, branch, saved=True)))
    weakref.finalize(checkout, files.close)
    return checkout
