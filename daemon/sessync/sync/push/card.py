"""What a mirrored session's card says."""

import contextlib

from msgspec.structs import replace

from sessync.backends.base import MissingObjectError
from sessync.claude.summary import Summary, with_newest_labels
from sessync.errors import DamagedError
from sessync.store import cards
from sessync.store.names import without_packed
from sessync.store.objects import SessionObjects
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState

_BRANCHES_READ = 16


def announce(host: Host, objects: SessionObjects, state: SessionState) -> SessionState:
    """Write the card that a session owes. A stub beside other branches gets none."""
    if not state.node or (state.wants_pull and not state.summary.messages):
        return replace(state, card=replace(state.card, is_owed=False, written_at=host.clock()))
    card = cards.card_for(state.node, state.labelled, ref=state.ref)
    is_old = host.now_ms() - card.updated > host.settings.follow_days * 86_400_000
    is_first = not state.card.written_at and state.stored.unpacked_commits == state.depth
    written = cards.publish(
        objects, state.node, card, state.card, host.clock(), backdated=is_old and is_first
    )
    return replace(state, card=written)


def announce_activity(host: Host, objects: SessionObjects, state: SessionState) -> SessionState:
    """Before a commit that follows a pause, have followers watch the session. Saves the state."""
    if not state.node or state.ref or not state.card.has_lapsed(host.clock()):
        return state
    card = cards.card_for(state.node, state.labelled)
    return host.db.save(replace(state, card=cards.repeat(objects, card, state.card, host.clock())))


def learn_labels(objects: SessionObjects, state: SessionState) -> SessionState:
    """Owe a new card if a title or tag was set beside this branch, as by ``sessync rename``."""
    before = state.labelled
    with contextlib.suppress(DamagedError, MissingObjectError):  # The next flush tries again.
        own = {step.segment for step in objects.chain(state.tip, state.depth)}
        beside = [
            s for s in without_packed(objects.listing.segments) if s not in own and not s.level
        ]
        for segment in beside[-_BRANCHES_READ:]:
            if not (header := objects.nodes(segment)[-1].header).marks:
                labels = with_newest_labels(state.labels or Summary(), header.summary)
                state = replace(state, labels=labels)
    is_owed = bool(state.card.objects) and state.labelled != before
    return replace(state, card=state.card.owed(is_owed))
