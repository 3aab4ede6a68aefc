"""A branch's files as the SDK's entries."""

import io
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from sessync.claude.entries import encode, load, tag_line, title_line
from sessync.claude.files import TRANSCRIPT
from sessync.claude.side_files import meta_of
from sessync.ops.session_store.dialect import Entry
from sessync.ops.session_store.subpaths import LINES, path_of, subpath_of
from sessync.remap.origin import Origin
from sessync.store.branches import Branch, own_part
from sessync.store.checkout import checked_out
from sessync.store.commit import Commit
from sessync.store.objects import SessionObjects

METADATA = "agent_metadata"


def entries_in(data: bytes) -> list[Entry]:
    """Torn and garbled lines are left out, as the CLI leaves them out."""
    return [entry for entry in map(load, io.BytesIO(data)) if entry is not None]


def lines_of(entries: Iterable[Entry]) -> bytes:
    # The SDK finds a tag in a file only if `type` comes first.
    return b"".join(encode({"type": "tag"} | e if e.get("type") == "tag" else e) for e in entries)


def uuid_of(entry: Entry) -> str | None:
    return uuid if isinstance(uuid := entry.get("uuid"), str) and uuid else None


class Contents(msgspec.Struct):
    files: dict[str, bytes]
    """The transcript, and each subpath's entries and metadata, by logical path."""
    borrowed: set[str] = msgspec.field(default_factory=set)
    """Side files that hold something from an absorbed branch, so the tip has another version."""
    main: list[Entry] = msgspec.field(default_factory=list)

    def top_up(self, path: str, entries: list[Entry]) -> None:
        """Add the entries that a side file lacks."""
        have = {uuid_of(entry) or lines_of([entry]) for entry in entries_in(self.files[path])}
        if new := [entry for entry in entries if (uuid_of(entry) or lines_of([entry])) not in have]:
            self.files[path] += b"\n" * (not self.files[path].endswith(b"\n")) + lines_of(new)
            self.borrowed.add(path)

    def by_subpath(self) -> dict[str, bytes]:
        """Each subpath's lines, with its ``.meta.json`` as a last entry."""
        found = {}
        for subpath in filter(None, dict.fromkeys(map(subpath_of, self.files))):
            path = path_of(subpath)
            found[subpath] = self.files.get(path, b"")
            if (meta := load(self.files.get(meta_of(path), b""))) is not None:
                found[subpath] += b"\n" + encode(meta | {"type": METADATA})
        return found


def read(
    objects: SessionObjects,
    branch: Branch,
    forks: list[Branch],
    here: Origin | None = None,
    rules: tuple[tuple[str, str], ...] = (),
) -> Contents:
    """One of a whole tree's ``forks``, remapped to ``here`` if that is given.

    Adapters that append at the same moment commit beside each other. The losers' entries are put
    back in, by commit time, unless they are a conversation of their own.
    """

    def wanted(path: str) -> bool:
        return path == TRANSCRIPT or subpath_of(path) is not None

    rivals = [other for fork in forks if fork is not branch for other in (fork, *fork.absorbed)]
    unlinked = [other for other in rivals if _is_unlinked(objects, other, branch)]
    losers = [*(other for other in branch.absorbed if _is_aside(other, branch)), *unlinked]
    branch = replace(branch, absorbed=[*branch.absorbed, *unlinked])
    with checked_out(objects, branch, wanted=wanted, here=here, rules=rules) as paths:
        contents = Contents({logical: path.read_bytes() for logical, path in paths.items()})
    for other in branch.absorbed:
        donated = _changed(other, branch) - _changed(branch, other) - {TRANSCRIPT}
        contents.borrowed |= donated & contents.files.keys()

    commits = {c.id: c for other in losers for c in _own_commits(objects, other, branch)}
    strays = []
    for commit in sorted(commits.values(), key=lambda c: (c.header.time, c.header.depth, c.id)):
        for record, data in commit.changes():
            if record.path == TRANSCRIPT:
                # An outdated leaf would make the CLI hide the conversation that came after it.
                entries = [entry for entry in entries_in(data) if "leafUuid" not in entry]
                strays.append((_lines_before(commit, branch), entries))
            elif record.path in contents.files and record.path.endswith(LINES):
                contents.top_up(record.path, entries_in(data))
    contents.main = _main_entries(contents.files.get(TRANSCRIPT, b""), strays)
    contents.main += _carried(branch, contents.main)
    return contents


def _changed(branch: Branch, other: Branch) -> set[str]:
    return {record.path for node in own_part(branch, [other]) for record in node.header.records}


def _is_aside(other: Branch, branch: Branch) -> bool:
    """Whether all that the other branch adds is an adapter's entries that aren't messages."""
    nodes = own_part(other, [branch])
    return all(node.header.origin.from_sdk and not node.header.marks for node in nodes)


def _is_unlinked(objects: SessionObjects, other: Branch, branch: Branch) -> bool:
    """Whether it adds only an adapter's entries that name no parent, and so hide no others."""
    return all(node.header.origin.from_sdk for node in own_part(other, [branch])) and not any(
        entry.get("parentUuid")
        for commit in _own_commits(objects, other, branch)
        for record, data in commit.changes()
        for entry in (entries_in(data) if record.path == TRANSCRIPT else ())
    )


def _own_commits(objects: SessionObjects, other: Branch, branch: Branch) -> Iterator[Commit]:
    shared_depth = other.tip.header.depth - len(own_part(other, [branch]))
    return objects.commits_to(other.tip, after=shared_depth)


def _lines_before(stray: Commit, branch: Branch) -> int:
    earlier = (
        node.header.summary.lines
        for node in reversed(branch.path)
        if node.id == stray.header.parent or node.header.time < stray.header.time
    )
    return next(earlier, 0)


def _main_entries(transcript: bytes, strays: list[tuple[int, list[Entry]]]) -> list[Entry]:
    """Each stray goes after the number of lines that comes with it."""
    lines = enumerate(map(load, io.BytesIO(transcript)), 1)
    placed = [(number, entry) for number, entry in lines if entry is not None]
    known = {uuid_of(entry) for _, entry in placed}
    for number, entries in strays:
        placed += [(number, e) for e in entries if not uuid_of(e) or uuid_of(e) not in known]
        known.update(map(uuid_of, entries))
    return [entry for _, entry in sorted(placed, key=lambda item: item[0])]


def _carried(branch: Branch, entries: list[Entry]) -> list[Entry]:
    """A title or tag that was set on an absorbed branch, unless the entries end with it already."""
    carried = []
    for kind, name, own, newest, line_for in (
        ("custom-title", "customTitle", branch.summary.title, branch.labelled.title, title_line),
        ("tag", "tag", branch.summary.tag, branch.labelled.tag, tag_line),
    ):
        last = next((e.get(name) for e in reversed(entries) if e.get("type") == kind), "")
        if newest not in (own, last):
            carried += entries_in(line_for(branch.tip.header.session, newest))
    return carried
