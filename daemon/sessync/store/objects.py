"""Reading and writing the objects of one session, or of one project's memory."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

import msgspec

from sessync.backends.base import MissingObjectError, list_all
from sessync.errors import DamagedError, NewerDataError, UsageError
from sessync.store import commit as codec
from sessync.store.commit import ROOT, Commit, Header
from sessync.store.names import (
    FULL,
    Item,
    Lineage,
    Listing,
    Segment,
    group_scopes,
    id_of,
    is_from_files,
    parse_name,
    project_of,
    token,
)
from sessync.store.store import Cache, Store

T = TypeVar("T")

MEMORY_SCOPE = "m"
_ATTEMPTS = 8
_READ_AHEAD = 64
_FULL_WEIGHT = 8
_FEWEST_ON_A_PAGE = 8


class Node(msgspec.Struct, frozen=True):
    """A commit without its data."""

    id: str
    header: Header
    lineage: Lineage


class Step(msgspec.Struct, frozen=True):
    """A part of a chain: an object's commits, up to and including ``last``."""

    segment: Segment
    last: str


class SessionObjects:
    """A view for one operation on one thread. It lists once, until ``refresh`` is called.

    ``scope`` chooses among sessions that share the id. With ``strict``, the view holds only what
    began under that scope's project key.
    """

    def __init__(
        self,
        store: Store,
        session_id: str,
        scope: str | None = None,
        *,
        strict: bool = False,
        items: list[Item] | None = None,
    ) -> None:
        self.store, self.id, self.scope, self._strict = store, session_id, scope, strict
        self.is_memory = scope == MEMORY_SCOPE
        self.prefix = f"{'memory' if self.is_memory else 'sessions'}/{token(session_id)}/"
        self._items = items
        self._listing: Listing | None = None
        self._frames: Cache[Future[bytes]] = Cache(_READ_AHEAD + 2 * _FULL_WEIGHT)
        self._opened: dict[Segment, list[Commit]] = {}
        """The last object that was read for its headers, since its data is usually wanted next."""

    @property
    def all_items(self) -> list[Item]:
        """Every object under the id, whatever its scope."""
        if self._items is None:
            names = list_all(self.store.backend, self.prefix)
            self._items = list(filter(None, (parse_name(n[len(self.prefix) :]) for n in names)))
        return self._items

    @property
    def listing(self) -> Listing:
        if self._listing is None:
            scopes = self._scopes()
            self._listing = Listing([i for i in self.all_items if i.lineage.scope in scopes])
        return self._listing

    def refresh(self) -> None:
        self._items = self._listing = None

    def sessions(self) -> list["SessionObjects"]:
        """A view of each session with this id. There are several only where tenants share it."""
        groups = group_scopes(item.lineage.scope for item in self.all_items)
        return [self.copy(min(group)) for group in groups]

    def ignore(self, segments: Iterable[Segment]) -> None:
        """Leave damaged objects out of this view, until the next ``refresh``."""
        damaged = set(segments)
        self._listing = Listing([item for item in self.listing.items if item not in damaged])

    def copy(self, scope: str | None = None) -> "SessionObjects":
        """A view that shares the listing, but not the downloads, which go when it does."""
        return SessionObjects(self.store, self.id, scope or self.scope, items=self._items)

    def retry_if_listing_changed(
        self, read: Callable[[], T], *, has_gap: Callable[[T], object] = lambda _: False
    ) -> T:
        """Run a read, again if it failed or found a gap and the listing has changed since.

        A packer removes listed objects, and a listing of several pages can miss what was written
        between two of them.
        """
        for attempts_left in reversed(range(_ATTEMPTS)):
            before = self.all_items
            try:
                result = read()
            except (MissingObjectError, DamagedError) as error:
                self.refresh()
                if attempts_left and self.all_items != before:
                    continue
                if isinstance(error, DamagedError):
                    raise
                raise self.damage("an object is listed but can't be read") from error
            if not attempts_left or not has_gap(result):
                return result
            self.refresh()
            if self.all_items == before:
                return result
        raise AssertionError

    def damage(self, what: str) -> DamagedError:
        return DamagedError(f"{'Memory' if self.is_memory else 'Session'} {self.id}: {what}.")

    def not_landed(self) -> DamagedError:
        return self.damage(
            "a card names commits that are not in the store. If a file syncer copies the store, "
            "they may still come. Otherwise run `sessync check`"
        )

    def write(self, lineage: Lineage, header: Header, payloads: Sequence[bytes]) -> Node:
        commit = codec.build(header, payloads, self.hasher(lineage))
        is_large = len(commit.encoded) >= codec.COMMIT_BYTES // 2
        self.write_segment(lineage, [commit], FULL if is_large else 0)
        return Node(commit.id, header, lineage)

    def write_segment(self, lineage: Lineage, commits: list[Commit], level: int) -> Segment:
        last = commits[-1]
        parent = commits[0].header.parent
        segment = Segment(last.header.depth, len(commits), level, parent, last.id, lineage)
        self.store.put(self.prefix + segment.name, codec.pack(commits))
        if level == 0 and parent != ROOT:
            self.store.recently_written.put(self.prefix + segment.name, commits, len(last.encoded))
        if self._items is not None:
            self._items, self._listing = [*self._items, segment], None
        return segment

    def prefetch(self, segments: Iterable[Segment]) -> None:
        """Start to download as many of these as a reader may hold at once."""
        room = _READ_AHEAD
        for segment in segments:
            if (room := room - _weight(segment)) < 0:
                return
            self._frame(segment)

    def read(self, segment: Segment) -> list[Commit]:
        return self._opened.pop(segment, None) or self._unpack(segment, self._frame(segment))

    def _unpack(self, segment: Segment, frame: Future[bytes]) -> list[Commit]:
        name = self.prefix + segment.name
        try:
            commits = codec.unpack(frame.result(), self.hasher(segment.lineage), segment.tip)
            first, last = commits[0].header, commits[-1]
            found = (last.header.depth, len(commits), first.parent, last.id)
            if found != (segment.depth, segment.count, segment.parent, segment.tip):
                raise DamagedError("its content doesn't match its name")
            for commit in commits:
                known = {record.path for record in commit.header.records} - commit.unknown_paths
                if any(path.startswith("memory/") != self.is_memory for path in known):
                    raise DamagedError("it names a file outside the session's own places")
        except Exception as error:
            self._frames.drop(name)
            self.store.headers.drop(name)
            if isinstance(error, NewerDataError):
                problem = f"object {name} is from a newer sessync. Upgrade sessync to read it"
                raise NewerDataError(str(self.damage(problem))) from error
            if isinstance(error, DamagedError):
                raise self.damage(f"object {name} is damaged ({error})") from error
            raise
        return commits

    def ahead(self, segments: Sequence[Segment]) -> Iterator[Segment]:
        """Yield each segment while the next few download."""
        window: deque[Segment] = deque()
        held = 0
        for segment in segments:
            while window and held + _weight(segment) > _READ_AHEAD:
                held -= _weight(window[0])
                yield window.popleft()
            self._frame(segment)
            window.append(segment)
            held += _weight(segment)
        yield from window

    def has_headers(self, segment: Segment) -> bool:
        return self.store.headers.get(self.prefix + segment.name) is not None

    def nodes(self, segment: Segment) -> list[Node]:
        name = self.prefix + segment.name
        headers = self.store.headers.get(name)
        if headers is None:
            self._opened = {segment: self.read(segment)}
            headers = [(commit.id, commit.header) for commit in self._opened[segment]]
            self.store.headers.put(name, headers, len(headers))
        return [Node(commit_id, header, segment.lineage) for commit_id, header in headers]

    def chain(self, tip: str, depth: int, *, after: int = 0) -> list[Step]:
        """The fewest objects that lead to a commit, from the root or from past depth ``after``.

        Only a branch that hangs from inside a pack makes this read anything.
        """
        segments = sorted(self.listing.segments)
        by_tip = {segment.tip: segment for segment in segments}
        steps = []
        while depth > after:
            segment = by_tip.get(tip) or self._holder(segments, tip, depth)
            if segment is None or not segment.first_depth <= depth <= segment.depth:
                raise self.damage(f"commit {tip[:12]} is missing from the store")
            steps.append(Step(segment, tip))
            tip, depth = segment.parent, segment.first_depth - 1
        if depth == 0 and tip != ROOT:
            raise self.damage("its first commit is missing from the store")
        return steps[::-1]

    def commits(self, steps: Sequence[Step]) -> Iterator[Commit]:
        for step, commits in zip(steps, self._read_all([s.segment for s in steps]), strict=True):
            for commit in commits:
                yield commit
                if commit.id == step.last:
                    break

    def commits_to(self, tip: Node, *, after: int = 0) -> Iterator[Commit]:
        """The commits that lead to a tip, from the root or from past depth ``after``."""
        steps = self.chain(tip.id, tip.header.depth, after=after)
        return (commit for commit in self.commits(steps) if commit.header.depth > after)

    def _read_all(self, segments: Sequence[Segment]) -> Iterator[list[Commit]]:
        """While the caller works on one object, another core unpacks and verifies the next."""
        waiting: deque[Callable[[], list[Commit]]] = deque()
        for segment in self.ahead(segments):
            if waiting and segment not in self._opened:
                frame = self._frame(segment)
                waiting.append(self.store.pool.submit(self._unpack, segment, frame).result)
            else:
                waiting.append(functools.partial(self.read, segment))
            if len(waiting) > 1:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def _holder(self, segments: list[Segment], commit_id: str, depth: int) -> Segment | None:
        """A damaged pack is an error only if no other holds the commit."""
        damage = None
        for segment in (s for s in segments if s.first_depth <= depth < s.depth):
            try:
                if any(node.id == commit_id for node in self.nodes(segment)):
                    return segment
            except DamagedError as error:
                damage = damage or error
        if damage:
            raise damage
        return None

    def _frame(self, segment: Segment) -> Future[bytes]:
        name = self.prefix + segment.name
        frame = self._frames.get(name) or self.store.pool.submit(self.store.backend.get, name)
        self._frames.put(name, frame, _weight(segment))
        return frame

    def hasher(self, lineage: Lineage) -> codec.Hasher:
        """Gives a commit's id from its bytes."""
        return lambda encoded: self.store.digest(f"{self.prefix}{lineage}", encoded)

    def _scopes(self) -> set[str]:
        if self.scope and self._strict:
            return {f"f{project_of(self.scope)}", f"t{project_of(self.scope)}"}
        present = {item.lineage.scope for item in self.all_items}
        if self.scope:
            return next(g for g in group_scopes({*present, self.scope}) if self.scope in g)
        groups = group_scopes(present)
        held = [
            group
            for group in groups
            if Listing([item for item in self.all_items if item.lineage.scope in group]).segments
        ]
        if len(held) > 1 and not is_from_files(min(held[0])):
            choices = ", ".join(f"{self.id}@{min(group)}" for group in held)
            raise UsageError(f"Several project keys have a session of this id. Name one: {choices}")
        return (held or groups or [set()])[0]


