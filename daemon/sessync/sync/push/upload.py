"""Turn the unsent parts of a session's files into commits."""

import os
from collections.abc import Iterator

import msgspec

from sessync.claude.entries import MAX_LINE_BYTES, without_added
from sessync.claude.files import TRANSCRIPT, Stats, is_backup
from sessync.claude.summary import Summarizer
from sessync.errors import SessyncError
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, describe
from sessync.store.commit import COMMIT_BYTES, COMMIT_RECORDS, FORMAT, Header, Record
from sessync.store.objects import SessionObjects
from sessync.sync.local.file_state import Change, FileState
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.push.find_base import Rewrite
from sessync.system.files import CHUNK_BYTES, open_own

_STILL_SECONDS = 2
_RECENT_SECONDS = 600


class ExcludedError(Exception):
    """The session has moved to a project that the config leaves out."""


class Upload:
    """One flush. State is saved after each commit, so a crash repeats at most that commit."""

    def __init__(
        self,
        host: Host,
        objects: SessionObjects,
        tracked: SessionState,
        files: Stats,
        rewrite: Rewrite | None,
    ) -> None:
        self._host, self._objects, self._tracked, self._files = host, objects, tracked, files
        self._rewrite = rewrite
        self._summarizer = Summarizer(
            rewrite.summary if rewrite else tracked.summary,
            now=host.now_ms(),
            folder=tracked.folder,
            cwd=tracked.origin.cwd,
            dirs=tracked.origin.dirs,
        )
        self._records: list[Record] = []
        self._payloads: list[bytes] = []
        self._size = 0
        self._states: dict[str, FileState | None] = {}
        self._rewriting = bool(tracked.header and tracked.header.partial)
        self.commits = 0
        self.unreadable: dict[str, OSError] = {}

    def run(self, changes: dict[str, Change], removed: list[str], *, final: bool) -> None:
        if self._rewrite:  # The first commit holds the cut, since the state saved with it does.
            self._add(Record(TRANSCRIPT, keep=self._rewrite.keep), b"", None)
            self._states.clear()
        for path in removed:
            self._add(Record(path, remove=True), b"", None)
        # The transcript goes last, since its lines cite the other files.
        for path in sorted(changes, key=lambda path: (path == TRANSCRIPT, path)):
            if changes[path] is Change.NONE and not (path == TRANSCRIPT and self._rewrite):
                continue
            pieces = self._pieces(path, changes[path], final=final)
            while piece := self._next(path, pieces):
                self._add(*piece)
        if self._records or self._rewriting or self._tracked.replaces:
            self._commit(last=True)

    def _next(
        self, path: str, pieces: Iterator[tuple[Record, bytes, FileState]]
    ) -> tuple[Record, bytes, FileState] | None:
        try:
            return next(pieces, None)
        except FileNotFoundError:
            return None
        except OSError as error:
            self.unreadable[path] = error
            return None

    def _pieces(
        self, path: str, change: Change, *, final: bool
    ) -> Iterator[tuple[Record, bytes, FileState]]:
        info, known = self._files[path], self._tracked.files.get(path)
        state = FileState()
        keep: int | None = 0
        if known and not known.source and change is not Change.REWRITTEN:
            state, keep = known, None
        if path == TRANSCRIPT and self._rewrite:
            keep = self._rewrite.keep
        is_still = final or abs(self._host.clock() - info.st_mtime) > _STILL_SECONDS
        holds_back = path.endswith(".jsonl") and not is_still
        with open_own(self._host.claude.path(self._tracked.local, path)) as file:
            if os.fstat(file.fileno()).st_ino != info.st_ino:
                if path == TRANSCRIPT and self._rewrite:
                    raise SessyncError(
                        f"Session {self._tracked.id} was replaced while it was read."
                    )
                return  # Replaced since it was compared. The next flush takes it from the start.
            if path == TRANSCRIPT and 0 < state.open_line <= MAX_LINE_BYTES:
                start = state.size - state.open_line
                self._summarizer.feed(os.pread(file.fileno(), state.open_line, start))
            while True:
                unheard = self._tracked.unheard if path == TRANSCRIPT else 0
                end = unheard if state.size < unheard else info.st_size
                data = os.pread(file.fileno(), min(CHUNK_BYTES, end - state.size), state.size)
                is_last = not data or state.size + len(data) >= info.st_size
                if holds_back or not is_last:
                    data = data[: data.rfind(b"\n") + 1] or (b"" if is_last else data)
                if data or keep is not None:
                    state = state.extended(data)
                    record = Record(path, keep=keep)
                    if is_backup(path):
                        mtime, mode = max(0, info.st_mtime_ns), info.st_mode & 0o777
                        record = Record(path, keep=keep, mtime_ns=mtime, mode=mode)
                    yield record, data, state
                if is_last:
                    return
                keep = None

    def _add(self, record: Record, data: bytes, state: FileState | None) -> None:
        if self._size + len(data) > COMMIT_BYTES or len(self._records) >= COMMIT_RECORDS:
            self._commit(last=False)
        self._size += len(data)
        if record.path == TRANSCRIPT and state:
            data, heard = without_added(data), state.size > self._tracked.unheard
            (self._summarizer.feed if heard else self._summarizer.skip)(data)
        self._rewriting |= record.keep is not None and record.path in self._tracked.files
        self._records.append(msgspec.structs.replace(record, size=len(data)))
        self._payloads.append(data)
        self._states[record.path] = state

    def _commit(self, *, last: bool) -> None:
        host, tracked = self._host, self._tracked
        summary, marks = self._summarizer.take()
        modified = self._files[TRANSCRIPT].st_mtime
        summary.activity = summary.activity or max(0, int(modified * 1000))
        origin = self._origin(summary.git_branch, modified)
        if not is_synced(host.settings, origin):
            raise ExcludedError
        header = Header(
            version=FORMAT,
            session=tracked.session,
            parent=tracked.tip,
            depth=tracked.depth + 1,
            time=host.now_ms(),
            origin=origin,
            summary=summary,
            records=tuple(self._records),
            marks=marks,
            replaces=tracked.replaces if last else (),
            partial=self._rewriting and not last,
            ref=tracked.ref,
            memory=memory.bind(host, origin, ref=tracked.ref),
        )
        tracked.move_to(self._objects.write(tracked.lineage, header, self._payloads))
        files = tracked.files | self._states
        tracked.files = {path: state for path, state in files.items() if state}
        tracked.origin, tracked.signature = origin, 0
        tracked.loose += 1
        if not tracked.card_owed:
            tracked.card_owed_at = host.clock()
        tracked.card_owed = tracked.unsettled = True
        tracked.pinned = tracked.suspect = False
        if last:
            tracked.replaces = ()
        host.remember_store()
        host.db.save(tracked)
        host.on_progress(self._size)
        self._records, self._payloads, self._states, self._size = [], [], {}, 0
        self.commits += 1

    def _origin(self, branch_seen: str, modified: float) -> Origin:
        tracked, summarizer = self._tracked, self._summarizer
        origin = describe(
            self._host.settings,
            summarizer.cwd or "",
            folder=tracked.folder,
            local_id=tracked.id,
            dirs=tuple(summarizer.dirs),
        )
        if not origin.root and origin.cwd == tracked.origin.cwd:
            # A removed worktree is still its repository's, for filters and for other hosts.
            was = tracked.origin
            origin = msgspec.structs.replace(
                origin, root=was.root, subdir=was.subdir, remotes=was.remotes
            )
        if not origin.head or self._host.clock() - modified > _RECENT_SECONDS:
            # The checkout's present state says nothing about a session that ended long ago.
            origin = msgspec.structs.replace(origin, branch=branch_seen, head="")
        return origin
