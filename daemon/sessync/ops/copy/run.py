"""List both stores, and then apply the rule for each kind of stored content."""

import contextlib
import re
from collections.abc import Callable, Iterator

from sessync.backends.base import Backend, MissingObjectError, list_all
from sessync.backends.strays import is_stray, is_stray_copy
from sessync.errors import DamagedError, SessyncError
from sessync.ops.copy import code, parts
from sessync.ops.copy.cards import own_card_at
from sessync.ops.copy.inventory import Part, Side
from sessync.ops.copy.job import Job, Note, NotYetError, Report
from sessync.ops.copy.memories import copy_memory
from sessync.ops.copy.refs import copy_ends, copy_ref, drop_refs_of_deleted
from sessync.ops.copy.sessions import copy_session
from sessync.ops.copy.unknown import copy_unknown
from sessync.store.sizes import sized
from sessync.sync.local.batch import each

Rule = Callable[[Job, Part], None]

_RULES: dict[str, Rule] = {
    parts.END: copy_ends,
    parts.SESSION: copy_session,
    parts.MEMORY: copy_memory,
    parts.REF: copy_ref,
    parts.LINK: code.copy_links,
    parts.PACK: code.copy_packs,
    parts.ENTRY: code.copy_entries,
    parts.UNKNOWN: copy_unknown,
}
"""In order: what names an object is written after it."""
_AFTER_DELETIONS = {parts.SESSION: drop_refs_of_deleted, parts.ENTRY: code.drop_unused_code}
"""With ``deletes``, each of these follows the rule for its kind."""
_LISTED_FIRST = ("ended/", "refs/", "code/", "catalog/")
"""They are written after the commits that they name, so those are then listed too."""
_EACH_STORES_OWN = re.compile(r"meta/\d+-|probe-[^/]*$")
_ROUNDS = 3


def copy_store(job: Job) -> tuple[Report, SessyncError | None]:
    """Bring the destination up to date with the source, as that was when the run began.

    What fails doesn't keep the rest from being copied. It is in the report, and the gravest failure
    is returned. Only a store that can't be reached ends the run.
    """
    failures: list[SessyncError] = []
    with contextlib.closing(job.inventory):
        if not job.dry_run:
            job.dest.set_up()
        _take_stock(job)
        try:
            for kind, rule in _RULES.items():
                failures += _apply(job, kind, rule)
                if job.deletes and not job.dry_run and kind in _AFTER_DELETIONS:
                    _AFTER_DELETIONS[kind](job)
        finally:
            job.ledger.save()
    report = job.report()
    report.damage = sorted({str(error) for error in failures})
    return report, max(failures, key=lambda error: error.exit_code, default=None)


def _take_stock(job: Job) -> None:
    for side, backend in ((Side.SOURCE, job.host.backend), (Side.DEST, job.bare_dest)):
        for name, size in _listed(backend):
            if is_stray(name) or "" in name.split("/"):
                if side is Side.SOURCE and is_stray_copy(name):
                    job.note(Note.STRAY, name.encode(errors="replace").decode())
            elif not _EACH_STORES_OWN.match(name):
                job.inventory.add(side, *parts.belongs_to(name), name, size)
    job.own_card_at = own_card_at(job)
    job.host.on_total(job.inventory.source_bytes())


def _listed(backend: Backend) -> Iterator[tuple[str, int]]:
    for area in _LISTED_FIRST:
        yield from sized(backend, area)
    for top in list_all(backend, "", shallow=True):
        if not top.endswith("/"):
            yield top, backend.list(top, limit=1).size_of(top)
        elif top not in _LISTED_FIRST:
            yield from sized(backend, top)


def _apply(job: Job, kind: str, rule: Rule) -> list[SessyncError]:
    failures: list[SessyncError] = []
    later: list[str] = []

    def copy(subject: str) -> None:
        part = job.in_source(kind, subject)
        try:
            rule(job, part)
        except NotYetError:
            later.append(subject)
        except MissingObjectError as error:
            raise DamagedError(
                f"The object {error} went while it was being copied. Run this again."
            ) from error
        if subject not in later:
            job.host.on_progress(sum(part.sizes.values()))

    def copy_all(subjects: list[str]) -> None:
        outcome = each(job.host, subjects, copy, str, recorded=None)
        outcome.raise_outage()
        failures.extend(outcome.failed.values())

    job.may_wait = True
    for batch in job.inventory.subjects(Side.SOURCE, kind):
        copy_all(batch)
    for rounds_left in reversed(range(_ROUNDS)):
        job.may_wait, again = bool(rounds_left), later.copy()
        later.clear()
        copy_all(again)
    return failures
