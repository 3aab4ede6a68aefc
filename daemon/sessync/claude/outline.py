"""How a transcript's entries hang together, and which of them Claude Code would resume.

A transcript is a tree: a rewind starts a branch, parallel tool calls fan out, and a compaction
starts a new root. One pass notes where each entry is, so memory follows the number of entries and
not their size. The rules are the real CLI's, and the tests compare them with it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec

from sessync.claude import entries
from sessync.claude.messages import Fields, blocks_of, fields_of, is_shown, object_at, text_at
from sessync.text import first_few

_LINKED_TYPES = ("user", "assistant", "system", "attachment", "progress")
_BAD_LINES_KEPT = 1000
_BAD_LINES_NAMED = 10


class BadLines(msgspec.Struct):
    """Lines that are no JSON object. As text, a sentence that names them."""

    count: int = 0
    numbers: list[int] = msgspec.field(default_factory=list)
    """Of the first thousand."""

    def add(self, number: int) -> None:
        self.count += 1
        if self.count <= _BAD_LINES_KEPT:
            self.numbers.append(number)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        named = first_few(list(map(str, self.numbers)), _BAD_LINES_NAMED, of=self.count)
        lines = f"line {named}" if self.count == 1 else f"lines {named}"
        return f"{lines} of the transcript can't be read. A restore still brings back every byte."


class _Compaction(msgspec.Struct, frozen=True):
    last_before: str
    anchor: str
    kept: tuple[str, ...]
    """Entries from before it that the model still sees, right after ``anchor``."""
    kept_ends: tuple[str, str]
    """The first and last of those, which is all that older CLIs record."""


@dataclass(slots=True, eq=False)
class Link:
    """An entry's place in the tree and in the file."""

    uuid: str
    parent: str
    line: int
    offset: int
    size: int
    is_shown: bool
    is_turn: bool
    """A ``user`` or ``assistant`` entry. Only these decide which branch is resumed."""
    is_sidechain: bool
    is_result: bool
    is_reply: bool
    response: str
    """The API's id for a reply, which the CLI writes as one entry for each block."""
    compaction: _Compaction | None
    previous: "Link | None" = field(repr=False)
    """In the file."""


