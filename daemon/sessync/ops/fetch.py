"""Bring what a ``claude --continue`` or ``--resume`` is about to open, so that it is the newest."""

import contextlib
import os
import re
import shlex
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sessync.claude.arguments import Wanted
from sessync.errors import NoSuchSessionError, SessyncError
from sessync.ops.choice import Candidate, Chooser
from sessync.ops.restore import news_of
from sessync.remap.filters import is_synced
from sessync.remap.placement import AmbiguousPlaceError
from sessync.store.code import Link, links
from sessync.store.objects import SessionObjects
from sessync.sync import find as finding
from sessync.sync.local.batch import each
from sessync.sync.local.checkouts import NOT_BROUGHT, open_checkout
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import note_asked
from sessync.sync.local.scan import stored_id
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import Request, Restored, restore
from sessync.system.threads import spawn

PICKER_ROWS = 20
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Fetched(msgspec.Struct):
    id: str = ""
    """The session that Claude Code will open. Empty if there is none, or a person will pick."""
    transcript: str = ""
    restored: list[Restored] = msgspec.field(default_factory=list)
    warnings: list[str] = msgspec.field(default_factory=list)
    code: str = ""
    """Says that the session's code is waiting, if it is and was looked for."""

    @property
    def news(self) -> list[str]:
        """Nothing is said of sessions that a picker is about to show."""
        return [line for result in self.restored if self.id for line in news_of(result)]

    @property
    def all_warnings(self) -> list[str]:
        of_restores = (warning for result in self.restored for warning in result.warnings)
        return list(dict.fromkeys([*of_restores, *self.warnings]))

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id or None,
            "transcript": self.transcript or None,
            "changed": any(result.changed for result in self.restored),
            "news": self.news,
            "warnings": self.all_warnings,
            "code": self.code or None,
        }


def is_uuid(text: str) -> bool:
    """Claude Code takes any other value of ``--resume`` for a name."""
    return bool(_UUID.fullmatch(text))


def fetch_for_shell(host: Host, wanted: Wanted) -> Fetched:
    """``fetch``, for a ``claude`` that may start anywhere. An excluded project is left alone."""
    request = Request(host.locator(current=Path(wanted.cwd)))
    chooser = Chooser(host, wanted.cwd, request.locator, interactive=wanted.interactive)
    if not is_synced(host.settings, chooser.project.here):
        return Fetched()
    return fetch(host, wanted, request, chooser, looks_for_code=True)


def fetch(
    host: Host, wanted: Wanted, request: Request, chooser: Chooser, *, looks_for_code: bool = False
) -> Fetched:
    """Restore the session that is wanted, or else those that the picker will show first."""
    job = _Fetch(host, request, chooser, looks_for_code)
    if wanted.continues:
        return job.latest()
    if wanted.resumes and is_uuid(wanted.resumes):
        return job.by_id(wanted.resumes)
    if wanted.resumes and (named := chooser.named(wanted.resumes)):
        opened = list(filter(chooser.would_open, named))
        return job.one(opened[0]) if len(opened) == 1 else job.many(opened)
    if wanted.resumes and _is_known_id(host, wanted.resumes):
        return job.by_id(wanted.resumes)
    return job.many(chooser.latest_stored(PICKER_ROWS) if wanted.interactive else [])


def _is_known_id(host: Host, text: str) -> bool:
    return bool(SessionObjects(host.store, text).listing.segments)


def _waiting_code(host: Host, restored: Restored, found: list[Link], start: str) -> str:
    from sessync.sync.pull import code

    if not (offers := code.offers_of(host, restored.id, found)):
        return ""
    checkout = open_checkout(host, restored.cwd)
    offer = code.waiting_for(host, checkout, offers, restored.opened)
    code.note_waiting(host, checkout, offer)
    return code.waiting_line(checkout, offer, start) if offer else ""


