"""Replay commits into files, remapping each commit's lines from its own origin."""

import os
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from sessync.claude.entries import LineBuffer
from sessync.claude.files import TRANSCRIPT
from sessync.errors import DamagedError
from sessync.remap.lines import Rewriter, is_remapped
from sessync.remap.origin import Origin, Translator
from sessync.store.branches import Branch, own_part
from sessync.store.commit import Commit, Record
from sessync.store.objects import SessionObjects, Step
from sessync.system.files import CHUNK_BYTES, open_own

_BUFFER_BYTES = 256 << 10


class NeedsWholeHistoryError(Exception):
    """A local file can't serve as the start of a fast-forward."""


class Rendered(msgspec.Struct):
    path: Path
    record: Record
    """The last one applied."""
    source: str = ""
    """The tip of the absorbed branch that supplied the file, if one did."""
    is_seeded: bool = False
    pending: LineBuffer = msgspec.field(default_factory=LineBuffer)
    rewriter: Rewriter | None = None
    """For the pending line, which is remapped from the origin that began it."""


class Renderer:
    """``target`` names the file to write for a logical path.

    Lines are remapped to ``here``, or left as they are without it. ``seed`` fills a target with the
    file's state before the first commit, for a replay that doesn't start at the root.
    """

    def __init__(
        self,
        target: Callable[[str], Path],
        here: Origin | None = None,
        rules: tuple[tuple[str, str], ...] = (),
        *,
        wanted: Callable[[str], bool] = lambda _path: True,
        seed: Callable[[str, BinaryIO], None] | None = None,
        on_progress: Callable[[int], None] = lambda _bytes: None,
    ) -> None:
        self._target, self._here, self._rules = target, here, rules
        self._wanted, self._seed, self._on_progress = wanted, seed, on_progress
        self._translators: dict[Origin, tuple[Translator, Rewriter]] = {}
        self._open: tuple[Path, BinaryIO] | None = None
        self.files: dict[str, Rendered] = {}
        self.removed: set[str] = set()
        self.unknown: set[str] = set()

    @property
    def unmapped(self) -> set[str]:
        return {
            path for translator, _ in self._translators.values() for path in translator.unmapped
        }

    def replay(
        self, commits: Iterable[Commit], *, only: Container[str] | None = None, source: str = ""
    ) -> None:
        try:
            for commit in commits:
                rewriter = self._rewriter(commit.header.origin)
                self.unknown |= commit.unknown_paths
                for record, data in commit.changes():
                    if self._wanted(record.path) and (only is None or record.path in only):
                        self._apply(record, data, rewriter, source)
            for logical, file in self.files.items():
                if rest := bytes(file.pending.rest):
                    self._write(logical, file, rest, file.rewriter)
                    file.pending = LineBuffer()
        finally:
            self._close()

    def unite(self, objects: SessionObjects, branch: Branch, have: dict[str, str]) -> None:
        """Add the side files of absorbed branches. ``have`` gives the source of those in place."""
        for source, paths, steps in _donations(objects, branch):
            if wanted := {
                path for path in paths if have.get(path) != source and self._wanted(path)
            }:
                for path in wanted:
                    self.files.pop(path, None)
                self.replay(objects.commits(steps), only=wanted, source=source)

    def start(self, logical: str) -> None:
        """Render a file that no commit has changed: as its seed, or empty."""
        try:
            self._apply(Record(logical), b"", None, "")
        finally:
            self._close()

    def _apply(self, record: Record, data: bytes, rewriter: Rewriter | None, source: str) -> None:
        logical, file = record.path, self.files.get(record.path)
        if record.remove:
            self.removed.add(logical)
            if self.files.pop(logical, None) and file:
                self._close()
                file.path.unlink()
            return
        if file is None:
            file = self.files[logical] = Rendered(self._target(logical), record, source)
            self.removed.discard(logical)
            _keep_lines(output := self._output(file.path), 0)
            if self._seed and not source and record.keep != 0:
                self._seed(logical, output)
                file.is_seeded = True
        if record.keep and file.is_seeded:
            raise NeedsWholeHistoryError  # A local file has lines that the stored one lacks.
        if record.keep is not None:
            file.pending = LineBuffer()
            _keep_lines(self._output(file.path), record.keep)
        file.record = record
        self._on_progress(len(data))
        if not is_remapped(logical):
            self._output(file.path).write(data)
            return
        if file.pending.rest:
            end = data.find(b"\n") + 1 or len(data)
            self._feed(logical, file, data[:end])
            data = data[end:]
        if not file.pending.rest:
            file.rewriter = rewriter
        self._feed(logical, file, data)

    def _feed(self, logical: str, file: Rendered, data: bytes) -> None:
        if logical.endswith(".json") and len(file.pending.rest) < CHUNK_BYTES:
            file.pending.rest += data  # One document, which may span lines.
        elif whole := file.pending.feed(data):
            self._write(logical, file, whole, file.rewriter)

    def _write(self, logical: str, file: Rendered, data: bytes, rewriter: Rewriter | None) -> None:
        self._output(file.path).write(rewriter.rewrite(logical, data) if rewriter else data)

    def _output(self, path: Path) -> BinaryIO:
        if self._open is None or self._open[0] is not path:
            self._close()
            self._open = path, open_own(path, "a+b", _BUFFER_BYTES)
        return self._open[1]

    def _close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened[1].close()

    def _rewriter(self, origin: Origin) -> Rewriter | None:
        if self._here is None:
            return None
        if origin not in self._translators:
            translator = Translator(origin, self._here, self._rules)
            self._translators[origin] = translator, Rewriter(translator)
        translator, rewriter = self._translators[origin]
        return None if translator.is_identity else rewriter


def _donations(
    objects: SessionObjects, branch: Branch
) -> Iterator[tuple[str, set[str], list[Step]]]:
    """For each absorbed branch, the side files that only it has changed since the two parted."""
    taken = {TRANSCRIPT}
    for donor in branch.absorbed:
        changed = {r.path for node in own_part(donor, [branch]) for r in node.header.records}
        if paths := changed - taken:
            paths -= {r.path for node in own_part(branch, [donor]) for r in node.header.records}
        if paths:
            taken |= paths
            holders = {
                node.header.depth
                for node in donor.path
                if any(record.path in paths for record in node.header.records)
            }
            steps = [
                step
                for step in objects.chain(donor.tip.id, donor.tip.header.depth)
                if not holders.isdisjoint(range(step.segment.first_depth, step.segment.depth + 1))
            ]
            yield donor.tip.id, paths, steps


def _keep_lines(file: BinaryIO, count: int) -> None:
    if not count and not file.seek(0, os.SEEK_END):
        return  # ext4 would take a cut for a replacement, and write the file out when it is closed.
    file.seek(0)
    while count:
        line = file.readline(CHUNK_BYTES)
        if not line:
            raise DamagedError("A commit keeps more lines than its file has.")
        count -= line.endswith(b"\n")
    file.truncate(file.tell())
