"""Read and verify everything in the store, and repair what this host can."""

import contextlib

import msgspec

from sessync.backends.base import MissingObjectError, list_all
from sessync.claude.entries import MAX_LINE_BYTES, parse
from sessync.claude.files import TRANSCRIPT, is_logical_path
from sessync.errors import DamagedError, NewerDataError
from sessync.ops.check_code import check_code, unknown_code
from sessync.ops.check_copies import differing_files, store_true_files
from sessync.ops.check_report import Report
from sessync.store import cards, catalog
from sessync.store.branches import Branch
from sessync.store.catalog import Card, CardName
from sessync.store.checkout import checked_out
from sessync.store.deletion import deleted_marks
from sessync.store.lookup import missing_data
from sessync.store.names import Segment, id_of, token
from sessync.store.objects import MEMORY_SCOPE, SessionObjects, all_objects
from sessync.store.refs import all_refs
from sessync.store.store import Store
from sessync.store.tree import Tree, load_tree
from sessync.sync.local.batch import each
from sessync.sync.local.host import Host
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.tree import settled_memory
from sessync.sync.pull.local_copies import local_copies
from sessync.sync.push.plan import Mode
from sessync.sync.push.session import push
from sessync.text import counted, first_few

AREAS = ("meta/", "sessions/", "memory/", "catalog/", "refs/", "ended/", "code/")
_BAD_LINES_NAMED = 10


class _Finding(msgspec.Struct):
    tree: Tree
    cards: dict[CardName, Card] = msgspec.field(default_factory=dict)
    bad_cards: list[CardName] = msgspec.field(default_factory=list)
    damage: list[str] = msgspec.field(default_factory=list)
    newer: list[str] = msgspec.field(default_factory=list)


def check(host: Host, only: SessionObjects | None = None, *, repair: bool = False) -> Report:
    """Check the whole store, or one id."""
    store, report = host.store, Report()
    # Cards are listed first: a card is written after its commit, so its commit is then listed too.
    filed = (name for name in catalog.scan(store, "catalog/", 1000) if not name.is_memory)
    names = catalog.by_token(n for n in filed if only is None or n.token == token(only.id))
    unknown = [] if only else _unknown_areas(store)
    refs = [entries[0] for entries in all_refs(store)] if only is None else []
    stored = [SessionObjects(store, only.id)] if only else all_objects(store, unknown=unknown)
    present = {token(objects.id) for objects in stored}
    wanted = names.keys() | {token(entry.session_id) for entry in refs}
    stored += [SessionObjects(store, id_of(name)) for name in sorted(wanted - present)]
    stored += [] if only else all_objects(store, "memory", unknown)

    def inspect(objects: SessionObjects) -> None:
        if objects.is_memory:
            _check_memory(host, objects.copy(), report, repair=repair)
        else:
            _check_id(host, objects.copy(), names[token(objects.id)], report, repair=repair)

    each(host, stored, inspect, lambda objects: objects.id, recorded=None).raise_failure("checked")
    report.sessions = sum(
        not objects.is_memory and any(isinstance(item, Segment) for item in objects.all_items)
        for objects in stored
    )
    report.objects = sum(len(objects.all_items) for objects in stored)
    check_code(host, only.id if only else None, report, repair=repair)
    unknown += [] if only else unknown_code(store)
    if unknown:
        report.notes.append(
            f"{counted(len(unknown), 'name')} in the store, such as {min(unknown)!r}, came from a "
            "newer sessync or another program. Nothing under such a name is checked or removed."
        )
    for messages in (report.damage, report.repaired, report.notes):
        messages.sort()
    return report


def _unknown_areas(store: Store) -> list[str]:
    names = list_all(store.backend, "", shallow=True)
    return [name for name in names if name not in AREAS and not name.startswith("probe-")]


def _check_id(
    host: Host, objects: SessionObjects, names: list[CardName], report: Report, *, repair: bool
) -> None:
    if not objects.all_items:
        if repair:
            _upload_again(host, objects)
        if not objects.all_items:
            report.damage.append(str(missing_data(objects.id)))
            return
        report.repaired.append(f"Session {objects.id} was uploaded again.")
    for session in objects.sessions():
        scopes = {item.lineage.scope for item in session.listing.items}
        own = [name for name in names if name.scope in scopes]
        found = _examine(session, own)
        report.notes += found.newer
        if found.tree.newer:  # Its repair is left to the version that can read all of it.
            report.damage += found.damage
            continue
        if found.damage and repair:
            found = _repair(host, session, found)
            if not found.damage:
                report.repaired.append(f"Session {session.id} is sound again.")
        report.damage += found.damage
        if not found.damage and found.tree.has_stranded_lines:
            report.notes.append(
                f"Session {session.id}: its present version is sound, but earlier ones have lost "
                "an object. What is left of them is kept."
            )
        for fork in found.tree.conversations if not found.damage else ():
            try:
                report.notes += _bad_lines(session, fork)
            except DamagedError as error:
                report.damage.append(str(session.damage(f"it can't be rebuilt ({error})")))
        paths = {r.path for node in found.tree.nodes.values() for r in node.header.records}
        if unknown := sorted(path for path in paths if not is_logical_path(path)):
            report.notes.append(
                f"Session {session.id}: a newer sessync stored files that this one has no place "
                f"for, such as {unknown[0]!r}. They are kept."
            )
        if found.damage:
            continue
        for local in (copy.local for copy in host.db.of_session(session.id)):
            if not differing_files(host, session, local):
                continue
            if repair:
                store_true_files(host, session, local)
            if repair and not differing_files(host, session, local):
                report.repaired.append(f"Session {local.id} is stored as this host has it.")
            else:
                report.damage.append(
                    f"Session {local.id}: the stored version is not what this host has written."
                )


