"""Turn a push's plan into commits."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from sessync.claude.entries import MAX_LINE_BYTES, without_added
from sessync.claude.files import TRANSCRIPT, is_backup
from sessync.claude.folders import folder_name
from sessync.claude.summary import Summarizer
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, describe, with_repository
from sessync.remap.worktrees import with_main_checkout
from sessync.store.commit import Header, Left, Record, left_by
from sessync.store.objects import Node
from sessync.store.writer import CommitWriter
from sessync.sync.local.file_state import FileState
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.local.uncommitted import uncommitted_edits
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.binding import fact_of
from sessync.sync.push.observe import Observed
from sessync.sync.push.plan import Base, ChangedMeanwhileError, FileChange
from sessync.system.files import CHUNK_BYTES, open_own

_STILL_SECONDS = 2
_RECENT_SECONDS = 600
_GIT_SECONDS = 0.5
"""How long a live commit waits for ``git status``. A final one waits four times as long."""


class ExcludedError(Exception):
    """The session has moved to a project that the config leaves out."""


class Upload:
    """The commits of one push. Unless ``final``, an unfinished line that is recent stays back."""

    def __init__(self, host: Host, base: Base, seen: Observed, *, final: bool) -> None:
        self._host, self._base, self._seen, self._final = host, base, seen, final
        self.sent_bytes = 0
        self._edits: dict[str, str] | None = None
        state = base.state
        self._summarizer = Summarizer(
            base.cut.summary if base.cut else state.summary,
            now=host.now_ms(),
            folder=state.folder,
            cwd=state.origin.cwd,
            dirs=state.origin.dirs,
        )

    def run(self, plan: list[FileChange]) -> Iterator[SessionState]:
        """Yield the state that each commit justifies, once that commit is durable."""
        state = self._base.state
        is_unfinished = bool(state.header and state.header.partial)
        writer = CommitWriter(
            self._base.objects,
            state.base,
            self._host.now_ms(),
            self._complete,
            summarizer=self._summarizer,
            atomic=is_unfinished or any(c.keep is not None and c.path in state.files for c in plan),
        )
        sent: dict[str, FileState | None] = {}
        for record, data, file in self._pieces(plan):
            is_lines = record.path == TRANSCRIPT
            loaded = not file or file.size > state.stored.unloaded_bytes
            if node := writer.add(record, without_added(data) if is_lines else data, loaded=loaded):
                yield (state := _after(state, node, sent))
                sent = {}
            sent[record.path] = file
            self.sent_bytes += len(data)
        if sent or is_unfinished or state.stored.replaces:
            yield _after(state, writer.finish(state.stored.replaces), sent).with_stored(replaces=())

    def _pieces(self, plan: list[FileChange]) -> Iterator[tuple[Record, bytes, FileState | None]]:
        for change in plan:
            try:
                yield from self._read(change)
            except OSError as error:
                if change.path == TRANSCRIPT:
                    raise
                del self._seen.files[change.path]
                if isinstance(error, FileNotFoundError):
                    self._seen.was_overtaken = True
                else:
                    self._seen.unreadable[change.path] = error
        for path in self._seen.removed:
            yield Record(path, remove=True), b"", None

    def _read(self, change: FileChange) -> Iterator[tuple[Record, bytes, FileState]]:
        path, held, info = change.path, change.start, self._seen.files[change.path]
        record = Record(path, keep=change.keep)
        if is_backup(path):
            record = replace(record, mtime_ns=max(0, info.st_mtime_ns), mode=info.st_mode & 0o777)
        is_still = self._final or abs(self._host.clock() - info.st_mtime) > _STILL_SECONDS
        holds_back = path.endswith(".jsonl") and not is_still
        unloaded = self._base.state.stored.unloaded_bytes if path == TRANSCRIPT else 0

        with open_own(self._host.claude.path(self._base.state.local, path)) as file:
            if os.fstat(file.fileno()).st_ino != info.st_ino:
                raise ChangedMeanwhileError if path == TRANSCRIPT else FileNotFoundError
            if path == TRANSCRIPT and 0 < held.open_line <= MAX_LINE_BYTES:
                start = held.size - held.open_line
                self._summarizer.feed(os.pread(file.fileno(), held.open_line, start))
            while True:
                end = min(unloaded, change.end) if held.size < unloaded else change.end
                data = os.pread(file.fileno(), min(CHUNK_BYTES, end - held.size), held.size)
                is_last = not data or held.size + len(data) >= change.end
                if holds_back or not is_last:
                    data = data[: data.rfind(b"\n") + 1] or (b"" if is_last else data)
                if data or record.keep is not None:
                    yield record, data, (held := held.extended(data))
                if is_last:
                    return
                record = replace(record, keep=None)

    def _complete(self, header: Header) -> Header:
        host, state, summary = self._host, self._base.state, header.summary
        modified = self._seen.files[TRANSCRIPT].st_mtime
        cwd, dirs = self._summarizer.cwd or "", tuple(self._summarizer.dirs)
        origin = describe(host.settings, cwd, folder=state.folder, local_id=state.id, dirs=dirs)
        origin = _with_lost_repository(host, origin, state)
        if not origin.head or host.clock() - modified > _RECENT_SECONDS:
            # The checkout's present state says nothing about a session that ended long ago.
            origin = replace(origin, branch=summary.git_branch, head="")
        if not is_synced(host.settings, origin):
            raise ExcludedError
        header = replace(
            header,
            session=state.session,
            origin=origin,
            summary=replace(summary, activity=summary.activity or max(0, int(modified * 1000))),
            ref=state.ref,
            memory=memory.bind(host, origin, ref=state.ref),
        )
        plain = left_by(replace(header, left=None))
        left = self._left(header, plain)
        return replace(header, left=None if left == plain else left)

    def _left(self, header: Header, plain: Left) -> Left:
        """Bookkeeping keeps what the last message left. A turn's end adds the uncommitted edits."""
        origin, summary, before = header.origin, header.summary, self._base.state.header
        if before and before.summary.mark == summary.mark:
            return left_by(before)
        is_recent = abs(self._host.clock() - summary.activity / 1000) < _RECENT_SECONDS
        if not (summary.turn_ended and is_recent and origin.head):
            return plain
        if self._edits is None:
            self._edits = uncommitted_edits(origin.top, _GIT_SECONDS * (4 if self._final else 1))
        return replace(plain, edits=self._edits)


