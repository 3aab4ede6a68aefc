"""What the rules of one copy share: both stores, the one way to write, and the report."""

import enum
import threading
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from sessync.backends.base import Backend, MissingObjectError
from sessync.errors import DamagedError, StoreUnavailableError
from sessync.ops.copy.budget import Budget
from sessync.ops.copy.inventory import Inventory, Part, Side
from sessync.ops.copy.ledger import Ledger
from sessync.ops.copy.renames import Renames
from sessync.store.store import Store
from sessync.sync.local.host import Host
from sessync.text import first_few

_NAMED = 3


class Note(enum.Enum):
    """What a person should know of a copy that succeeded."""

    UNKNOWN = "Copied under their old names, since this sessync doesn't know them"
    MEMORY_NOT_RENAMED = (
        "Memory copied under its old name, since nothing in the store or on this host names its "
        "project or ref any more. A new session won't hear it, until a host that has it syncs, "
        "or runs this copy"
    )
    SCOPE_NOT_RENAMED = (
        "Sessions copied under their old scopes, since no header names the project key that they "
        "began under. They open by id"
    )
    STILL_THERE = "Deleted from the source, and still in the copy. --delete removes them there"
    WENT_ON = (
        "Deleted from the source, and kept in the copy, where they have gone on since. "
        "`sessync delete` removes them there"
    )
    DELETED_THERE = "Not copied, since they were deleted from the copy"
    DAMAGED_THERE = (
        "Damaged in the copy. What the source holds of it was written again, and "
        "`sessync check --store DEST` says whether that was all"
    )
    UNSETTLED = "The record of which side has the id is damaged. Run `sessync settle` again for"
    STRAY = "Not copied, since another program left them in the source"


class Report(msgspec.Struct):
    """As ``copy --json`` prints it."""

    sessions: int = 0
    """That the source holds, whether this run or an earlier one copied them."""
    objects: int = 0
    bytes: int = 0
    """With ``objects``, what this run wrote, before encryption."""
    deleted: int = 0
    """Sessions and refs whose deletion this run carried over."""
    notes: list[str] = msgspec.field(default_factory=list)
    damage: list[str] = msgspec.field(default_factory=list)
    """What could not be copied whole."""


class NotYetError(Exception):
    """A part needs another of its kind to be copied first."""


class Job:
    """Safe to share between threads. ``host`` is on the source."""

    def __init__(
        self,
        host: Host,
        dest: Store,
        bare_dest: Backend,
        *,
        deletes: bool = False,
        verifies: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.host, self.source, self.dest, self.bare_dest = host, host.store, dest, bare_dest
        self.deletes, self.verifies, self.dry_run = deletes, verifies, dry_run
        self.is_rekeyed = self.source.key != dest.key
        file = f"copy-{dest.key.id if dest.key else 'plain'}.db"
        self.ledger = Ledger(host.db.directory / file if self.is_rekeyed else None)
        self.inventory, self.budget = Inventory(), Budget()
        self.renames = Renames(host, dest, self.inventory, self.ledger)
        self.may_wait = True
        """Whether a rule may still raise ``NotYetError``."""
        self.wanted: set[tuple[str, str]] = set()
        """The kinds and subjects that are copied only because an earlier part needs them."""
        self.own_card_at = 0
        """When a host that works on the destination last filed a card there, if one has."""
        self._report, self._lock = Report(), threading.Lock()
        self._notes = Counter[Note]()
        self._named: dict[Note, list[str]] = {}

    def in_dest(self, kind: str, subject: str) -> Part:
        return self.inventory.part(Side.DEST, kind, subject)

    def in_source(self, kind: str, subject: str) -> Part:
        return self.inventory.part(Side.SOURCE, kind, subject)

    def put(self, name: str, data: bytes, *, bare: bool = False) -> None:
        """Write an object and read it back. A ``bare`` one is not encrypted.

        Cards aren't read back: they are most of the objects, and ``check`` can rebuild them.
        """
        if not self.dry_run:
            backend = self.bare_dest if bare else self.dest.backend
            backend.put(name, data)
            if not (name.startswith("catalog/") or _gives(lambda: backend.get(name), data)):
                self.dest.delete_if_allowed([name])  # Or the next run would take it for done.
                raise StoreUnavailableError(
                    f"The copy gave back other bytes than were written to {name}. "
                    "Check its disk or its provider, and run this again."
                )
        self.count(objects=1, size=len(data))

    def remove(self, part: Part, names: Sequence[str]) -> None:
        """Remove some of a part's objects from the destination."""
        if not self.dry_run:
            self.dest.backend.delete(names)
        self.inventory.drop(part, names)

    def passed(self, part: Part, name: str) -> None:
        """Count one of the source's objects as done, before the rest of its part."""
        if size := part.sizes.get(name):
            part.sizes[name] = 0
            self.host.on_progress(size)

    def count(
        self, *, sessions: int = 0, objects: int = 0, size: int = 0, deleted: int = 0
    ) -> None:
        with self._lock:
            self._report.sessions += sessions
            self._report.objects += objects
            self._report.bytes += size
            self._report.deleted += deleted

    def note(self, note: Note, about: str) -> None:
        with self._lock:
            self._notes[note] += 1
            self._named[note] = sorted({*self._named.get(note, ()), about})[:_NAMED]

    def report(self) -> Report:
        self._report.notes = []
        for note in filter(self._notes.__contains__, Note):
            named = first_few(self._named[note], _NAMED, of=self._notes[note])
            self._report.notes.append(f"{note.value}: {named}.")
        return self._report


def _gives(read: Callable[[], bytes], expected: bytes) -> bool:
    try:
        return read() == expected
    except (DamagedError, MissingObjectError):
        return False