def _examine(objects: SessionObjects, names: list[CardName]) -> _Finding:
    found = _Finding(Tree())
    for name in names:
        try:
            if card := catalog.read(objects.store, name):
                found.cards[name] = card
        except NewerDataError as error:
            found.newer.append(str(error))
        except DamagedError:
            found.bad_cards.append(name)

    def load() -> None:
        found.tree = load_tree(objects, every_object=True)
        found.tree.require_sound(objects)
        deleted_marks(objects, objects.listing.deletions)

    try:
        objects.retry_if_listing_changed(load)
    except NewerDataError:
        for segment, problem in found.tree.unreadable.items():
            (found.newer if segment in found.tree.newer else found.damage).append(problem)
        return found
    except DamagedError as error:
        found.damage += [str(error), *found.tree.problems[1:]]
        return found
    tree = found.tree
    if not tree.nodes:
        found.bad_cards += found.cards  # Left by a deletion that was cut short.
    found.damage += [] if tree.has_stranded_lines else tree.unreadable.values()
    if tree.debris and not tree.unreadable:
        found.damage.append(
            str(objects.damage("objects are left from before it was uploaded again"))
        )
    for name, card in found.cards.items():
        if card.tip in tree.nodes or not tree.nodes:
            continue
        if not (tree.makes_up_for(card) or objects.listing.deletions):
            found.damage.append(str(objects.damage(f"a card names {name.tip}, a missing commit")))
    found.damage = list(dict.fromkeys(found.damage))
    was_replaced = len(names) > len(found.cards)
    if found.bad_cards:
        found.damage.append(str(objects.damage("a card is damaged or out of place")))
    elif tree.nodes and not (was_replaced or _is_catalogued(objects, found.cards)):
        found.damage.append(str(objects.damage("it is missing from the catalog")))
    return found


def _is_catalogued(objects: SessionObjects, found: dict[CardName, Card]) -> bool:
    listed = {name.name for name in found}
    return any(
        listed.issuperset(catalog.names_for(objects.store, card, name.uploaded))
        for name, card in found.items()
    )


def _repair(host: Host, objects: SessionObjects, found: _Finding) -> _Finding:
    store = objects.store
    if found.tree.problems or any(c.tip not in found.tree.nodes for c in found.cards.values()):
        _upload_again(host, objects)
    known = {card.tip: card.summary for card in found.cards.values()}
    tree = objects.retry_if_listing_changed(
        lambda: load_tree(objects, every_object=True, known=known)
    )
    listed = objects.all_items
    objects.refresh()
    if objects.all_items == listed:  # Otherwise a gap may be a writer's work in progress.
        store.delete_if_allowed([objects.prefix + item.name for item in tree.debris])
        objects.refresh()
    if tree.problems:
        return _examine(objects, list(found.cards))
    stale = [
        name
        for name, card in found.cards.items()
        if card.tip in tree.nodes or tree.has_held(card.summary.mark)
    ]
    ref = next((card.ref for card in found.cards.values() if card.ref), "")
    published = [
        name
        for fork in reversed(tree.conversations)
        for name in cards.publish(
            objects, fork.tip, cards.card_for(fork.tip, fork.labelled, ref=ref)
        ).objects
    ]
    gone = {*stale, *found.bad_cards}
    store.delete_if_allowed([name.name for name in gone if name.name not in published])
    objects.refresh()
    return _examine(objects, [*(found.cards.keys() - gone), *catalog.parse_names(published)])


def _upload_again(host: Host, objects: SessionObjects) -> None:
    for local in local_copies(host, objects.id):
        push(host, local, Mode.REPAIR)
    objects.refresh()


def _bad_lines(objects: SessionObjects, branch: Branch) -> list[str]:
    """Rebuilding the transcript also proves that its records apply."""
    numbers: list[int] = []
    with checked_out(objects, branch, wanted=lambda path: path == TRANSCRIPT) as files:
        for path in files.values():
            with open(path, "rb") as file:
                number = 1
                while line := file.readline(MAX_LINE_BYTES):
                    if line.strip() and parse(line) is None and number not in numbers[-1:]:
                        numbers.append(number)
                    number += line.endswith(b"\n")
    named = first_few([f"line {number}" for number in numbers], _BAD_LINES_NAMED)
    note = f"Session {objects.id}: not valid JSON, and stored as it was written: {named}."
    return [note] if numbers else []


def _check_memory(host: Host, objects: SessionObjects, report: Report, *, repair: bool) -> None:
    def examine() -> list[str]:
        fresh = SessionObjects(objects.store, objects.id, MEMORY_SCOPE)
        tree = fresh.retry_if_listing_changed(lambda: load_tree(fresh, every_object=True))
        damage = [problem for s, problem in tree.unreadable.items() if s not in tree.newer]
        report.notes += [note for note in tree.problems if tree.newer and note not in report.notes]
        if not tree.unreadable and settled_memory(fresh).lost_tips:
            damage.append(str(fresh.damage("commits are missing")))
        return damage

    damage = examine()
    folders = [f for f, binding in memory.bindings(host).items() if binding.key == objects.id]
    if damage and repair and folders:
        with contextlib.suppress(MissingObjectError):
            tree = load_tree(objects, every_object=True)
            unreadable = tree.unreadable.keys() - tree.newer
            objects.store.delete_if_allowed(
                [objects.prefix + segment.name for segment in unreadable]
            )
        for folder in folders:
            memory.push(host, folder)
        if not (damage := examine()):
            report.repaired.append(f"Memory {objects.id} is sound again.")
    report.damage += damage
