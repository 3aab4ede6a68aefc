"""The rule for sessions: every tenant's under an id, with its commits, markers and cards."""

from sessync.backends.base import MissingObjectError
from sessync.errors import DamagedError
from sessync.ops.copy import parts
from sessync.ops.copy.cards import copy_cards, make_cards
from sessync.ops.copy.commits import CommitCopier
from sessync.ops.copy.deletions import copy_deletions
from sessync.ops.copy.inventory import Part
from sessync.ops.copy.job import Job, Note
from sessync.store import settlements
from sessync.store.catalog import Card
from sessync.store.lookup import missing_data
from sessync.store.names import Lineage
from sessync.store.objects import SessionObjects
from sessync.store.tree import settled_tree


def copy_session(job: Job, part: Part) -> None:
    """All that is sound is copied before damage is raised."""
    source = parts.objects_in(job.source, part)
    if not source.all_items:
        source.refresh()  # Its cards alone were listed.
    if not source.all_items:
        raise missing_data(source.id)
    doubts = [(view, _copy(job, part, view)) for view in source.sessions()]
    for view, lost_cards in doubts:
        if lost_cards is not None:
            _require_sound(view, lost_cards)


def _copy(job: Job, part: Part, source: SessionObjects) -> list[Card] | None:
    """Return ``None`` if nothing looked damaged, and otherwise the cards of absent commits."""
    there = job.in_dest(parts.SESSION, part.subject)
    copier = CommitCopier(job, part, source, parts.objects_in(job.dest, there))
    copier.run()
    if source.listing.deletions:
        copy_deletions(job, copier, there)
    _copy_settlement(job, copier)

    scopes = {item.lineage.scope for item in source.listing.items}
    names = [name for name in parts.cards_in(part) if name.scope in scopes]
    written, lost = copy_cards(job, copier, names, parts.cards_in(there))
    new = {copier.new_lineage(Lineage(scope), search=False).scope for scope in scopes}
    has_card = written or any(name.scope in new for name in parts.cards_in(there))
    is_there = source.listing.segments or copier.present.segments
    if is_there and not (has_card or job.dry_run):
        make_cards(job, SessionObjects(job.dest, source.id, min(new)))

    lineages = {segment.lineage for segment in source.listing.segments}
    job.count(sessions=bool(lineages - copier.closed))
    if copier.closed:
        job.note(Note.DELETED_THERE, source.id)
    elif job.is_rekeyed and any(copier.new_lineage(old) == old for old in lineages):
        job.note(Note.SCOPE_NOT_RENAMED, source.id)
    lost = [] if copier.closed or source.listing.deletions else lost
    return lost if lost or copier.met_damage else None


def _copy_settlement(job: Job, copier: CommitCopier) -> None:
    """Only the one that counts: of two that raced, another key might favour the other."""
    old = settlements.current(copier.source)
    if old is None or old.lineage in copier.closed:
        return
    lineage = copier.new_lineage(old.lineage)
    dest = copier.dest.copy(lineage.scope)
    if old in dest.listing.settlements:
        return
    try:
        body = settlements.read(copier.source, old)
    except (DamagedError, MissingObjectError):  # It settles nothing in the source either.
        job.note(Note.UNSETTLED, dest.id)
        return
    new = settlements.marker_for(dest, lineage, old.depth, body)
    if new not in dest.listing.settlements:
        job.put(dest.prefix + new.name, body)


def _require_sound(source: SessionObjects, lost_cards: list[Card]) -> None:
    tree = settled_tree(source)
    tree.require_sound(source)
    if not (source.listing.deletions or all(map(tree.makes_up_for, lost_cards))):
        raise source.not_landed()
