"""Choose the side of a fork that has the session's id on every host."""

import shlex

import msgspec

from sessync.errors import SessionLiveError, UsageError
from sessync.ops import view
from sessync.ops.label import save_local_work
from sessync.store import cards, forks, settlements
from sessync.store.branches import Branch
from sessync.store.forks import Side
from sessync.store.objects import SessionObjects
from sessync.store.tree import settled_conversations
from sessync.sync.local.forks import held_sides
from sessync.sync.local.host import Host
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import Request, restore
from sessync.sync.pull.watch import heed_settlement

_SHORTEST_START = 4


class Settled(msgspec.Struct, frozen=True):
    siblings: tuple[str, ...] = ()
    """The ids that the other sides have here."""
    obstacle: str = ""
    """Why this host's copy is still on another side."""


class Fork:
    """A forked session, with this host's work on it stored. It may have been settled before."""

    def __init__(self, host: Host, objects: SessionObjects, *, dry_run: bool = False) -> None:
        self._host, self._objects = host, objects
        save_local_work(host, objects, dry_run=dry_run)
        self._branches = settled_conversations(objects)
        if len(self._branches) < 2:
            raise UsageError(
                f"Session {objects.id} is one conversation, so there is nothing to settle. "
                "`sessync list` marks the sessions that have forked."
            )
        self.sides = forks.describe(objects, self._branches)

    def side_named(self, text: str) -> Side:
        """The side of a host, or else of a commit or an id here, which may be shortened."""
        wanted = text.strip().casefold()
        held = view.local_ids(self._host, self._objects, self._branches)

        def starts_so(branch: Branch) -> bool:
            names = (branch.tip.id, *held.get(branch.tip.id, ()))
            return len(wanted) >= _SHORTEST_START and any(n.startswith(wanted) for n in names)

        found = [side for side in self.sides if side.host.casefold() == wanted]
        found = found or [
            s for s, b in zip(self.sides, self._branches, strict=True) if starts_so(b)
        ]
        if len(found) != 1:
            choices = ", ".join(f"{side.commit} ({side.host})" for side in found or self.sides)
            problem = "Several sides fit" if found else "No side fits"
            raise UsageError(f"{problem} {text!r}. Give one of these commits: {choices}.")
        return found[0]

    def settle(self, side: Side) -> Settled:
        """Record the choice, announce it with a card, and follow it here if that can be done."""
        host, objects = self._host, self._objects
        chosen = self._branches[self.sides.index(side)]
        card = cards.card_for(chosen.tip, chosen.labelled, ref=cards.ref_of(objects, chosen.tip))
        settlements.record(objects, chosen, self._branches)
        cards.publish(objects, chosen.tip, card)
        if not any(not copy.is_sibling for copy in held_sides(host, objects.id)):
            return Settled()
        try:
            request = Request(host.locator(), purpose=Purpose.AFTER_EDIT)
            return Settled(restore(host, objects, request).siblings)
        except (SessionLiveError, UsageError) as error:
            if not heed_settlement(host, objects):
                return Settled()
            later = f"`sessync restore {shlex.quote(objects.id)}`, or the daemon,"
            if isinstance(error, SessionLiveError):
                return Settled(obstacle=f"It is open here. Once it is closed, {later} follows.")
            return Settled(obstacle=f"This host still has another side under the id. {error}")
