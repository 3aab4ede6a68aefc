"""Which session Claude Code would open in a directory, if it had every host's sessions."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from sessync.claude import peek
from sessync.claude.entries import Starter
from sessync.claude.files import LocalSession, is_session_id
from sessync.errors import DamagedError
from sessync.remap.placement import AmbiguousPlaceError, Locator
from sessync.store import lookup, openings
from sessync.store.catalog import Card
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import claim_of
from sessync.sync.local.project import Project

_STARTER = Fact("starter", Starter)
"""Of a stored session whose cards don't say."""


class Candidate(msgspec.Struct, frozen=True):
    id: str
    time: int
    """When it was last spoken in or asked for, in epoch milliseconds."""
    card: Card | None = None
    """``None`` if it was found among this host's transcripts."""


class Chooser:
    """For one start of Claude Code. One that is not ``interactive`` also opens scripts' sessions.

    A session that belongs in another checkout on this host is left there, unless ``may_move``.
    """

    def __init__(
        self, host: Host, cwd: str, locator: Locator, *, interactive: bool, may_move: bool = False
    ) -> None:
        self._host, self._locator, self._may_move = host, locator, may_move
        self._opens = {Starter.PERSON} if interactive else {Starter.PERSON, Starter.SCRIPT}
        self.project = Project(host, cwd, locator.given_rules)
        self.elsewhere: dict[str, str] = {}
        """The checkout of each session that was passed over for being another's."""

    def latest_here(self) -> Candidate | None:
        """What ``--continue`` should open among this host's transcripts. Asks no store."""
        best = None
        for modified, local, path in self.transcripts():
            if best and modified * 1000 < best.time:
                break
            with contextlib.suppress(FileNotFoundError):
                if peek.starter_of(path) in self._opens:
                    time = round(1000 * claim_of(self._host, local, modified))
                    best = Candidate(local.id, time) if time > (best.time if best else 0) else best
        return best

    def latest_stored(self, limit: int) -> list[Candidate]:
        """The stored sessions that ``--continue`` and the picker would show, newest first."""
        return self._stored(lambda card: self._is_here(card) and self._is_opened(card), limit)

    def named(self, name: str) -> list[Candidate]:
        """The sessions that have this title in the store or here, newest first."""

        def has_name(card: Card) -> bool:
            return _is_same_name(card.summary.title or card.summary.auto_title, name)

        stored = self._stored(lambda card: has_name(card) and self._is_here(card), None)
        found = {each.id: each for each in (*self.named_here(name), *stored)}
        return sorted(found.values(), key=lambda each: -each.time)

    def named_here(self, name: str) -> list[Candidate]:
        found = []
        for _, local, path in self.transcripts():
            with contextlib.suppress(FileNotFoundError):
                if _is_same_name(peek.name_of(path), name):
                    found.append(Candidate(local.id, peek.spoken_at(path)))
        return found

    def would_open(self, candidate: Candidate) -> bool:
        if candidate.card:
            return self._is_opened(candidate.card)
        return peek.starter_of(self.path_of(candidate.id)) in self._opens

    def path_of(self, local_id: str) -> Path:
        """Where Claude Code looks for a transcript of this directory."""
        return self._host.claude.path(LocalSession(self._folder, local_id))

    def transcripts(self) -> Iterator[tuple[float, LocalSession, Path]]:
        """The directory's own, each with its mtime, last modified first."""
        claude, found = self._host.claude, []
        for local in claude.sessions_in(self._folder):
            with contextlib.suppress(FileNotFoundError):
                found.append((claude.path(local).stat().st_mtime, local, claude.path(local)))
        return iter(sorted(found, reverse=True))

    @property
    def _folder(self) -> str:
        return self._host.claude.real_folder(self.project.here.folder)

    def _stored(self, wanted: Callable[[Card], bool], limit: int | None) -> list[Candidate]:
        def keep(card: Card) -> bool:
            is_resumable = card.summary.messages > 0 and is_session_id(card.id)
            return is_resumable and self.project.has(card.origin) and wanted(card)

        names = self.project.candidates(are_all_needed=limit is None)
        read = CatalogCache(self._host).read_many
        cards = lookup.read_cards(self._host.store, names, limit=limit, keep=keep, read=read)
        return [Candidate(card.id, card.updated, card) for card in cards]

    def _is_here(self, card: Card) -> bool:
        host, cwd = self._host, self.project.here.cwd
        if self._may_move or self.path_of(card.id).exists():
            return True
        held = (copy.origin for copy in host.db.named(card.id) if host.claude.has(copy.local))
        with contextlib.suppress(AmbiguousPlaceError):
            place = self._locator.locate(card.origin, existing=next(held, None)).cwd
            if place != cwd and os.path.isdir(place):
                self.elsewhere[card.id] = place
                return False
        return True

    def _is_opened(self, card: Card) -> bool:
        host, fact = self._host, _STARTER.of(card.id)
        starter = card.summary.starter or host.db.get_fact(fact)
        if not starter and self.path_of(card.id).exists():
            starter = peek.starter_of(self.path_of(card.id))
        elif not starter:
            try:
                starter = openings.read_start(host.store, card, peek.starter_of)
            except DamagedError:
                return True  # The restore goes round the damage, or names it.
            host.db.set_fact(fact, starter)
        return starter in self._opens


def _is_same_name(title: str, name: str) -> bool:
    """A card holds a title with its white space evened out."""
    return bool(name.strip()) and title.lower().split() == name.lower().split()