class _Fetch:
    def __init__(
        self, host: Host, request: Request, chooser: Chooser, looks_for_code: bool
    ) -> None:
        self._host, self._request, self._chooser = host, request, chooser
        self._cwd, self._looks_for_code = chooser.project.here.cwd, looks_for_code

    def latest(self) -> Fetched:
        chooser, here = self._chooser, self._chooser.latest_here()
        # Most often the session is the one that is here, so it is listed meanwhile.
        listed = spawn("list", lambda: self._objects(here) if here else None)
        stored = next(iter(chooser.latest_stored(1)), None)
        if here and not (stored and self._beats(stored, here)):
            fetched = self._bring(here.id, listed.result())
        elif stored:
            fetched = self.one(stored)
        else:
            return Fetched(warnings=self._why_none())
        self._put_first(fetched.id)
        return fetched

    def by_id(self, session_id: str) -> Fetched:
        """Claude Code resumes an id from any directory, so the session stays in its project."""
        host, request = self._host, self._request
        try:
            found = finding.resolve(host, session_id)
        except NoSuchSessionError:
            return Fetched()
        if found.local_id != session_id:
            return Fetched()
        if request.cwd is None and not host.claude.copies_of(session_id):
            request = replace(request, cwd=self._place_of(found.objects))
        fetched = self._restore(Fetched(session_id), found.objects, request)
        fetched.transcript = str(Path(fetched.restored[0].transcript).with_stem(session_id))
        return fetched

    def one(self, candidate: Candidate) -> Fetched:
        return self._bring(candidate.id, self._objects(candidate))

    def many(self, candidates: list[Candidate]) -> Fetched:
        """Each keeps its place in the picker's order. One that fails stops no other."""
        fetched = Fetched()
        request = replace(self._request, cwd=self._cwd, purpose=Purpose.FOLLOW)

        def bring(candidate: Candidate) -> None:
            if objects := self._objects(candidate):
                fetched.restored.append(replace(restore(self._host, objects, request), warnings=[]))

        behind = filter(self._may_be_behind, candidates)
        failed = each(self._host, behind, bring, lambda c: c.id, recorded=None).failed
        fetched.warnings += [f"{id[:8]} may be behind. {error}" for id, error in failed.items()]
        return fetched

    def _bring(self, local_id: str, objects: SessionObjects | None) -> Fetched:
        fetched = Fetched(local_id, str(self._chooser.path_of(local_id)))
        request = replace(self._request, cwd=self._cwd)
        return self._restore(fetched, objects, request) if objects else fetched

    def _restore(self, fetched: Fetched, objects: SessionObjects, request: Request) -> Fetched:
        """The code is listed meanwhile, so a session that has none takes no longer."""
        host, looks = self._host, self._looks_for_code
        listed = spawn("list", lambda: links(host.store, objects.id) if looks else [])
        fetched.restored.append(result := restore(host, objects, replace(request, side=fetched.id)))
        try:
            if found := listed.result():
                fetched.code = _waiting_code(host, result, found, self._cwd)
        except SessyncError as error:
            fetched.warnings.append(f"{NOT_BROUGHT} {error}")
        return fetched

    def _objects(self, candidate: Candidate) -> SessionObjects | None:
        """``None`` for a session that only this host has."""
        host = self._host
        if candidate.card:
            return finding.existing(finding.objects_of(host, candidate.card))
        local = next(iter(host.claude.copies_of(candidate.id)), None)
        if local and (state := host.db.get(local)) and state.header:
            objects = host.objects_of(state)
        else:
            objects = SessionObjects(host.store, stored_id(host, local) if local else candidate.id)
        return objects if objects.listing.segments else None

    def _beats(self, stored: Candidate, here: Candidate) -> bool:
        """A session that is here in full has been weighed already, and by this host's clock."""
        is_weighed = self._chooser.path_of(stored.id).exists() and not self._may_be_behind(stored)
        return not is_weighed and stored.id != here.id and stored.time > here.time

    def _may_be_behind(self, candidate: Candidate) -> bool:
        """A copy that was deleted here stays away, unless the session has gone on since."""
        card, copies = candidate.card, self._host.db.of_session(candidate.id)
        known = {tip for copy in copies for tip in (copy.tip, *copy.restored.absorbed)}
        return not card or card.tip not in known or not card.summary.turn_ended

    def _place_of(self, objects: SessionObjects) -> str:
        with contextlib.suppress(AmbiguousPlaceError):
            place = restore(self._host, objects, replace(self._request, dry_run=True)).cwd
            if os.path.isdir(place):
                return place
        return self._cwd

    def _put_first(self, local_id: str) -> None:
        """``--continue`` takes the transcript that was modified last."""
        modified, local, _ = next(self._chooser.transcripts())
        if local.id != local_id:
            note_asked(self._host, replace(local, id=local_id))  # It may be a sibling.
            time = max(self._host.clock(), modified + 0.01)
            os.utime(self._chooser.path_of(local_id), (time, time))

    def _why_none(self) -> list[str]:
        for session_id, place in self._chooser.elsewhere.items():
            command = f"sessync resume {shlex.quote(session_id)} --cwd ."
            return [f"This project's latest session is in {place}. `{command}` moves it here."]
        return list(self._chooser.project.doubts.values())[:1]
