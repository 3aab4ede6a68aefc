"""Read and verify the stored code, and save again what this host's checkouts hold."""

import collections
import contextlib

from sessync.backends.base import list_all
from sessync.code import CodeError, Snapshot
from sessync.errors import DamagedError, NewerDataError
from sessync.ops.check_report import Report
from sessync.store import code, code_packs, code_removal
from sessync.store.code import EntryName
from sessync.store.code_packs import Family
from sessync.store.names import id_of
from sessync.store.store import Store
from sessync.sync.local import checkouts
from sessync.sync.local.batch import each
from sessync.sync.local.host import Host
from sessync.sync.push.code import Saver


def check_code(host: Host, session_id: str | None, report: Report, *, repair: bool) -> None:
    """Check the snapshots that one session refers to, or that any does."""
    store = host.store
    links = code.links(store, session_id)
    linked = {link.checkout: link for link in links}
    names = [name for name in code.entries(store) if name.checkout in linked] if links else []
    broken = _broken(host, names, report)
    if broken and repair:
        mended = _repair(host, broken)
        report.repaired += [f"Code snapshot {name.snapshot} was replaced." for name in mended]
        broken = {name: problem for name, problem in broken.items() if name not in mended}
    report.damage += [
        f"Code of session {id_of(linked[name.checkout].token)}: {problem}"
        for name, problem in broken.items()
    ]
    report.objects += len(links) + len(names)


def _broken(host: Host, names: list[EntryName], report: Report) -> dict[EntryName, str]:
    """What is wrong with each entry that can't be applied. Each pack is read once."""
    store, broken = host.store, dict[EntryName, str]()
    by_family = collections.defaultdict(list)
    for name in names:
        by_family[name.family].append(name)
    counts: list[int] = []

    def inspect(family_id: str) -> None:
        family, sound = Family(store, family_id), set[str]()
        for name in by_family[family_id]:
            try:
                _verify(store, name, family, sound)
            except (NewerDataError, CodeError):
                report.notes.append(f"Code snapshot {name.snapshot} is from a newer sessync.")
            except DamagedError as error:
                broken[name] = str(error).partition(" Run `sessync check")[0]
        counts.append(sum(len(family.names(snapshot)) for snapshot in sound))

    each(host, by_family, inspect, str, recorded=None, at_once=4).raise_failure("checked")
    report.objects += sum(counts)
    present = set(code.entries(store)) if broken else set()  # One may have been deleted meanwhile.
    return {name: problem for name, problem in broken.items() if name in present}


def _verify(store: Store, name: EntryName, family: Family, sound: set[str]) -> None:
    if not (entry := code.read_entry(store, name)):
        return
    snapshot = Snapshot.decode(entry.description)
    if snapshot.chain != entry.chain:
        raise DamagedError(f"The object {name.name} doesn't match its description.")
    for needed in entry.chain:
        if needed not in sound:
            collections.deque(family.read(needed), 0)
            sound.add(needed)


def _repair(host: Host, broken: dict[EntryName, str]) -> set[EntryName]:
    """Remove the entries that a sound one has replaced, which this host takes first if it can."""
    store, places = host.store, {name.checkout for name in broken}

    def is_sound_now(checkout: str) -> bool:
        return not broken.keys() & code.newest_entries(store, checkout, 1)

    if host.settings.code:
        checkouts.survey(host)
        for place, uses in checkouts.by_place(checkouts.recent_uses(host)).items():
            with contextlib.suppress(CodeError):
                checkout = checkouts.open_checkout(host, place.top)
                own = checkouts.stored_name(host, checkout)
                if own in places and not is_sound_now(own):
                    Saver(host, checkout, uses).save(full=True)
    sound = set(filter(is_sound_now, places))
    replaced = {name for name in broken if name.checkout in sound}
    code_removal.remove(store, code_removal.Unused(entries=replaced))
    return replaced


def unknown_code(store: Store) -> list[str]:
    """The names among the code's that fit no pattern."""
    names = list_all(store.backend, code.CODE)
    known = {link.name for link in code.parse_links(names)}
    known.update(entry.name for entry in code.parse_entries(names))
    for family in code_packs.all_families(store, names).values():
        known.update(name for snapshot in family.ids for name in family.names(snapshot))
    return [name for name in names if name not in known]
