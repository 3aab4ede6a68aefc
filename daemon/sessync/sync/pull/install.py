"""Make one local session equal to one stored branch."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from sessync.claude.files import LOAD_CACHE, TRANSCRIPT, is_backup, is_shared
from sessync.claude.liveness import require_closed
from sessync.errors import NoSuchSessionError, SessionLiveError
from sessync.remap.worktrees import reentry_line
from sessync.store.cards import CardState
from sessync.store.objects import SessionObjects
from sessync.store.replay import NeedsWholeHistoryError, Rendered, Renderer
from sessync.sync.local.file_state import (
    KEPT,
    Change,
    FileState,
    compare,
    measure,
    set_aside,
    signature_of_stamps,
    stamp_of,
)
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import LastRestore, Pulled, SessionState, Stored
from sessync.sync.local.staging import Staging
from sessync.sync.local.stale_cli import leaves_of
from sessync.sync.pull.inherited import stage_inherited
from sessync.sync.pull.open_window import NotAnExtensionError, Window, last_shared, lines_to_carry
from sessync.sync.pull.plan import Install
from sessync.system.files import CHUNK_BYTES, chunks, make_durable, open_own


class Installation:
    """Stages a branch's files beside their places, and then renames them in."""

    def __init__(
        self,
        host: Host,
        objects: SessionObjects,
        action: Install,
        rules: tuple[tuple[str, str], ...],
        window: Window | None = None,
    ) -> None:
        self._window = window
        self._host, self._objects, self._action, self._rules = host, objects, action, rules
        self._target, self._old, self._before = action.target, action.old, action.before
        self._generation = action.old.generation if action.old else host.db.generation()

    def run(self, *, ref: str, force: bool) -> tuple[SessionState, list[str]]:
        """Return the saved state, and warnings."""
        objects, branch = self._objects, self._target.branch
        with Staging(self._host, self._target.local) as staging:
            renderer = self._fast_forward(staging)
            if is_whole := renderer is None:
                renderer = self._renderer(staging)
                renderer.replay(objects.commits_to(branch.tip))
                renderer.unite(objects, branch, {})
            assert renderer
            state = self._install(staging, renderer, ref, is_whole=is_whole, force=force)
        warnings = [
            f"Rewind would act on {path}, which no rule maps to this host. Add one with --map."
            for path in sorted(renderer.unmapped)[:10]
        ]
        if renderer.unknown:
            warnings.append(
                f"A newer sessync stored files that this one has no place for, such as "
                f"{min(renderer.unknown)!r}. They stay in the store. Upgrade sessync to get them."
            )
        return state, warnings

    def _renderer(self, staging: Staging, *, seeded: bool = False) -> Renderer:
        seed, progress = self._seed if seeded else None, self._host.on_progress
        return Renderer(
            staging.stage, self._target.here, self._rules, seed=seed, on_progress=progress
        )

    def _fast_forward(self, staging: Staging) -> Renderer | None:
        """Render only the commits after the local tip. ``None`` if they aren't enough."""
        old, objects, branch = self._old, self._objects, self._target.branch
        if not old or not self._action.from_tip:
            return None
        later = objects.commits_to(branch.tip, after=old.depth)
        if (first := next(later, None)) and first.header.parent != old.tip:
            return None
        renderer = self._renderer(staging, seeded=True)
        try:
            renderer.replay(itertools.chain(filter(None, [first]), later))
            renderer.unite(objects, branch, {path: file.source for path, file in old.files.items()})
            if TRANSCRIPT not in renderer.files and old.restored.added != self._target.added:
                renderer.start(TRANSCRIPT)
        except NeedsWholeHistoryError:
            return None
        return renderer

    def _seed(self, logical: str, output: BinaryIO) -> None:
        old = self._old
        known = old.files.get(logical) if old else None
        if not old or not known or known.source or known.open_line or logical not in self._before:
            raise NeedsWholeHistoryError
        with open_own(self._host.claude.path(old.local, logical)) as file:
            end = known.size
            if logical == TRANSCRIPT and (added := old.restored.added):
                start = max(0, end - len(added))
                end = start if b"".join(chunks(file, start, end)) == added else end
            output.writelines(chunks(file, 0, end))

    def _install(
        self, staging: Staging, renderer: Renderer, ref: str, *, is_whole: bool, force: bool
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
                path: replace(known, source=KEPT)
                for path, known in files.items()
                if path in self._before and self._is_in_place(path) and not old.stored.deleted
            }
        moves = {}
        for logical, file in renderer.files.items():
            if self._is_another_sessions(logical):
                files[logical] = set_aside(host.claude.path(target.local, logical), KEPT)
                continue
            if logical not in files or logical not in self._before:
                staging.displace(logical, file.path)
            files[logical], moves[logical] = self._finish(logical, file), file.path
        if transcript := moves.get(TRANSCRIPT):
            start = 0 if is_whole or not old else old.files[TRANSCRIPT].size
            source, have = target.branch.tip.header.origin, files.keys() | self._before.keys()
            inherited = stage_inherited(
                self._objects, source, transcript, start, have, staging.stage
            )
            for logical, staged in inherited.items():
                make_durable(staged)
                files[logical], moves[logical] = set_aside(staged, KEPT), staged
        doomed = [
            path
            for path in files
            if path.startswith("tasks/") and path not in moves
            if is_whole or path in renderer.removed
        ]

        state = self._new_state(files, ref)
        if self._window:
            self._fit_for_window(moves.get(TRANSCRIPT))
        but_for = self._window.pid if self._window else None
        require_closed(host.settings.claude_dir, target.local.id, force=force, but_for=but_for)
        self._require_unchanged()
        if self._window:
            self._window.before_replacing()
        # From here a crash leaves a mix of versions, which the next push sorts out.
        base = old if old and old.local == target.local else state
        host.db.save(replace(base, needs_compare=True))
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
                files[logical] = replace(files[logical], stamp=stamp_of(info))
        staging.sync_folders()
        return save_stamped(host, state.with_stored(files=files))

    def _fit_for_window(self, staged: Path | None) -> None:
        """Add what an open CLI may go on from. The next push sends it as bookkeeping."""
        old, branch = self._old, self._target.branch
        if not old or not staged or old.summary.mark == branch.summary.mark:
            raise SessionLiveError(f"Session {self._target.local.id} is open, and lacks no turn.")
        if not self._action.stays:
            raise NotAnExtensionError(f"Session {old.id} can't move while it is open. Close it.")
        carried = lines_to_carry(branch, old, self._host.claude.path(old.local), staged)
        with open(staged, "ab") as output:
            output.write(carried)
        make_durable(staged)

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
            added = reentry_line(file.path, self._target.here) + self._target.added
            if added and not state.open_line:
                with open(file.path, "ab") as output:
                    output.write(added)
                state = state.extended(added)
        elif is_backup(logical) and file.record.mode:
            # Rewind copies a backup's mode, and skips a backup that looks newer than its file.
            mtime_ns = file.record.mtime_ns
            file.path.chmod(file.record.mode & 0o777 | 0o400)
        os.utime(file.path, ns=(mtime_ns, mtime_ns))
        make_durable(file.path)
        return replace(state, source=file.source)

    def _new_state(self, files: dict[str, FileState], ref: str) -> SessionState:
        target, old, branch = self._target, self._old, self._target.branch
        tip, card, pulled = branch.tip, CardState(), None
        if old and (not branch.ancestry or branch.contains(old.summary.mark)):
            card = replace(old.card, is_owed=False)
        if old and old.tip == tip.id:  # This host's card still stands for the session.
            card = old.card.owed(bool(old.card.objects) and old.labelled != branch.labelled)
        if old and self._action.stays and old.header and old.summary.mark != branch.summary.mark:
            leaves = tuple(leaves_of(self._host.claude.path(old.local), old.summary.leaf))
            if branch.summary.leaf not in leaves:
                shared = last_shared(branch, old)
                pulled = Pulled(shared.id if shared else old.tip, leaves, files[TRANSCRIPT].size)
        absorbed = tuple(sorted(other.tip.id for other in branch.absorbed))
        return SessionState(
            target.local.folder,
            target.local.id,
            self._objects.id,
            target.here,
            Stored(tip.lineage).at(tip, dict(files)),
            LastRestore(target.added, absorbed, self._rules, pulled, target.pinned),
            card,
            ref=ref or tip.header.ref or (old.ref if old else ""),
            labels=branch.labelled if absorbed else None,
            generation=self._generation,
        )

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


def save_stamped(host: Host, state: SessionState) -> SessionState:
    """Save, with a signature that lets scans skip the session if every file is accounted for."""
    stamps = {path: known.stamp for path, known in state.files.items() if known.stamp}
    return host.db.save(replace(state, signature=signature_of_stamps(stamps)))
