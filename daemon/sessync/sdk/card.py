"""Keep one session's card current, in few requests."""

import itertools
import json

from claude_agent_sdk import SessionSummaryEntry

from sessync.store import cards, catalog
from sessync.store.branches import Branch
from sessync.store.cards import card_of
from sessync.store.objects import SessionObjects
from sessync.sync.push.card import CARD_SECONDS

_RECENT_CARDS = 100


class Announcer:
    def __init__(self) -> None:
        self._objects: list[str] | None = None
        self._said: tuple[bytes, bytes] | None = None
        self._said_at = 0

    def publish(
        self, objects: SessionObjects, branch: Branch, summary: SessionSummaryEntry
    ) -> bool:
        """Return whether a card was written. In the middle of a turn most commits need none."""
        header, data = branch.tip.header, json.dumps(summary["data"]).encode()
        said = (data, branch.summary.prompt_mark)
        is_mid_turn = branch.summary.messages and not branch.summary.turn_ended
        is_recent = abs(header.time - self._said_at) < CARD_SECONDS * 1000
        if is_mid_turn and is_recent and said == self._said:
            return False
        if self._objects is None:
            self._objects = _left_by_earlier_runs(objects, branch) if header.depth > 1 else []
        card = card_of(branch, sdk_summary=data)
        self._objects = cards.publish(objects, branch.tip, card=card, replacing=self._objects)
        self._said, self._said_at = said, header.time
        return True


def _left_by_earlier_runs(objects: SessionObjects, branch: Branch) -> list[str]:
    """The adapter's cards for this commit's ancestors. Each new process would otherwise add one."""
    store, tip = objects.store, branch.tip
    ancestors = {step.last[:8] for step in objects.chain(tip.id, tip.header.depth)}
    prefix = catalog.name_prefix(store, tip.header.origin.folder)
    names = [
        name
        for name in itertools.islice(catalog.scan(store, prefix, _RECENT_CARDS), _RECENT_CARDS)
        if name.tip in ancestors and name.scope == tip.lineage.scope
    ]
    return [
        found
        for name, card in zip(names, catalog.read_many(store, names), strict=True)
        if card and card.sdk_summary and card.id == objects.id
        for found in catalog.names_for(store, card, name.uploaded)
    ]
