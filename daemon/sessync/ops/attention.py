"""The sessions that a person may have to see to, from local files and state alone."""

import contextlib

import msgspec

from sessync.claude import peek
from sessync.claude.files import LocalSession
from sessync.claude.liveness import liveness
from sessync.claude.summary import Summarizer
from sessync.remap.project import label
from sessync.store.catalog import moment_of
from sessync.store.forks import Side, shown_prompt
from sessync.store.history import SHORT_ID
from sessync.sync.local.facts import CARD_WAITING, FORK
from sessync.sync.local.forks import held_sides, sides_of, speaker_of
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.pull.places import NO_PLACE
from sessync.system.files import open_own

_OPENING_BYTES = 256 << 10


class HeldSide(Side, frozen=True):
    id: str
    """The one that it has on this host."""


class Unplaced(msgspec.Struct, frozen=True):
    """Another host's recent session, whose project was not found here."""

    id: str
    title: str
    host: str
    project: str
    """Its checkout on that host, with the remote."""
    updated: float
    reason: str
    """What is in the way. Empty if the project is simply not here."""


class Behind(msgspec.Struct, frozen=True):
    """A session that can't be brought up to date while Claude Code has it open here."""

    id: str
    host: str | None
    """Where it has gone on, if that is known."""
    is_set_aside: bool
    """Its fork was settled for another side."""


def held_forks(host: Host) -> dict[str, list[HeldSide]]:
    """The sides here of each open fork, this host's own first."""
    found = {}
    for session_id, siblings in host.db.facts(FORK).items():
        known = sides_of(host, session_id)
        copies = [c for c in held_sides(host, session_id) if not c.is_sibling or c.id in siblings]
        if len(copies) > 1:
            found[session_id] = [_side(host, copy, speaker_of(copy, known)) for copy in copies]
    return found


def unplaced(host: Host) -> list[Unplaced]:
    """The most recent first."""
    found = []
    for session_id, reason in host.db.facts(NO_PLACE).items():
        card = host.db.get_fact(CARD_WAITING.of(session_id))
        if card and not host.db.named(session_id):
            source, title, time = card.origin, card.summary.label, card.updated / 1000
            project = label(source) or source.folder
            found.append(Unplaced(session_id, title, source.host, project, time, reason))
    return sorted(found, key=lambda session: -session.updated)


def behind(host: Host) -> list[Behind]:
    found = {}
    for copy in host.db.wanting_pull():
        if not copy.is_sibling and liveness(host.claude.root, copy.id):
            card = host.db.get_fact(CARD_WAITING.of(copy.id))
            is_aside = copy.id in sides_of(host, copy.id).set_aside
            if is_aside or not card or card.summary.mark != copy.summary.mark:
                found[copy.id] = Behind(copy.id, card.origin.host if card else None, is_aside)
    return list(found.values())


def title_of(host: Host, local_id: str) -> str:
    """Empty if the id is no session's that this host knows of."""
    for copy in host.db.named(local_id):
        if title := (copy.labels and copy.labels.title) or copy.summary.label:
            return title
    if card := host.db.get_fact(CARD_WAITING.of(local_id)):
        return card.summary.label
    return next((_opening(host, local) for local in host.claude.copies_of(local_id)), "")


def _opening(host: Host, local: LocalSession) -> str:
    summarizer = Summarizer()
    with contextlib.suppress(OSError), open_own(host.claude.path(local)) as file:
        summarizer.feed(file.read(_OPENING_BYTES))
    return summarizer.take()[0].label


def _side(host: Host, copy: SessionState, speaker: str) -> HeldSide:
    prompt = ""
    with contextlib.suppress(OSError):
        prompt = shown_prompt(peek.last_prompt(host.claude.path(copy.local)))
    return HeldSide(copy.tip[:SHORT_ID], speaker, moment_of(copy.summary.activity), prompt, copy.id)
