"""Find sessions in the catalog, at a cost that follows the size of the answer."""

import functools
import heapq
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from sessync.claude.summary import with_newest_labels
from sessync.errors import DamagedError, NoSuchSessionError, UsageError
from sessync.remap import paths
from sessync.remap.origin import Origin
from sessync.remap.project import is_named_as
from sessync.store import catalog
from sessync.store.catalog import Card, CardName
from sessync.store.names import SCOPE, id_of, project_of, token
from sessync.store.objects import SessionObjects
from sessync.store.store import Store

Found = list[CardName]
"""The cards of one session, the one with its latest activity first."""

_BATCH = 64


def newest_first(store: Store, feed: Iterable[CardName] | None = None) -> Iterator[Found]:
    """Every session by last activity. A time in the future counts as the time of upload."""
    waiting: list[tuple[int, int, int, str, CardName]] = []
    cards: dict[str, Found] = {}
    done: set[tuple[str, str]] = set()

    def release(down_to: int) -> Iterator[Found]:
        while waiting and -waiting[0][0] >= down_to:
            name = heapq.heappop(waiting)[-1]
            if done.isdisjoint(name.identities):
                own = (other for other in cards[name.token] if other.identities & name.identities)
                yield [name, *(other for other in own if other is not name)]
            done.update(name.identities)

    for name in catalog.scan(store, catalog.FEED) if feed is None else feed:
        # No card further down the feed can have been active after this one was uploaded.
        yield from release(name.uploaded + 1)
        if not name.is_memory:
            cards.setdefault(name.token, []).append(name)
            rank = min(name.updated, name.uploaded)
            heapq.heappush(waiting, (-rank, -name.updated, -name.uploaded, name.name, name))
    yield from release(0)


def in_project(
    store: Store,
    here: Origin,
    rules: Iterable[tuple[str, str]] = (),
    is_crowded: Callable[[], bool] = lambda: False,
) -> Iterator[Found]:
    """The sessions that may belong at ``here.cwd``, by last activity. Their cards decide.

    Other projects may fill the shelf of a template or of a path such as ``/workspace``. Those are
    read no further once the caller says that it ``is_crowded``.
    """
    back = [paths.PathMap([(target, source)])(here.cwd) for source, target in rules]
    mapped = {catalog.place_hash(store, place) for place in back if place}
    hashes = {catalog.place_hash(store, here.cwd), *mapped}
    home = catalog.home_hash(store, here) if here.home_relative is not None else None

    def until_crowded(names: Iterator[CardName]) -> Iterator[CardName]:
        return itertools.takewhile(lambda _: not (here.remotes and is_crowded()), names)

    sources: list[Iterator[CardName]] = []
    by_remote = catalog.remote_prefixes(store, here)
    by_name = sorted({catalog.name_prefix(store, p) for p in (here.cwd, *back) if p})
    scans = _begun(store, [*by_remote, *by_name])
    for prefix, remote in by_remote.items():
        names = scans[prefix]
        sources.append(names if is_named_as(here, remote) else until_crowded(names))
    for prefix in by_name:
        names = scans[prefix] if mapped else until_crowded(scans[prefix])
        sources.append(filter(lambda n: n.cwd in hashes or n.home_relative == home, names))
    return by_session(heapq.merge(*sources, key=lambda name: -name.updated))


def _begun(store: Store, prefixes: list[str]) -> dict[str, Iterator[CardName]]:
    """A scan of each shelf. Their first pages are requested side by side."""

    def begin(prefix: str) -> Iterator[CardName]:
        names = catalog.scan(store, prefix)
        return itertools.chain(list(itertools.islice(names, 1)), names)

    return dict(zip(prefixes, store.map(begin, prefixes), strict=True))


def under_key(store: Store, project_key: str) -> Iterator[CardName]:
    """The cards of the sessions that began under an SDK project key or a folder of that name."""
    scope = store.scope(project_key)
    prefixes = (catalog.name_prefix(store, project_key), catalog.moved_prefix(scope))
    scans = (catalog.scan(store, prefix, first=1000) for prefix in prefixes)
    names = heapq.merge(*scans, key=lambda name: -name.updated)
    return (name for name in names if project_of(name.scope) == project_of(scope))


