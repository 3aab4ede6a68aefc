"""Save the code of the checkouts that sessions use: links first, then the pack, then the entry."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sessync import log
from sessync.claude.files import LocalSession
from sessync.code import Checkout, CodeError, Snapshot
from sessync.remap.git import find_checkout
from sessync.remap.origin import describe
from sessync.store import code, code_packs
from sessync.store.code_packs import Family
from sessync.store.commit import COMMIT_BYTES
from sessync.store.objects import SessionObjects
from sessync.sync.local import checkouts
from sessync.sync.local.batch import Outcome, each, record
from sessync.sync.local.checkouts import UNSAVED, Place, Use, Uses
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host

SUBJECT = "code"
"""What ``status`` and the logs call a failure. A checkout's path is not for logs."""
_CHECKOUTS_AT_ONCE = 4


class _Filed(msgspec.Struct, frozen=True):
    """A place's newest entry in the store."""

    generation: int
    snapshot: str
    time: int


_FILED = Fact("code-filed", _Filed)


class _ChainGoneError(Exception):
    """The store lacks a pack that the snapshot needs."""


class _NoSessionError(Exception):
    """None of the place's sessions is in the store."""


def save_all(host: Host, uses: Uses) -> tuple[int, list[str], Outcome]:
    """Return how many places had news, lines on what stayed behind, and the store's failure.

    A checkout that can't be saved, as during a merge, gets a line and is no failure.
    """
    warnings, results = list[str](), dict[Place, bool]()

    def save(place: Place) -> None:
        try:
            checkout = checkouts.open_checkout(host, place.top)
            results[place] = Saver(host, checkout, uses[place]).save()
        except CodeError as error:
            note_unsaved(host, place, error)
            results[place] = False
        else:
            if not results[place]:
                return
        lines = host.db.get_fact(UNSAVED.of(place.top)) or []
        warnings.extend(f"{place.top}: {line}" for line in lines)

    outcome = each(host, uses, save, lambda _: SUBJECT, recorded=None, at_once=_CHECKOUTS_AT_ONCE)
    if uses:
        record(host, SUBJECT, outcome.failed.get(SUBJECT))
    return sum(results.values()), sorted(warnings), outcome


def count_unsent(host: Host, uses: Uses) -> int:
    """How many checkouts may hold code that the store lacks and could take. It asks git alone."""
    count = 0
    for place, own in uses.items():
        with contextlib.suppress(CodeError):
            checkout = checkouts.open_checkout(host, place.top)
            saver = Saver(host, checkout, own, has_changed=functools.partial(_differs, checkout))
            count += saver.has_work()
    return count


def _differs(checkout: Checkout) -> bool:
    return checkout.has_changed() and not checkout.is_saved()


def foresee(host: Host, sessions: Iterable[LocalSession], *, every: bool) -> int:
    """How many checkouts a flush of these sessions, or of ``every`` one, would have news of."""
    if every:
        checkouts.survey(host)
    uses = checkouts.recent_uses(host) if every else []
    new = set()
    for local in sessions:
        uses += (own := checkouts.uses_of(host, [local.id]))
        if not own and (found := find_checkout(host.claude.first_cwd(local) or "")):
            new.add(str(found.top))
    known = {p: own for p, own in checkouts.by_place(uses).items() if p.top not in new}
    return len(new) + count_unsent(host, known)


def note_unsaved(host: Host, place: Place, error: CodeError) -> bool:
    """Keep for ``status`` why a place isn't saved. Return whether that is news."""
    return host.db.update_fact(UNSAVED.of(place.top), [str(error)])