def _with_lost_repository(host: Host, origin: Origin, state: SessionState) -> Origin:
    """A removed worktree or a moved checkout is still its project's, here and on other hosts."""
    was = state.origin
    if origin.remotes or origin.stamp:
        return origin
    if origin.cwd == was.cwd and was.root:
        return with_repository(origin, was)
    if origin.cwd == was.cwd and state.header:  # It was looked for at the first commit.
        return origin
    origin = with_main_checkout(host.settings, origin, host.claude.path(state.local))
    if origin.root or not origin.cwd.startswith("/") or os.path.lexists(origin.cwd):
        return origin
    for top in (cwd := Path(origin.cwd), *cwd.parents):
        binding = host.db.get_fact(fact_of(folder_name(str(top))))
        if binding and binding.checkout and binding.checkout.root == str(top):
            known = replace(binding.checkout, subdir=cwd.relative_to(top).parts)
            return origin if top.exists() else with_repository(origin, known)
    return origin


def _after(state: SessionState, commit: Node, sent: dict[str, FileState | None]) -> SessionState:
    files = {path: file for path, file in {**state.files, **sent}.items() if file}
    unpacked = state.stored.unpacked_commits + 1
    return replace(
        state.with_restored(pinned=False),
        stored=replace(state.stored.at(commit, files), unpacked_commits=unpacked),
        origin=commit.header.origin,
        card=state.card.owed(),
        signature=0,
        needs_verify=True,
    )
