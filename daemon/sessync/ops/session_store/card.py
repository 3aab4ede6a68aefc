"""Keep one session's card current, in few requests."""

import itertools
import json

from sessync.ops.session_store.dialect import SdkSummary
from sessync.store import cards, catalog
from sessync.store.branches import Branch
from sessync.store.cards import CardState
from sessync.store.commit import ROOT
from sessync.store.objects import Node, SessionObjects

_RECENT_CARDS = 100


class Announcer:
    """Writes the cards of one session for one adapter."""

    def __init__(self) -> None:
        self._last: CardState | None = None
        self._said: tuple[bytes, bytes] | None = None

    def before_commit(
        self, objects: SessionObjects, branch: Branch, summary: SdkSummary | None, now: int
    ) -> None:
        """After a pause, have followers watch the session, in case no card follows the commit."""
        tip = branch.tip
        if tip.id == ROOT or summary is None:
            return
        self._last = self._last or CardState(objects=_left_by_earlier_runs(objects, tip))
        if self._last.has_lapsed(now / 1000):
            card = cards.card_for(tip, branch.labelled, sdk_summary=_encoded(summary))
            self._last, self._said = cards.repeat(objects, card, self._last, now / 1000), None

    def publish(self, objects: SessionObjects, branch: Branch, summary: SdkSummary) -> bool:
        """Write a card if one is due or the SDK's summary has changed. Return whether it did."""
        tip, data = branch.tip, _encoded(summary)
        said, now = (data, branch.summary.prompt_mark), tip.header.time / 1000
        last = self._last or CardState()
        if branch.summary.messages and said == self._said and not last.is_due(branch.summary, now):
            return False
        card = cards.card_for(tip, branch.labelled, sdk_summary=data)
        self._last, self._said = cards.publish(objects, tip, card, last, now), said
        return True


def _encoded(summary: SdkSummary) -> bytes:
    return json.dumps(summary).encode()


def _left_by_earlier_runs(objects: SessionObjects, tip: Node) -> tuple[str, ...]:
    """The adapter's cards up to this commit. Each new process would otherwise add one."""
    store = objects.store
    ancestors = {step.last[:8] for step in objects.chain(tip.id, tip.header.depth)}
    prefix = catalog.name_prefix(store, tip.header.origin.folder)
    names = [
        name
        for name in itertools.islice(catalog.scan(store, prefix, _RECENT_CARDS), _RECENT_CARDS)
        if name.tip in ancestors and name.scope == tip.lineage.scope
    ]
    return tuple(
        found
        for name, card in zip(names, catalog.read_many(store, names), strict=True)
        if card and card.sdk_summary and card.id == objects.id
        for found in catalog.names_for(store, card, name.uploaded)
    )
