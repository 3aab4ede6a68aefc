"""Make one local session equal to one stored branch."""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from sessync.claude.files import LOAD_CACHE, TRANSCRIPT, LocalSession, Stats, is_backup, is_shared
from sessync.claude.liveness import require_closed
from sessync.claude.summary import Summary, with_newest_labels
from sessync.errors import NoSuchSessionError, SessionLiveError
from sessync.remap.origin import Origin
from sessync.store.branches import Branch
from sessync.store.commit import Commit
from sessync.store.objects import SessionObjects, Step
from sessync.store.replay import NeedsWholeHistoryError, Rendered, Renderer
from sessync.sync.local.file_state import (
    KEPT,
    OUTDATED,
    Change,
    FileState,
    compare,
    measure,
    set_aside,
    signature_of,
    stamp_of,
)
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import Pulled, SessionState
from sessync.sync.local.staging import Staging
from sessync.sync.local.stale_cli import leaves_of
from sessync.system.files import CHUNK_BYTES, chunks, make_durable, open_own


@dataclass(frozen=True, slots=True)
class Target:
    branch: Branch
    here: Origin
    """Its folder and local id say where the files go."""
    rules: tuple[tuple[str, str], ...]
    added: bytes
    mtime: float

    @property
    def local(self) -> LocalSession:
        return LocalSession(self.here.folder, self.here.local_id)