class Saver:
    """Saves one place for these uses, once.

    ``has_changed`` spares the work of a snapshot where a change is unlikely.
    """

    def __init__(
        self,
        host: Host,
        checkout: Checkout,
        uses: list[Use],
        *,
        has_changed: Callable[[], bool] = lambda: True,
        before_writing: Callable[[], None] = lambda: None,
    ) -> None:
        self._host, self._checkout, self._uses, self._top = host, checkout, uses, uses[0].top
        self._has_changed = has_changed
        self._before_writing = before_writing
        self._name = checkouts.stored_name(host, checkout, uses[0].ref)
        self._filed = _FILED.of(self._name)
        self._has_session = False

    def has_work(self) -> bool:
        return bool(self._unlinked()) or not self._is_filed() or self._has_changed()

    def save(self, *, full: bool = False) -> bool:
        """Bring the store up to date, and return whether it got a snapshot.

        With nothing to do it makes no request. ``full`` sends a snapshot that needs no other.
        """
        host, is_new = self._host, False
        if full or self.has_work():
            with host.db.locked(self._top, "code"), contextlib.suppress(_NoSessionError):
                self._link()
                is_new = self._send(full=full)
        last = self._checkout.last()
        is_own = last and last.host == host.settings.host
        lines = last.left_out_lines(ignored=False) if last and is_own else []
        host.db.update_fact(UNSAVED.of(self._top), lines or None)
        return is_new

    def _link(self) -> None:
        """Link the sessions that are new here."""
        host = self._host

        def link(use: Use) -> None:
            if self._is_stored(use):
                code.put_link(host.store, use.session, self._name)
                host.db.clear_fact(self._filed)  # A deletion may have taken the entry.
                host.db.set_fact(use.fact, replace(use, linked=self._link_tag()))
                self._has_session = True

        if self._unlinked():
            self._before_writing()
            host.store.map(link, self._unlinked())

    def _require_session(self) -> None:
        """Code that was deleted with its sessions must not come back by itself."""
        self._before_writing()
        if not (self._has_session or any(map(self._is_stored, self._uses))):
            raise _NoSessionError

    def _is_stored(self, use: Use) -> bool:
        objects = SessionObjects(self._host.store, use.session, use.lineage.partition(".")[0])
        if not (is_stored := code.keeps_code(objects)) and objects.listing.deletions:
            self._host.db.set_fact(use.fact, replace(use, is_deleted=True))
        return is_stored

    def _send(self, *, full: bool) -> bool:
        host, checkout = self._host, self._checkout
        if not self._known_entry():
            for name in code.newest_entries(host.store, self._name, 1):
                filed = _Filed(host.db.generation(), name.snapshot, name.time)
                host.db.set_fact(self._filed, filed)
        if not self._known_entry() and (last := checkout.last()):
            full |= last.host == host.settings.host  # A deletion may be about to take its packs.
        try:
            if checkout.save(self._store, host=host.settings.host, full=full):
                return True
            if (last := checkout.last()) and not self._is_filed():  # It was applied here.
                self._require(last.chain)
                self._file(last)
            return False
        except _ChainGoneError:
            return bool(checkout.save(self._store, host=host.settings.host, full=True))

    def _store(self, snapshot: Snapshot, pack: Path) -> None:
        self._require(snapshot.builds_on)
        with pack.open("rb") as file:
            pieces = iter(lambda: file.read(COMMIT_BYTES), b"")
            code_packs.write(self._host.store, snapshot.chain[0], snapshot.id, pieces)
        self._file(snapshot)
        log.debug("saved code", bytes=snapshot.pack_bytes)

    def _require(self, chain: tuple[str, ...]) -> None:
        self._require_session()
        if chain and not Family(self._host.store, chain[0]).has(*chain):
            raise _ChainGoneError

    def _file(self, snapshot: Snapshot) -> None:
        host, before = self._host, self._known_entry()
        origin = describe(host.settings, self._top)
        entry = code.Entry(origin, snapshot.chain, snapshot.encode())
        name = code.put_entry(host.store, self._name, entry, after=before.time if before else 0)
        host.db.set_fact(self._filed, _Filed(host.db.generation(), snapshot.id, name.time))

    def _known_entry(self) -> _Filed | None:
        filed = self._host.db.get_fact(self._filed)
        return filed if filed and filed.generation == self._host.db.generation() else None

    def _is_filed(self) -> bool:
        filed, last = self._known_entry(), self._checkout.last()
        return bool(filed and last and filed.snapshot == last.id)

    def _unlinked(self) -> list[Use]:
        tag = self._link_tag()
        return [use for use in self._uses if use.linked != tag]

    def _link_tag(self) -> str:
        return f"{self._host.db.generation()} {self._name}"
