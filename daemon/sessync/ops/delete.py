"""Delete and prune stored sessions. Local files are left alone."""

from collections.abc import Sequence

from sessync.store import lookup
from sessync.store.catalog import Card
from sessync.store.deletion import delete_session, forget
from sessync.store.objects import Stream
from sessync.sync.find import Query, list_sessions, stream_of
from sessync.sync.local.batch import Outcome, each
from sessync.sync.local.database import Topic
from sessync.sync.local.host import Host


def delete(host: Host, stream: Stream) -> None:
    delete_session(stream)
    _forget(host, [stream])


def inactive(host: Host, since: float, cwd: str | None = None) -> list[Card]:
    """The sessions whose last activity was before ``since``."""
    if cwd is None:
        found = (
            names for names in lookup.newest_first(host.store) if names[0].updated < since * 1000
        )
        return lookup.read_cards(host.store, found)
    return [card for card in list_sessions(host, Query(cwd)) if card.updated < since * 1000]


def prune(host: Host, cards: Sequence[Card], since: float) -> tuple[list[str], Outcome]:
    """Delete those of the sessions that are still inactive, and return their ids."""
    deleted: list[Stream] = []

    def work(card: Card) -> None:
        stream = stream_of(host, card)
        if delete_session(stream, unless_active_since=int(since * 1000)):
            deleted.append(stream.copy())

    outcome = each(host, cards, work, lambda card: card.id, recorded=False)
    _forget(host, deleted)
    return sorted(stream.id for stream in deleted), outcome


def _forget(host: Host, streams: list[Stream]) -> None:
    forget(host.store, streams)
    for stream in streams:
        for topic in (Topic.FORK, Topic.FAILURE, Topic.CARD_WAITING, Topic.HEADERS):
            host.state.note(topic, stream.id, None)
