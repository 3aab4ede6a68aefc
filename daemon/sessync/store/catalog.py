"""Cards: small objects that say what a session is, named so that the newest are listed first.

Each card is filed in the feed, in order of upload, and under its project, in order of activity.
Names carry enough to choose among cards, so only those in an answer are downloaded.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from sessync import log
from sessync.backends.base import MissingObjectError, pages
from sessync.claude.summary import Summary
from sessync.errors import DamagedError
from sessync.remap import paths
from sessync.remap.origin import Origin
from sessync.store.names import SCOPE, is_from_files, project_of, token
from sessync.store.objects import MEMORY_SCOPE
from sessync.store.store import Store

FEED = "catalog/feed/"
PROJECTS = "catalog/projects/"
_END_OF_TIME = 10**13 - 1
_FIRST_PAGE = 100
_NAME = re.compile(
    rf".*/\d{{13}}-(\d{{13}})-(\d{{13}})-({SCOPE})-(\w{{8}})-(\w{{8}})-(\w{{8}})-(\w{{12}})-([^/]+)"
)


class Card(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    scope: str
    tip: str
    depth: int
    updated: int
    """The session's last activity by its writer's clock, in epoch milliseconds."""
    origin: Origin
    summary: Summary
    ref: str = ""
    sdk_summary: bytes = b""
    """The Agent SDK's own summary as JSON, on cards that the adapter wrote."""


class CardName(msgspec.Struct, frozen=True):
    name: str
    uploaded: int
    updated: int
    scope: str
    tip: str
    """The first 8 digits."""
    cwd: str
    home_relative: str
    folder: str
    token: str

    @property
    def session(self) -> tuple[str, str]:
        return self.token, project_of(self.scope)

    @property
    def identities(self) -> set[tuple[str, str]]:
        """Two cards are one session's if they share one of these: see ``group_scopes``."""
        return {self.session, (self.token, "")} if is_from_files(self.scope) else {self.session}

    @property
    def is_memory(self) -> bool:
        return self.scope == MEMORY_SCOPE


_decoder = msgspec.msgpack.Decoder(Card)


def now_ms(store: Store) -> int:
    return int(store.backend.now() * 1000)


def moment_of(epoch_ms: int) -> datetime:
    """A stored time, which is untrusted and so may be out of range."""
    return datetime.fromtimestamp(min(max(epoch_ms, 0), 10**13) / 1000, UTC)


def names_for(store: Store, card: Card, uploaded: int) -> list[str]:
    """Where a card is filed, the feed first."""
    origin = card.origin
    updated, uploaded = (max(0, min(time, _END_OF_TIME)) for time in (card.updated, uploaded))
    tail = "-".join(
        [
            f"{uploaded:013}-{updated:013}-{card.scope}-{card.tip[:8]}",
            place_hash(store, origin.cwd),
            home_hash(store, origin),
            project_of(store.scope(origin.folder)),
            token(card.id),
        ]
    )
    names = [f"{FEED}{_END_OF_TIME - uploaded:013}-{tail}"]
    if card.scope != MEMORY_SCOPE:
        prefixes = {name_prefix(store, name) for name in (origin.cwd, origin.folder) if name}
        if project_of(card.scope) != project_of(store.scope(origin.folder)):
            prefixes.add(moved_prefix(card.scope))
        for prefix in sorted(prefixes | set(remote_prefixes(store, origin))):
            names.append(f"{prefix}{_END_OF_TIME - updated:013}-{tail}")
    return names


def encode(card: Card) -> bytes:
    return msgspec.msgpack.encode(card)


def decode(data: bytes) -> Card:
    try:
        return _decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError("a card can't be decoded") from error


def name_prefix(store: Store, path: str) -> str:
    """Projects are filed by their path's last word, which a folder name shares with its cwd."""
    words = re.findall("[A-Za-z0-9]+", path) or [""]
    return f"{PROJECTS}{store.digest('shelf', words[-1].lower(), 16)}/"


def moved_prefix(scope: str) -> str:
    """For sessions that have left the folder or project key that they began under."""
    return f"{PROJECTS}{project_of(scope)}/"


def remote_prefixes(store: Store, origin: Origin) -> dict[str, str]:
    """The shelves of a checkout's subdirectory, each with the remote that it is for.

    Version 0.1 knows those of the remotes as they are written. A clone with none has its own.
    """
    remotes = [*origin.remotes, *origin.resolved] or ([origin.stamp] if origin.stamp else [])
    keys = {"\0".join([remote, *origin.subdir]): remote for remote in remotes}
    return {f"{PROJECTS}{store.digest('remote', key, 16)}/": name for key, name in keys.items()}


def place_hash(store: Store, cwd: str) -> str:
    return store.digest("place", "\0".join(paths.identity(cwd)), 8)


def home_hash(store: Store, origin: Origin) -> str:
    parts = origin.home_relative
    return "00000000" if parts is None else store.digest("home", "\0".join(parts), 8)


def parse_names(names: Iterable[str]) -> list[CardName]:
    matches = filter(None, map(_NAME.fullmatch, names))
    return [
        CardName(m[0], int(m[1]), int(m[2]), m[3], m[4], m[5], m[6], m[7], m[8]) for m in matches
    ]


def by_token(names: Iterable[CardName]) -> defaultdict[str, list[CardName]]:
    grouped = defaultdict(list)
    for name in names:
        grouped[name.token].append(name)
    return grouped


def scan(store: Store, prefix: str, first: int = _FIRST_PAGE) -> Iterator[CardName]:
    """Names in the order they are filed. Pages are requested as the caller gets to them."""
    for page in pages(store.backend, prefix, first=first):
        yield from parse_names(page.names)


def read(store: Store, name: CardName) -> Card | None:
    """``None`` if the card has just been replaced. Raises ``DamagedError`` for a bad one."""
    try:
        card = decode(store.backend.get(name.name))
    except MissingObjectError:
        return None
    if (token(card.id), card.scope, card.tip[:8]) != (name.token, name.scope, name.tip):
        raise DamagedError("a card doesn't match its name")
    return card


def read_many(store: Store, names: Sequence[CardName]) -> list[Card | None]:
    """Like ``read``, but a bad card only warns: cards are a cache, and hold no session's data."""

    def read_or_warn(name: CardName) -> Card | None:
        try:
            return read(store, name)
        except DamagedError:
            log.warning("a card is damaged; `sessync check --repair` rebuilds it", id=name.token)
            return None

    return store.map(read_or_warn, names)