class Install:
    """``old`` is the state of the copy that is replaced, fresh from a push, if there is one.

    With ``refill``, side files that were deleted here come back, and new rules apply to old lines.
    """

    def __init__(
        self,
        host: Host,
        objects: SessionObjects,
        target: Target,
        old: SessionState | None,
        *,
        refill: bool,
    ) -> None:
        self._host, self._objects, self._target, self._old = host, objects, target, old
        self._before: Stats = host.claude.files(old.local, old.summary.slugs) if old else {}
        self._stays = bool(
            old
            and self._before
            and (old.local, old.origin.cwd) == (target.local, target.here.cwd)
            and not (old.behind or old.deleted)
            and not (refill and set(target.rules) - set(old.rules))
        )
        self._has_gaps = bool(refill and old and not old.files.keys() <= self._before.keys())
        self._generation = host.db.generation()
        self.unmapped: set[str] = set()
        self.unknown: set[str] = set()

    def is_current(self) -> bool:
        old, branch = self._old, self._target.branch
        if not old or not self._stays or old.tip != branch.tip.id:
            return False
        if self._has_gaps:
            return False
        if any(known.source == OUTDATED for known in old.files.values()):
            return False
        donors = sorted(absorbed.tip.id for absorbed in branch.absorbed)
        return old.added == self._target.added and list(old.absorbed) == donors

    def run(self, *, force: bool) -> SessionState:
        with Staging(self._host, self._target.local) as staging:
            renderer, is_whole = None, False
            with contextlib.suppress(NeedsWholeHistoryError):
                renderer = self._fast_forward(staging)
            if renderer is None:
                renderer, is_whole = self._renderer(staging), True
                tip = self._target.branch.tip
                renderer.replay(
                    self._objects.commits(self._objects.chain(tip.id, tip.header.depth))
                )
                renderer.unite(self._objects, self._target.branch, {})
            self.unmapped, self.unknown = renderer.unmapped, renderer.unknown
            return self._install(staging, renderer, is_whole=is_whole, force=force)

    def _renderer(self, staging: Staging, *, seeded: bool = False) -> Renderer:
        target, seed = self._target, self._seed if seeded else None
        progress = self._host.on_progress
        return Renderer(staging.stage, target.here, target.rules, seed=seed, on_progress=progress)

    def _fast_forward(self, staging: Staging) -> Renderer:
        """Download only the commits after the local tip."""
        old, objects, tip = self._old, self._objects, self._target.branch.tip
        if not old or not self._stays or old.depth > tip.header.depth or not old.header:
            raise NeedsWholeHistoryError
        donors = {absorbed.tip.id for absorbed in self._target.branch.absorbed}
        sources = {path: known.source for path, known in old.files.items() if known.source}
        if not set(sources.values()) <= donors | {KEPT}:
            raise NeedsWholeHistoryError
        if self._has_gaps:
            raise NeedsWholeHistoryError
        renderer = self._renderer(staging, seeded=True)
        renderer.replay(
            self._later_commits(objects.chain(tip.id, tip.header.depth, after=old.depth))
        )
        if old.depth == tip.header.depth and old.tip != tip.id:
            raise NeedsWholeHistoryError
        renderer.unite(objects, self._target.branch, sources)
        if TRANSCRIPT not in renderer.files and old.added != self._target.added:
            renderer.start(TRANSCRIPT)
        return renderer

    def _later_commits(self, steps: list[Step]) -> Iterator[Commit]:
        assert self._old
        for commit in self._objects.commits(steps):
            if commit.header.depth == self._old.depth + 1 and commit.header.parent != self._old.tip:
                raise NeedsWholeHistoryError
            if commit.header.depth > self._old.depth:
                yield commit

    def _seed(self, logical: str, output: BinaryIO) -> None:
        old = self._old
        known = old.files.get(logical) if old else None
        if not old or not known or known.source or known.open_line or logical not in self._before:
            raise NeedsWholeHistoryError
        with open_own(self._host.claude.path(old.local, logical)) as file:
            end = known.size
            if logical == TRANSCRIPT and old.added:
                start = max(0, end - len(old.added))
                end = start if b"".join(chunks(file, start, end)) == old.added else end
            output.writelines(chunks(file, 0, end))

    def _install(
        self, staging: Staging, renderer: Renderer, *, is_whole: bool, force: bool
    ) -> SessionState:
        host, target, old = self._host, self._target, self._old
        if is_whole and TRANSCRIPT not in renderer.files:
            raise NoSuchSessionError(
                f"Session {self._objects.id} has no transcript: its first upload is unfinished. "
                "Run `sessync sync` on the host that has it."
            )
        files = dict(old.files) if old else {}
        if old and is_whole:
            # Side files of the version that is being left stay on disk, and are in the store.
            files = {
                path: msgspec.structs.replace(known, source=KEPT)
                for path, known in files.items()
                if path in self._before and self._is_in_place(path) and not old.deleted
            }
        moves = {}
        for logical, file in renderer.files.items():
            if self._is_another_sessions(logical):
                files[logical] = set_aside(host.claude.path(target.local, logical), KEPT)
                continue
            if logical not in files or logical not in self._before:
                staging.displace(logical, file.path)
            files[logical], moves[logical] = self._finish(logical, file), file.path
        doomed = [
            path
            for path in files
            if path.startswith("tasks/") and path not in moves
            if is_whole or path in renderer.removed
        ]

        tracked = self._new_state(files)
        require_closed(host.settings.claude_dir, target.local.id, force=force)
        self._require_unchanged()
        # From here a crash leaves a mix of versions, which the next push sorts out.
        base = old if old and old.local == target.local else tracked
        host.db.save(msgspec.structs.replace(base, suspect=True))
        for path in doomed:
            host.claude.path(target.local, path).unlink(missing_ok=True)
            del files[path]
        for logical in sorted(moves, key=lambda logical: logical == TRANSCRIPT):
            place = host.claude.path(target.local, logical)
            if logical == TRANSCRIPT:
                host.claude.path(target.local, f"session/{LOAD_CACHE}").unlink(missing_ok=True)
                self._replace_transcript(moves[logical], place)
            else:
                os.replace(moves[logical], place)
            if (info := place.stat()).st_size == files[logical].size:
                files[logical] = msgspec.structs.replace(files[logical], stamp=stamp_of(info))
        staging.sync_folders()
        save_stamped(host, tracked)
        return tracked

    def _is_in_place(self, logical: str) -> bool:
        claude, old = self._host.claude, self._old
        return bool(
            old and claude.path(old.local, logical) == claude.path(self._target.local, logical)
        )

    def _is_another_sessions(self, logical: str) -> bool:
        """Neither a sibling nor a newcomer replaces a shared file that a session here uses."""
        host, local = self._host, self._target.local
        if not is_shared(logical) or not host.claude.path(local, logical).exists():
            return False
        if local.id != self._objects.id or logical in self._before:
            return local.id != self._objects.id
        users = (t for slug in self._target.branch.summary.slugs for t in host.db.with_slug(slug))
        return any(logical in user.files and host.claude.has(user.local) for user in users)

    def _finish(self, logical: str, file: Rendered) -> FileState:
        state = measure(file.path, file.path.stat().st_size)
        mtime_ns = int(self._host.clock() * 1e9)
        if logical == TRANSCRIPT:
            mtime_ns = int(self._target.mtime * 1e9)
            if self._target.added and not state.open_line:
                with open(file.path, "ab") as output:
                    output.write(self._target.added)
                state = state.extended(self._target.added)
        elif is_backup(logical) and file.record.mode:
            # Rewind copies a backup's mode, and skips a backup that looks newer than its file.
            mtime_ns = file.record.mtime_ns
            file.path.chmod(file.record.mode & 0o777 | 0o400)
        os.utime(file.path, ns=(mtime_ns, mtime_ns))
        make_durable(file.path)
        return msgspec.structs.replace(state, source=file.source)

    def _new_state(self, files: dict[str, FileState]) -> SessionState:
        target, old, tip = self._target, self._old, self._target.branch.tip
        local = target.local
        tracked = SessionState(local.folder, local.id, self._objects.id, tip.lineage, target.here)
        tracked.move_to(tip)
        tracked.files, tracked.added, tracked.ref = files, target.added, tip.header.ref
        tracked.rules, tracked.generation = target.rules, self._generation
        if absorbed := [branch.summary for branch in target.branch.absorbed]:
            tracked.labels = functools.reduce(with_newest_labels, absorbed, Summary())
        tracked.absorbed = tuple(sorted(branch.tip.id for branch in target.branch.absorbed))
        if old:
            tracked.ref = tracked.ref or old.ref
            if not target.branch.ancestry or target.branch.contains(old.summary.mark):
                tracked.card_objects, tracked.card_at = old.card_objects, old.card_at
            if self._stays and old.header and old.summary.mark != tip.header.summary.mark:
                leaves = leaves_of(self._host.claude.path(old.local))
                if tip.header.summary.leaf not in leaves:
                    tracked.pulled = Pulled(old.tip, leaves, files[TRANSCRIPT].size)
        return tracked

    def _require_unchanged(self) -> None:
        if (old := self._old) is None:
            return
        for path, known in old.files.items():
            if path not in self._before or (is_shared(path) and old.is_sibling):
                continue
            place = self._host.claude.path(old.local, path)
            with contextlib.suppress(FileNotFoundError):
                if compare(place, place.lstat(), known, quick=False) is not Change.NONE:
                    raise SessionLiveError(
                        f"Something is writing to session {old.id}, so its files were left "
                        "alone. Close Claude Code, then try again."
                    )

    def _replace_transcript(self, staged: Path, place: Path) -> None:
        """Lines that reach the old file in the instant before the rename are carried over."""
        if not self._old or self._old.local != self._target.local or not self._before:
            os.replace(staged, place)
            return
        with open_own(place) as replaced:
            os.replace(staged, place)
            replaced.seek(self._old.files[TRANSCRIPT].size)
            if late := replaced.read(CHUNK_BYTES):
                with open(place, "ab") as output:
                    output.write(late)
                    shutil.copyfileobj(replaced, output)


def save_stamped(host: Host, tracked: SessionState) -> None:
    """Save, with a signature that lets scans skip the session if every file is accounted for."""
    files = host.claude.files(tracked.local, tracked.summary.slugs)
    stamps = {path: known.stamp for path, known in tracked.files.items()}
    complete = all(stamps.get(path) == stamp_of(info) for path, info in files.items())
    tracked.signature = signature_of(files) if complete else 0
    host.db.save(tracked)