def all_objects(
    store: Store, area: str = "sessions", unknown: list[str] | None = None
) -> list[SessionObjects]:
    """Every id under ``sessions`` or ``memory``, already listed, from one pass over the store.

    Names that fit no pattern are added to ``unknown``.
    """
    names = list_all(store.backend, f"{area}/")
    items = _by_folder(names, f"{area}/", [] if unknown is None else unknown)
    scope = MEMORY_SCOPE if area == "memory" else None
    return [SessionObjects(store, id_of(folder), scope, items=own) for folder, own in items.items()]


def listed_together(store: Store, ids: Iterable[str]) -> dict[str, list[Item]]:
    """The objects of as many of these sessions as pages of the whole store list more cheaply.

    Each page starts at the next session that is wanted. In a large store they lie too far apart,
    and are left out for their own listings.
    """
    waiting = deque(sorted((f"sessions/{token(name)}/", name) for name in ids))
    found: dict[str, list[Item]] = {}
    while len(waiting) >= _FEWEST_ON_A_PAGE:
        page, before = store.backend.list("sessions/", after=waiting[0][0]), len(waiting)
        items = _by_folder(page.names, "sessions/", [])
        # The page may end among a session's objects.
        last = page.names[-1].rpartition("/")[0] + "/" if page.more and page.names else "~"
        while waiting and waiting[0][0] < last:
            name = waiting.popleft()[1]
            found[name] = items.get(token(name), [])
        if before - len(waiting) < _FEWEST_ON_A_PAGE:
            break
    return found


def _by_folder(names: Iterable[str], prefix: str, unknown: list[str]) -> dict[str, list[Item]]:
    items: dict[str, list[Item]] = {}
    for name in names:
        folder, _, rest = name.removeprefix(prefix).partition("/")
        if item := parse_name(rest):
            items.setdefault(folder, []).append(item)
        else:
            unknown.append(name)
    return items


def _weight(segment: Segment) -> int:
    return _FULL_WEIGHT if segment.level == FULL else 1
