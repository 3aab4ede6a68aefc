"""Write commits from bytes in hand, for writers that have no local session to mirror."""

from collections.abc import Iterable

import msgspec

from sessync.claude.files import TRANSCRIPT
from sessync.claude.summary import Summarizer, Summary
from sessync.remap.origin import Origin
from sessync.store.commit import COMMIT_BYTES, COMMIT_RECORDS, FORMAT, ROOT, Header, Record
from sessync.store.names import Lineage
from sessync.store.objects import Node, SessionObjects


class CommitWriter:
    """One change on top of ``base``, in as many commits as its size needs.

    All but the last are partial, so a reader sees the whole change or none of it. The same
    arguments and bytes give the same commits, which makes a retry harmless.
    """

    def __init__(self, objects: SessionObjects, base: Node, origin: Origin, now: int) -> None:
        self._objects, self._tip, self._origin, self._now = objects, base, origin, now
        self._summarizer = Summarizer(base.header.summary, now=now)
        self._records: list[Record] = []
        self._payloads: list[bytes] = []
        self._room = COMMIT_BYTES

    def add(self, record: Record, chunks: Iterable[bytes] = ()) -> None:
        """Apply a record whose bytes come in chunks of any size."""
        is_recorded = False
        for chunk in chunks:
            for start in range(0, len(chunk), COMMIT_BYTES):
                self._add(record, chunk[start : start + COMMIT_BYTES])
                record, is_recorded = msgspec.structs.replace(record, keep=None), True
        if not is_recorded:
            self._add(record, b"")

    def finish(self, **summary_fields: object) -> Node:
        """Write the last commit, with these fields of its summary overridden."""
        self._commit(summary_fields, partial=False)
        return self._tip

    def _add(self, record: Record, data: bytes) -> None:
        if len(data) > self._room or len(self._records) >= COMMIT_RECORDS:
            self._commit({}, partial=True)
        if record.path == TRANSCRIPT:
            self._summarizer.feed(data)
        self._records.append(msgspec.structs.replace(record, size=len(data)))
        self._payloads.append(data)
        self._room -= len(data)

    def _commit(self, summary_fields: dict[str, object], *, partial: bool) -> None:
        summary, marks = self._summarizer.take()
        header = msgspec.structs.replace(
            self._tip.header,
            parent=self._tip.id,
            depth=self._tip.header.depth + 1,
            time=self._now,
            origin=self._origin,
            summary=msgspec.structs.replace(summary, **summary_fields),
            records=tuple(self._records),
            marks=marks,
            replaces=(),
            partial=partial,
        )
        self._tip = self._objects.write(self._tip.lineage, header, self._payloads)
        self._records, self._payloads, self._room = [], [], COMMIT_BYTES


def before_root(session_id: str, lineage: Lineage, *, memory: str = "") -> Node:
    """The base for a session's first commit."""
    header = Header(FORMAT, session_id, ROOT, 0, 0, Origin(), Summary(), memory=memory)
    return Node(ROOT, header, lineage)