class Outline:
    """The shown entries of a file, in three selections. No path stands for an empty file."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.bad_lines = BadLines()
        self._links: dict[str, Link] = {}
        self._last: dict[bool, Link] = {}
        self._named_leaf: str | None = None
        self._ends_at_named_leaf = False
        if path:
            with path.open("rb") as file:
                self._read(file)
        self.written = [link for link in self._links.values() if link.is_shown]
        """All, in the file's order."""
        self._moved: dict[Link, Link] = {}
        """Parents that a compaction put in place of the written ones."""
        self._move_kept_entries()
        resumed = self._resumed()
        self.resumed = self._shown(resumed)
        self.with_earlier = self._shown(self._with_earlier(resumed))
        """Those that are resumed, and what compactions replaced."""

    def _read(self, file: BinaryIO) -> None:
        for number, (offset, line) in enumerate(_lines(file), 1):
            fields = fields_of(line) if line else None
            if fields is None:
                if not line.isspace():
                    self.bad_lines.add(number)
            elif fields.get("type") == "last-prompt":
                self._name_leaf(fields)
            elif fields.get("type") in _LINKED_TYPES and text_at(fields, "uuid"):
                self._add(fields, number, offset, len(line))

    def _name_leaf(self, fields: Fields) -> None:
        """A rewind that nothing has followed yet is ``explicit``. One to the start has no leaf."""
        leaf, is_explicit = text_at(fields, "leafUuid"), fields.get("explicit") is True
        if is_explicit or (leaf and leaf != self._named_leaf):
            self._named_leaf, self._ends_at_named_leaf = leaf, is_explicit

    def _add(self, fields: Fields, number: int, offset: int, size: int) -> None:
        kind, uuid = fields["type"], fields["uuid"]
        if known := self._links.get(uuid):
            known.line, known.offset, known.size = number, offset, size
            return
        is_sidechain = bool(fields.get("isSidechain"))
        self._last[is_sidechain] = self._links[uuid] = link = Link(
            uuid=uuid,
            parent=text_at(fields, "parentUuid"),
            line=number,
            offset=offset,
            size=size,
            is_shown=is_shown(fields),
            is_turn=kind in ("user", "assistant"),
            is_sidechain=is_sidechain,
            is_result=kind == "user"
            and any(b.get("type") == "tool_result" for b in blocks_of(fields)),
            is_reply=kind == "assistant",
            response=text_at(object_at(fields, "message"), "id") if kind == "assistant" else "",
            compaction=_compaction(fields),
            previous=self._last.get(is_sidechain),
        )
        if not is_sidechain:
            self._ends_at_named_leaf = False
            self._named_leaf = None if link.compaction else self._named_leaf

    def _move_kept_entries(self) -> None:
        """Put what the last compaction kept right after its anchor, as if it were said there."""
        links = list(self._links.values())
        compaction = next((one.compaction for one in reversed(links) if one.compaction), None)
        anchor = self._links.get(compaction.anchor) if compaction else None
        if compaction is None or anchor is None:
            return
        kept = [self._links[uuid] for uuid in compaction.kept if uuid in self._links]
        if not kept:
            first, last = map(self._links.get, compaction.kept_ends)
            before = self._ancestry(last, {})
            kept = before[before.index(first) :] if first in before else []
        kept = [link for link in kept if link is not anchor]
        self._moved = {link: kept[-1] for link in links if kept and link.parent == anchor.uuid}
        self._moved |= dict(zip(kept, [anchor, *kept], strict=False))
        is_kept = set(kept)
        others = [link for link in links if link not in is_kept]
        at = others.index(anchor) + 1
        self._links = {link.uuid: link for link in (*others[:at], *kept, *others[at:])}

    def _resumed(self) -> list[Link]:
        """Up to the newest turn that goes on from the leaf last named, and what trails that."""
        named = self._links.get(self._named_leaf or "")
        if self._ends_at_named_leaf and (named or not self._named_leaf):
            return self._ancestry(named, self._moved)
        # A subagent's file holds nothing but a sidechain.
        is_sidechain = all(link.is_sidechain for link in self._links.values() if link.is_turn)
        links = [link for link in self._links.values() if is_sidechain or not link.is_sidechain]
        if named:
            links = self._descendants(named, links)
        leaf = next((link for link in reversed(links) if link.is_turn), links[0] if links else None)
        trailing = self._descendants(leaf, links) if leaf else []
        return list(dict.fromkeys([*self._ancestry(leaf, self._moved), *trailing]))

    def _descendants(self, top: Link, links: list[Link]) -> list[Link]:
        """An entry and those of ``links`` that go on from it, each after its parent."""
        found = {top: None}
        for link in links:
            if self._parent(link, self._moved) in found:
                found[link] = None
        return list(found)

    def _ancestry(self, link: Link | None, moved: dict[Link, Link]) -> list[Link]:
        """From a root, or a compaction, down to an entry."""
        backwards: dict[Link, None] = {}
        while link and link not in backwards:
            backwards[link] = None
            link = self._parent(link, moved)
        return list(reversed(backwards))

    def _parent(self, link: Link, moved: dict[Link, Link]) -> Link | None:
        if link in moved:
            return moved[link]
        if link.compaction or not link.parent:
            return None
        # The CLI, too, steps over a parent that was lost with a bad line.
        return self._links.get(link.parent, link.previous)

    def _with_earlier(self, resumed: list[Link]) -> list[Link]:
        """Follow compactions back. What one kept goes where it was said."""
        chains, seen = [resumed], set[Link]()
        while chains[-1] and (start := chains[-1][0]).compaction and start not in seen:
            seen.add(start)
            # The entry that a compaction names was not always written.
            last = self._links.get(start.compaction.last_before)
            if last is None or last.line > start.line:
                last = start.previous
            chains.append(self._ancestry(last, {}))
        return list(dict.fromkeys(link for chain in reversed(chains) for link in chain))

    def _shown(self, chain: list[Link]) -> list[Link]:
        return [link for link in self._with_parallel_calls(chain) if link.is_shown]

    def _with_parallel_calls(self, chain: list[Link]) -> Iterator[Link]:
        """Put back the calls and results of a reply that the chain goes past."""
        on_chain = set(chain)
        last_of = {link.response: link for link in chain if link.response}
        passed: dict[Link, list[Link]] = {}
        for link in self._links.values():
            reply = self._links.get(link.parent) if link.is_result else link
            if link not in on_chain and reply and reply.response in last_of:
                passed.setdefault(last_of[reply.response], []).append(link)
        for link in chain:
            yield link
            yield from sorted(passed.get(link, ()), key=lambda other: other.is_result)


def _compaction(fields: Fields) -> _Compaction | None:
    if fields.get("subtype") != "compact_boundary":
        return None
    metadata = object_at(fields, "compactMetadata")
    listed, segment = (object_at(metadata, n) for n in ("preservedMessages", "preservedSegment"))
    uuids = listed.get("uuids")
    return _Compaction(
        last_before=text_at(fields, "logicalParentUuid"),
        anchor=text_at(listed, "anchorUuid") or text_at(segment, "anchorUuid"),
        kept=tuple(dict.fromkeys(map(str, uuids))) if isinstance(uuids, list) else (),
        kept_ends=(text_at(segment, "headUuid"), text_at(segment, "tailUuid")),
    )


def _lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each line and its offset. One that is over the limit comes as no bytes."""
    offset = 0
    while line := file.readline(entries.MAX_LINE_BYTES):
        start, offset = offset, offset + len(line)
        rest = line
        while not rest.endswith(b"\n") and (rest := file.readline(1 << 20)):
            line, offset = b"", offset + len(rest)
        yield start, line
