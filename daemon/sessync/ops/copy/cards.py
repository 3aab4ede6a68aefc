"""Copy the cards of a session or a memory. They keep their times, and so lists their order."""

import contextlib

from sessync.backends.base import MissingObjectError
from sessync.errors import DamagedError, NoSuchSessionError
from sessync.ops.copy import parts
from sessync.ops.copy.commits import CommitCopier
from sessync.ops.copy.job import Job
from sessync.store import catalog
from sessync.store.cards import card_for
from sessync.store.catalog import Card, CardName
from sessync.store.commit import with_values
from sessync.store.names import Lineage
from sessync.store.objects import SessionObjects
from sessync.store.tree import settled_conversations


def copy_cards(
    job: Job, copier: CommitCopier, names: list[CardName], there: list[CardName]
) -> tuple[int, list[Card]]:
    """Return how many cards were written, and those whose commits are not in the source.

    A damaged card is left out: cards are a cache.
    """
    filed: dict[str, list[CardName]] = {}
    for name in names:
        filed.setdefault(name.name.rpartition("/")[2].partition("-")[2], []).append(name)
    done = {(n.uploaded, n.updated, n.tip) for n in there if n.name.startswith(catalog.FEED)}
    written, lost = 0, []
    for copies in filed.values():
        name = copies[0]
        if (name.uploaded, name.updated, copier.new_start(name.tip)) in done:
            continue
        if not (found := _read(job, copies)):
            continue
        card, body = found
        if copier.is_copied(card.tip, card.depth):
            _write(job, copier, copies, card, body)
            written += 1
        else:
            lost.append(card)
    return written, lost


def make_cards(job: Job, dest: SessionObjects) -> None:
    """Give cards to a copied session that has none, as when its writer has just replaced them."""
    dest.refresh()
    with contextlib.suppress(NoSuchSessionError, DamagedError):
        for fork in settled_conversations(dest):
            card = card_for(fork.tip, fork.labelled)
            uploaded = min(card.updated, catalog.now_ms(job.dest))
            for name in reversed(catalog.names_for(job.dest, card, uploaded)):
                job.put(name, catalog.encode(card))


def own_card_at(job: Job) -> int:
    """The time of the destination's newest card, if a host wrote it there and no copy did."""
    for head in catalog.parse_names(job.dest.backend.list(catalog.FEED, limit=20).names):
        if not head.is_memory:
            own = parts.cards_in(job.in_source(parts.SESSION, head.token))
            return 0 if any(name.uploaded >= head.uploaded for name in own) else head.uploaded
    return 0


def _read(job: Job, copies: list[CardName]) -> tuple[Card, bytes] | None:
    for name in copies:
        with contextlib.suppress(MissingObjectError, DamagedError):
            body = job.source.backend.get(name.name)
            card = catalog.decode(body)
            if (card.scope, card.tip[:8]) == (name.scope, name.tip):
                return card, body
    return None


def _write(job: Job, copier: CommitCopier, old: list[CardName], card: Card, body: bytes) -> None:
    """The feed's copy goes last, since it tells a later run that the card is done."""
    names, uploaded = [name.name for name in old], old[0].uploaded
    if job.is_rekeyed:
        fields = {
            "id": copier.dest.id if copier.dest.is_memory else card.id,
            "scope": copier.new_lineage(Lineage(card.scope)).scope,
            "tip": copier.new_id(card.tip),
        }
        card = catalog.decode(body := with_values(body, fields))
    if job.is_rekeyed or len(names) < len(catalog.names_for(job.dest, card, uploaded)):
        names = catalog.names_for(job.dest, card, uploaded)
    now = catalog.now_ms(job.dest)
    if now - job.host.settings.follow_days * 86_400_000 < uploaded < job.own_card_at:
        # The destination's followers have read past its place in the feed.
        names.insert(1, catalog.names_for(job.dest, card, now)[0])
    for name in reversed(names):
        job.put(name, body)
