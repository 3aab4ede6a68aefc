"""Write commits. Every commit of a session or a memory is made here."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import Summarizer, Summary
from sessync.errors import DamagedError
from sessync.remap.origin import Origin
from sessync.store.commit import COMMIT_BYTES, COMMIT_RECORDS, FORMAT, ROOT, Header, Record
from sessync.store.names import Lineage
from sessync.store.objects import Node, SessionObjects


class CommitWriter:
    """Writes one change on top of ``base``, in as many commits as its size needs.

    A header inherits its parent's fields, and ``complete`` has the last word on it. With ``atomic``
    all commits but the last are partial, so a reader sees the whole change or none of it. The same
    arguments and bytes give the same commits, which makes a retry harmless.
    """

    def __init__(
        self,
        objects: SessionObjects,
        base: Node,
        now: int,
        complete: Callable[[Header], Header],
        *,
        summarizer: Summarizer | None = None,
        atomic: bool = True,
    ) -> None:
        self._objects, self._tip, self._now, self._complete = objects, base, now, complete
        self._summarizer = summarizer or Summarizer(base.header.summary, now=now)
        self._atomic = atomic
        self._records: list[Record] = []
        self._payloads: list[bytes] = []
        self._size = 0

    def add(self, record: Record, data: bytes = b"", *, loaded: bool = True) -> Node | None:
        """Add a record of at most ``COMMIT_BYTES``. Return any commit that made room for it.

        Transcript lines that weren't ``loaded`` by the CLI are no part of the conversation.
        """
        is_full = self._size + len(data) > COMMIT_BYTES or len(self._records) >= COMMIT_RECORDS
        # Readers take a memory's record for a whole file, and each of its commits for a version.
        written = self._commit(self._atomic) if is_full and not self._objects.is_memory else None
        if record.path == TRANSCRIPT:
            (self._summarizer.feed if loaded else self._summarizer.skip)(data)
        self._records.append(replace(record, size=len(data)))
        self._payloads.append(data)
        self._size += len(data)
        return written

    def add_chunks(self, record: Record, chunks: Iterable[bytes]) -> None:
        """Add a record whose bytes come in chunks of any size."""
        parts = (c[at : at + COMMIT_BYTES] for c in chunks for at in range(0, len(c), COMMIT_BYTES))
        self.add(record, next(parts, b""))
        for part in parts:
            self.add(replace(record, keep=None), part)

    def finish(self, replaces: tuple[str, ...] = (), **summary_fields: object) -> Node:
        """Write the last commit, with these fields of its summary overridden."""
        return self._commit(False, replaces, **summary_fields)

    def _commit(self, partial: bool, replaces: tuple[str, ...] = (), **fields: object) -> Node:
        summary, marks = self._summarizer.take()
        header = replace(
            self._tip.header,
            parent=self._tip.id,
            depth=self._tip.header.depth + 1,
            time=self._now,
            summary=replace(summary, **fields),
            records=tuple(self._records),
            marks=marks,
            replaces=replaces,
            partial=partial,
        )
        self._tip = self._objects.write(self._tip.lineage, self._complete(header), self._payloads)
        self._records, self._payloads, self._size = [], [], 0
        return self._tip


def with_fields(**fields: object) -> Callable[[Header], Header]:
    """A ``complete`` that sets these fields in each header."""
    return lambda header: replace(header, **fields)


def before_root(session_id: str, lineage: Lineage) -> Node:
    """The base for a first commit."""
    return Node(ROOT, Header(FORMAT, session_id, ROOT, 0, 0, Origin(), Summary()), lineage)


def can_extend(objects: SessionObjects, tip: Node) -> bool:
    """Whether the listing leads from a root to a commit, and no deletion has closed its lineage."""
    try:
        objects.chain(tip.id, tip.header.depth)
    except DamagedError:
        return False
    return objects.listing.is_open(tip.lineage)
