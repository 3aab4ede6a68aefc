"""One call of ``append``, and the place that its entries were written at."""

import re
from collections.abc import Iterator

import msgspec

from sessync.claude.entries import encode
from sessync.claude.files import TRANSCRIPT
from sessync.claude.side_files import meta_of
from sessync.claude.summary import Summarizer
from sessync.errors import UsageError
from sessync.ops.session_store.access import Access
from sessync.ops.session_store.branch_index import BranchIndex
from sessync.ops.session_store.contents import METADATA, lines_of
from sessync.ops.session_store.dialect import Entry
from sessync.remap import paths
from sessync.remap.origin import Origin, arrive, describe
from sessync.store.commit import Record


class Batch(msgspec.Struct, frozen=True):
    path: str
    entries: list[Entry]
    removes: bool = False
    """It deletes a subpath, and has no entries."""
    sdk_key: str = ""
    """The project key that the SDK derived from its directory, where a tenant's replaced it."""
    number: int = 0
    """A client of the daemon counts its batches, so that one is a retry only if it says so."""

    @property
    def parent(self) -> str | None:
        """The entry that its writer went on from."""
        links = (entry.get("parentUuid") or entry.get("leafUuid") for entry in self.entries)
        return next((link for link in links if isinstance(link, str)), None)

    @property
    def cwd(self) -> str | None:
        found = (entry.get("cwd") for entry in self.entries)
        return next((cwd for cwd in found if isinstance(cwd, str) and _is_directory(cwd)), None)

    @property
    def size(self) -> int:
        """Roughly its bytes as JSON. It reads every entry."""
        return len(repr(self.entries))

    def has(self, *types: str) -> bool:
        return any(entry.get("type") in types for entry in self.entries)

    def new_entries(self, index: BranchIndex) -> list[Entry]:
        lines = (e for e in self.entries if self.path == TRANSCRIPT or e.get("type") != METADATA)
        return index.unseen(self.path, list(lines))

    def changes(self, index: BranchIndex, new: list[Entry]) -> Iterator[tuple[Record, bytes]]:
        if self.removes:
            for path in sorted({self.path, meta_of(self.path)} & index.uuids.keys()):
                yield Record(path, remove=True), b""
        described = [e for e in self.entries if e.get("type") == METADATA]
        try:
            if described and self.path != TRANSCRIPT:
                fields = {key: value for key, value in described[-1].items() if key != "type"}
                yield Record(meta_of(self.path), keep=0), encode(fields).rstrip()
            if new:
                keep = None if self.path in index.uuids or self.path == TRANSCRIPT else 0
                yield (
                    Record(self.path, keep=keep),
                    b"\n" * (self.path in index.torn) + lines_of(new),
                )
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                "An entry can't be written as JSON, so its batch was dropped."
            ) from error

    def origin(
        self, access: Access, project_key: str, index: BranchIndex, served: Origin | None
    ) -> Origin:
        """``served`` is where ``load`` last put the session, if nothing has been appended since.

        The origin's ``dirs`` pair off with earlier commits', so that a restore remaps them all.
        """
        settings = access.settings
        last, session_id = index.tip.header.origin, index.tip.header.session
        # A subagent may work in a worktree, which is not the session's place.
        cwd = self.cwd if self.path == TRANSCRIPT or not last.cwd else None
        if last.cwd and not cwd and not served:
            return msgspec.structs.replace(last, from_sdk=True)
        place = served.cwd if served else last.cwd
        if cwd and place:
            # Entries follow the shell's cd. Only the key, or a resume, shows a new project.
            is_outside = served and all(paths.relative(cwd, d) is None for d in served.dirs)
            is_keyed = (self.sdk_key or project_key) in access.keys_of(cwd)
            place = cwd if is_outside or is_keyed else place
        dirs = last.dirs
        if place != last.cwd:
            dirs = arrive(last, describe(settings, place), settings.remap).dirs
        follower = Summarizer(cwd=place or cwd, dirs=dirs or ([cwd] if cwd else []))
        if self.path == TRANSCRIPT:
            follower.feed(lines_of(e for e in self.entries if e.get("type") == "relocated"))
        origin = describe(
            settings, follower.cwd or "", local_id=session_id, dirs=tuple(follower.dirs)
        )
        return msgspec.structs.replace(origin, folder=project_key, from_sdk=True)


def _is_directory(text: str) -> bool:
    return (
        paths.is_absolute(text) and len(text) <= 4096 and not re.search("[\0\ud800-\udfff]", text)
    )
