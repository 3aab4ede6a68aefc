"""When a mirrored session's card is written, and what it says."""

import contextlib

import msgspec

from sessync.backends.base import MissingObjectError
from sessync.claude.summary import Summary, with_newest_labels
from sessync.errors import DamagedError
from sessync.store import cards
from sessync.store.names import without_packed
from sessync.store.objects import SessionObjects
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState

CARD_SECONDS = 30
_TURN_CARD_SECONDS = 3
_BRANCHES_READ = 16


def is_due(host: Host, tracked: SessionState) -> bool:
    """For a session that is still being written."""
    now = host.clock()
    turn_ended = tracked.summary.turn_ended and abs(now - tracked.card_at) >= _TURN_CARD_SECONDS
    return turn_ended or not tracked.card_at or abs(now - tracked.card_owed_at) >= CARD_SECONDS


def announce(host: Host, objects: SessionObjects, tracked: SessionState) -> None:
    tip = tracked.node
    # A stub beside other branches is not what the session is.
    if tip and (tracked.summary.messages or not tracked.wants_pull):
        card = cards.card_for(tip, ref=tracked.ref)
        card = msgspec.structs.replace(card, summary=_labelled(tracked))
        is_old = host.now_ms() - card.updated > host.settings.follow_days * 86_400_000
        is_first = not tracked.card_at and tracked.loose == tracked.depth
        written = cards.publish(
            objects, tip, card=card, replacing=tracked.card_objects, backdated=is_old and is_first
        )
        tracked.card_objects = tuple(written)
    tracked.card_owed, tracked.card_at = False, host.clock()


def learn_labels(objects: SessionObjects, tracked: SessionState) -> None:
    """Owe a new card if a title or tag was set beside this branch, as by ``sessync rename``."""
    before = _labelled(tracked)
    with contextlib.suppress(DamagedError, MissingObjectError):  # The next flush tries again.
        own = {step.segment for step in objects.chain(tracked.tip, tracked.depth)}
        beside = [
            s for s in without_packed(objects.listing.segments) if s not in own and s.level == 0
        ]
        for segment in beside[-_BRANCHES_READ:]:
            if not (header := objects.nodes(segment)[-1].header).marks:
                tracked.labels = with_newest_labels(tracked.labels or Summary(), header.summary)
    tracked.card_owed |= _labelled(tracked) != before


def _labelled(tracked: SessionState) -> Summary:
    return with_newest_labels(tracked.summary, tracked.labels or Summary())