def by_session(names: Iterable[CardName]) -> Iterator[Found]:
    """Group names that come in order of activity. A rename's card ties with the one before it."""
    seen: set[tuple[str, str]] = set()
    for _, tied in itertools.groupby(names, lambda name: name.updated):
        for name in sorted(tied, key=lambda name: -name.uploaded):
            if seen.isdisjoint(name.identities):
                yield [name]
            seen |= name.identities


def read_cards(
    store: Store,
    found: Iterable[Found],
    *,
    limit: int | None = None,
    keep: Callable[[Card], bool] | None = None,
    read: Callable[[Sequence[CardName]], list[Card | None]] | None = None,
) -> list[Card]:
    """One card for each session, with the newest title and tag among its cards.

    ``read`` stands in for ``catalog.read_many``, as a cache does.
    """
    found, read = iter(found), read or functools.partial(catalog.read_many, store)
    cards: list[Card] = []
    passed_over = 0
    while limit is None or len(cards) < limit:
        # Batches grow with what a filter turns down, so one that keeps all costs nothing more.
        size = _BATCH if limit is None else max(limit - len(cards), min(passed_over, _BATCH))
        batch = [
            list(dict.fromkeys([names[0], max(names, key=lambda name: name.uploaded)]))
            for names in itertools.islice(found, size)
        ]
        if not batch:
            break
        bodies = iter(read([name for names in batch for name in names]))
        for names in batch:
            own = list(filter(None, itertools.islice(bodies, len(names))))
            own = own or _again(store, names[0])
            if own and (keep is None or keep(combine(own))):
                cards.append(combine(own))
            else:
                passed_over += 1
    return list({(card.id, project_of(card.scope)): card for card in cards}.values())[:limit]


def find_session(store: Store, text: str) -> SessionObjects:
    """The session with this id, or the only one that starts so. ``ID@SCOPE`` names a tenant's."""
    match = re.fullmatch(rf"(.+?)(?:@({SCOPE}))?", text.strip(), re.DOTALL)
    if not match:
        raise UsageError("The session id is empty. `sessync list` shows the ids.")
    wanted, scope = match[1], match[2]
    for spelling in dict.fromkeys([wanted, wanted.lower()]):
        objects = SessionObjects(store, spelling, scope)
        if objects.all_items:
            return objects
        folders = store.backend.list(f"sessions/{token(spelling)}", shallow=True, limit=20).names
        stored = [SessionObjects(store, id_of(folder), scope) for folder in folders]
        if len(stored) > 1:
            stored = [objects for objects in stored if objects.listing.segments]
        if len(stored) > 1:
            ids = ", ".join(objects.id for objects in stored[:3])
            raise UsageError(f"Several ids start with {wanted!r}, such as {ids}. Give more of it.")
        if stored:
            return stored[0]
    for name in catalog.scan(store, catalog.FEED, first=1000):
        if name.token.startswith(token(wanted)) and not name.is_memory:
            raise missing_data(name.token)
    raise NoSuchSessionError(
        f"No session {wanted!r} is in the store. `sessync list` shows the ids."
    )


def missing_data(session_id: str) -> DamagedError:
    return DamagedError(
        f"Session {session_id} is in the catalog, but its objects are gone. "
        "Run `sessync check --repair` on a host that still has it."
    )


def _again(store: Store, gone: CardName) -> list[Card]:
    """A busy session's card may be replaced between the listing and the download."""
    recent = catalog.parse_names(store.backend.list(catalog.FEED, limit=100).names)
    newer = [n for n in recent if n.session == gone.session and n.uploaded > gone.uploaded]
    return list(filter(None, catalog.read_many(store, newer[:1])))


def combine(cards: list[Card]) -> Card:
    """The first of a session's cards, with the newest title and tag among them."""
    summary = functools.reduce(with_newest_labels, (card.summary for card in cards))
    return replace(cards[0], summary=summary, ref=cards[0].ref or cards[-1].ref)
