"""Turn one session's files into those of a fork, which shares no file with it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from sessync.claude.entries import MAX_LINE_BYTES, encode, read_entries, tag_line, title_line
from sessync.claude.files import TRANSCRIPT, is_backup
from sessync.errors import NoSuchSessionError, UsageError
from sessync.remap.lines import is_remapped
from sessync.store.branches import Branch
from sessync.store.commit import Record
from sessync.store.writer import CommitWriter
from sessync.system.files import CHUNK_BYTES, chunks

TITLE_FILE = "session/custom-title.json"
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Cut(msgspec.Struct, frozen=True):
    uuid: str
    size: int
    """Of the transcript, up to the end of that message's line."""


def find_message(transcript: Path, start: str) -> Cut:
    """The one message whose uuid is ``start``, or begins so."""
    wanted, found = start.strip().lower(), dict[str, Cut]()
    if not wanted:
        raise UsageError("The message's uuid is empty. `sessync show` gives the uuids.")
    with open(transcript, "rb") as file:
        for entry in read_entries(file):
            if entry.type in ("user", "assistant", "attachment", "system") and entry.uuid:
                if entry.uuid.lower() == wanted:
                    return Cut(entry.uuid, file.tell())
                if entry.uuid.lower().startswith(wanted) and len(found) < 2:
                    found.setdefault(entry.uuid, Cut(entry.uuid, file.tell()))
    if len(found) > 1:
        raise UsageError(f"Several messages start with {start!r}. Give more of the uuid.")
    if not found:
        raise NoSuchSessionError(
            f"The session has no message {start!r}. `sessync show` gives the uuids."
        )
    return found.popitem()[1]


class Copy:
    """Messages keep their uuids, which rewind goes by, and all that the model sees."""

    def __init__(self, source: Branch, new_id: str, writer: CommitWriter) -> None:
        self._source, self._id, self._writer = source, new_id, writer
        self._old_id = source.tip.header.session
        # A plan's file is named by the slug alone, so the fork needs slugs of its own.
        self._slugs = {slug: f"{slug[:100]}-{new_id[:8]}" for slug in source.summary.slugs}

    def add(self, files: dict[str, Path], cut: Cut | None, title: str) -> None:
        branches = (*self._source.absorbed, self._source)
        records = (r for branch in branches for node in branch.path for r in node.header.records)
        backups = {record.path: record for record in records if is_backup(record.path)}
        for logical in sorted(files.keys() - {TRANSCRIPT, TITLE_FILE}):
            like = backups.get(logical, Record(logical))
            record = Record(self._path(logical), keep=0, mtime_ns=like.mtime_ns, mode=like.mode)
            self._writer.add_chunks(record, self._content(logical, files[logical]))
        content = self._content(TRANSCRIPT, files[TRANSCRIPT], cut.size if cut else None)
        self._writer.add_chunks(Record(TRANSCRIPT, keep=0), self._closed(content, cut, title))

    def _closed(self, content: Iterable[bytes], cut: Cut | None, title: str) -> Iterator[bytes]:
        chunk = b"\n"
        for chunk in content:
            yield chunk
        lines = [] if chunk.endswith(b"\n") else [b"\n"]
        if cut:
            # The CLI resumes from the leaf that the last of these lines names.
            leaf = {"type": "last-prompt", "leafUuid": cut.uuid, "sessionId": self._id}
            lines.append(encode(leaf))
        if (tagged := self._source.labelled).tag_at:
            lines.append(tag_line(self._id, tagged.tag))
        yield b"".join([*lines, title_line(self._id, title)])

    def _path(self, logical: str) -> str:
        area, _, name = logical.partition("/")
        if area == "agents":  # An older CLI's, which lie in the project's folder.
            return f"session/subagents/{name}"
        if area == "todos":
            return logical.replace(self._old_id, self._id)
        if area == "plans" and (slugs := list(filter(name.startswith, self._slugs))):
            slug = max(slugs, key=len)
            return f"plans/{self._slugs[slug]}{name.removeprefix(slug)}"
        return logical

    def _content(self, logical: str, path: Path, size: int | None = None) -> Iterator[bytes]:
        size = path.stat().st_size if size is None else size
        with open(path, "rb") as file:
            if not (is_remapped(logical) and logical.endswith(".jsonl")):
                yield from chunks(file, 0, size)
                return
            run = bytearray()
            while line := file.readline(min(MAX_LINE_BYTES, size - file.tell())):
                run += self._line(line)
                if len(run) >= CHUNK_BYTES or file.tell() == size:
                    yield bytes(run)
                    run.clear()

    def _line(self, line: bytes) -> bytes:
        try:
            fields = _top_level.decode(line)
            slug = msgspec.json.decode(fields.get("slug", b'""'), type=str | None)
        except (ValueError, RecursionError):
            return line
        changes = {"sessionId": self._id, "slug": self._slugs.get(slug or "")}
        changes = {key: value for key, value in changes.items() if value and key in fields}
        return msgspec.json.encode({**fields, **changes}) + b"\n" if changes else line
