"""How many bytes are stored, from listings alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sessync.backends.base import Backend, pages
from sessync.store.catalog import Card
from sessync.store.names import Marker, group_scopes, parse_name, token
from sessync.store.store import Store

_LISTED_ONE_BY_ONE = 64


def sized(backend: Backend, prefix: str) -> Iterator[tuple[str, int]]:
    """Each name under a prefix, in order, and its size as stored. Give it the bare backend."""
    for page in pages(backend, prefix):
        yield from ((name, page.size_of(name)) for name in page.names)


def session_of(name: str) -> tuple[str, str] | None:
    """The token and scope of the session that an object is part of. A deletion's marker is none."""
    area, _, rest = name.partition("/")
    folder, _, rest = rest.partition("/")
    item = parse_name(rest) if area == "sessions" else None
    if item is None or (isinstance(item, Marker) and item.kind == "deleted"):
        return None
    return folder, item.lineage.scope


def session_sizes(store: Store, backend: Backend, cards: Sequence[Card]) -> list[int]:
    """The bytes of each session's own objects, with every branch and version."""
    tokens = dict.fromkeys(token(card.id) for card in cards)
    listed: Iterable[tuple[str, int]]
    if len(tokens) <= _LISTED_ONE_BY_ONE:
        each = store.map(lambda name: list(sized(backend, f"sessions/{name}/")), tokens)
        listed = (item for items in each for item in items)
    else:
        listed = sized(backend, "sessions/")
    by_scope = defaultdict[str, Counter[str]](Counter)
    for name, size in listed:
        if (owner := session_of(name)) and owner[0] in tokens:
            by_scope[owner[0]][owner[1]] += size

    def size_of(card: Card) -> int:
        own = by_scope[token(card.id)]
        scopes = next(group for group in group_scopes({*own, card.scope}) if card.scope in group)
        return sum(own[scope] for scope in scopes)

    return [size_of(card) for card in cards]
