"""What this host knows of the forks among its sessions. Reading it asks no store."""

import msgspec
from msgspec.structs import replace

from sessync.store import branches, settlements
from sessync.store.branches import Branch
from sessync.store.objects import SessionObjects
from sessync.sync.local.facts import FORK, Fact
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState


class Sides(msgspec.Struct, frozen=True):
    """A forked session as it was last read from the store."""

    settlement: str = ""
    """The name of the one that counted."""
    speakers: dict[bytes, str] = {}
    """The host of each side's last message, by its mark."""
    set_aside: dict[str, bytes] = {}
    """The copies here of sides that were not chosen, each with the mark of its last prompt."""


SIDES = Fact("sides", Sides)


def note_sides(host: Host, objects: SessionObjects, conversations: list[Branch]) -> None:
    """Keep what a read of the store has shown of a session's sides."""
    db, is_open = host.db, len(branches.standing(conversations)) > 1
    copies = held_sides(host, objects.id) if len(conversations) > 1 else []
    held = [(copy, branches.follow(conversations, copy.summary)) for copy in copies]
    ids = [
        copy.id
        for side in (branches.standing(conversations) if is_open else ())
        for copy, own in held
        if own is side and copy.is_sibling
    ]
    known = None
    if (settlement := settlement_of(objects)) or len(conversations) > 1:
        speakers = {side.summary.mark: side.speaker for side in conversations}
        aside = {copy.id: own.summary.prompt_mark for copy, own in held if own.is_set_aside}
        known = Sides(settlement, speakers, aside)
    db.update_fact(SIDES.of(objects.id), known)
    db.update_fact(FORK.of(objects.id), ids or None)


def note_prompt(host: Host, state: SessionState) -> None:
    """Open a settled fork again if this copy, of a side that was set aside, has a new prompt."""
    known, prompt = sides_of(host, state.session), state.summary.prompt_mark
    if known.set_aside.get(state.id, prompt) == prompt:
        return
    aside = {name: mark for name, mark in known.set_aside.items() if name != state.id}
    host.db.set_fact(SIDES.of(state.session), replace(known, set_aside=aside))
    ids = [c.id for c in held_sides(host, state.session) if c.is_sibling and c.id not in aside]
    host.db.update_fact(FORK.of(state.session), ids or None)


def sides_of(host: Host, session_id: str) -> Sides:
    return host.db.get_fact(SIDES.of(session_id)) or Sides()


def settlement_of(objects: SessionObjects) -> str:
    marker = settlements.current(objects)
    return marker.name if marker else ""


def held_sides(host: Host, session_id: str) -> list[SessionState]:
    """The copies here that follow a side, the one under the session's id first."""
    copies = (c for c in host.db.of_session(session_id) if c.header and not c.restored.pinned)
    return sorted((c for c in copies if host.claude.has(c.local)), key=lambda c: c.is_sibling)


def speaker_of(copy: SessionState, known: Sides) -> str:
    """The host of a copy's last message. Any since the store was read is from this one."""
    return known.speakers.get(copy.summary.mark) or (copy.header or copy).origin.host
