"""Bring one local memory folder and its stored memory into step."""

import contextlib
import hashlib
import os

from msgspec.structs import replace

from sessync import log
from sessync.claude.files import LocalSession, Stats, is_configured, is_note
from sessync.errors import SessyncError
from sessync.remap.origin import Origin
from sessync.store import cards
from sessync.store.commit import COMMIT_BYTES, COMMIT_RECORDS, Record
from sessync.store.names import Lineage
from sessync.store.objects import MEMORY_SCOPE, SessionObjects
from sessync.store.packing import Effort, pack_branch
from sessync.store.writer import CommitWriter, before_root, with_fields
from sessync.sync.local.facts import PULL_FAILURE, WARNING
from sessync.sync.local.file_state import signature_of
from sessync.sync.local.host import Host
from sessync.sync.local.staging import Staging
from sessync.sync.memory.binding import GONE, MEMORY_WAITING, Binding, fact_of
from sessync.sync.memory.ended import set_aside_if_ended
from sessync.sync.memory.merge import Files
from sessync.sync.memory.places import is_mirrored
from sessync.sync.memory.tree import MemoryTree, Tips, settled_memory
from sessync.system.files import generation_of, make_durable, open_own
from sessync.system.spelling import clashing

_MAX_BYTES = 2 * COMMIT_BYTES
_LINEAGE = Lineage(MEMORY_SCOPE)


class UnsyncableError(SessyncError):
    """Stops a project's memory, and not the restore of a session."""


def memory_subject(folder: str) -> str:
    """What ``status`` calls a folder's memory."""
    return f"memory:{folder}"


class MemoryFolder:
    """One local memory folder. The caller holds its lock."""

    def __init__(self, host: Host, folder: str, binding: Binding) -> None:
        self._host, self._folder, self._binding = host, folder, binding
        self._local = LocalSession(folder, "memory")
        self._directory = host.claude.path(self._local, "memory/")
        self._objects = SessionObjects(host.store, binding.key, MEMORY_SCOPE)
        self.has_committed = False

    def empty(self) -> bool:
        """Remove the files, which the store holds. False if the folder has changed since."""
        # With no base, the files that a crash leaves missing don't count as deleted.
        unbased = replace(self._binding, tips=(), hashes={})
        self._host.db.set_fact(fact_of(self._folder), unbased)
        stored = self._binding.hashes if self._directory.is_dir() else {}
        return self._write({}, stored)

    def has_taken_in(self, key: str) -> bool:
        """Whether a host has brought all of another stored memory into this one."""
        headers = (commit.header for commit in settled_memory(self._objects).commits.values())
        joins = [header for header in headers if header.memory == key]
        if not joins:
            return False
        other = settled_memory(SessionObjects(self._host.store, key, MEMORY_SCOPE))
        return set(other.tips) <= {tip for header in joins for tip in header.replaces}

    def sync(self, *, pull: bool, awaited: str = "", left: Binding | None = None) -> list[str]:
        """Push local edits and, with ``pull``, merge in other hosts'. Return warnings.

        ``left`` is the memory that the folder has had until now, and that this one takes in.
        """
        host, binding, objects = self._host, self._binding, self._objects
        stats = host.claude.memory_files(self._folder)
        if stats and not is_mirrored(host, self._folder, binding):
            host.db.clear_fact(MEMORY_WAITING.of(self._folder))
            return []
        local = self._read(stats or {})
        if stats is not None and self._was_made_anew(local):
            binding.tips = ()
        tree = settled_memory(objects)
        held = binding.tips if binding.store else None
        if binding.ref and set_aside_if_ended(host, self._directory, objects, tree, local, held):
            binding.tips, binding.hashes, stats, local = (), {}, None, {}
            objects.refresh()
            tree = settled_memory(objects)
        known = binding.tips
        if stats is not None and self._commit(tree, local):
            self.has_committed = True
            tree = settled_memory(objects)
        if left:
            self._record_join(left)
            tree = settled_memory(objects)
        binding.hashes = _hashes(local) if stats is not None else binding.hashes
        self._publish(tree, known)
        warnings = []
        if pull:
            tree.require_sound(objects)
            merged = self._held_here(tree.merged(tree.tips))
            if self._write(merged, _hashes(local)):
                if tree.tips != binding.tips and tree.conflicts:
                    warnings = [self._report(tree.conflicts)]
                binding.tips, binding.hashes = tree.tips, _hashes(merged)
            stats = host.claude.memory_files(self._folder)
        is_stored = stats is not None and _hashes(self._read(stats)) == binding.hashes
        binding.signature = signature_of(stats) if stats is not None and is_stored else 0
        binding.store, (binding.inode, binding.generation) = host.store.id, self._identity()
        host.db.set_fact(fact_of(self._folder), binding)
        host.db.set_fact(
            MEMORY_WAITING.of(self._folder), True if tree.tips != binding.tips else None
        )
        if awaited and not any(commit.startswith(awaited) for commit in tree.commits):
            raise objects.not_landed()
        if pull:
            host.db.clear_fact(PULL_FAILURE.of(memory_subject(self._folder)))
        return warnings

    def _identity(self) -> tuple[int, int]:
        """The folder's inode, and that inode's generation."""
        if not self._directory.is_dir():
            return GONE, 0
        return self._directory.stat().st_ino, generation_of(self._directory)

    def _was_made_anew(self, local: Files) -> bool:
        """Claude Code makes a missing folder again, and what that lacks was never deleted.

        Not every disk can tell it from the old one, so losing all of several files counts too.
        """
        binding, (inode, generation) = self._binding, self._identity()
        if binding.inode not in (0, inode) or binding.generation not in (0, generation):
            return bool(binding.hashes.items() - _hashes(local).items())
        return len(binding.hashes) > 1 and binding.hashes.keys().isdisjoint(local)

    def _commit(self, tree: MemoryTree, local: Files) -> bool:
        binding, lost = self._binding, set(self._binding.tips) - tree.commits.keys()
        if lost or not binding.tips:
            # With no base, a file that the store has ever held is old news, and any other is an
            # addition. A root commit of those merges with the rest without deleting anything.
            merged = tree.merged(tree.tips)
            wanted = {
                path: data
                for path, data in local.items()
                if lost or (merged.get(path) != data and (path, data) not in tree.versions())
            }
            parents: Tips = ()
            if not wanted:
                return False
        elif _hashes(local) == binding.hashes:
            return False
        elif local == self._held_here(tree.merged(tree.tips)):
            binding.tips = tree.tips
            return False
        else:
            parents = binding.tips
            known = tree.merged(parents) if is_configured(self._folder) else {}
            wanted = {path: known[path] for path in known if not is_note(path)} | dict(local)
        base = tree.files_at(parents[0]) if parents else {}
        parent = tree.node(parents[0]) if parents else before_root(binding.key, _LINEAGE)
        complete = with_fields(
            origin=Origin(host=self._host.settings.host), memory="", ref=binding.ref
        )
        writer = CommitWriter(self._objects, parent, self._host.now_ms(), complete)
        for path in sorted(base.keys() - wanted.keys()):
            writer.add(Record(path, remove=True))
        for path, data in sorted(wanted.items() - base.items()):
            writer.add(Record(path, keep=0), data)
        node = writer.finish(replaces=(*parents[1:], *sorted(lost)))
        binding.tips, binding.hashes, binding.card_owed = (node.id,), _hashes(local), True
        binding.inode, binding.generation = self._identity()
        self._host.remember_store()
        self._host.db.clear_fact(WARNING.of(binding.key))
        self._host.db.set_fact(fact_of(self._folder), binding)
        return True

    def _record_join(self, left: Binding) -> None:
        """Write a commit with no files, from which the other hosts learn who has given way."""
        complete = with_fields(origin=Origin(host=self._host.settings.host), memory=left.key)
        root = before_root(self._binding.key, _LINEAGE)
        CommitWriter(self._objects, root, self._host.now_ms(), complete).finish(replaces=left.tips)

    def _held_here(self, files: Files) -> Files:
        """The part of a memory that this folder takes. The rest stays in the store."""
        if not is_configured(self._folder):
            return files
        return {path: data for path, data in files.items() if is_note(path)}

    def _publish(self, tree: MemoryTree, known: Tips) -> None:
        """Write the cards that are owed: the last commit's, and any whose reply was lost."""
        binding, objects, name = self._binding, self._objects, self._host.settings.host
        for tip in map(tree.node, tree.commits.keys() & {*tree.tips, *binding.tips}):
            is_last_commit = binding.card_owed and tip.id in binding.tips
            if is_last_commit or (tip.id not in known and cards.lacks_card(objects, tip, name)):
                last = cards.CardState(objects=binding.card_objects)
                binding.card_objects = cards.publish(objects, tip, last=last).objects
                pack_branch(objects, tip.id, tip.header.depth, Effort.QUIET)
        binding.card_owed = False

    def _read(self, stats: Stats) -> Files:
        if sum(info.st_size for info in stats.values()) > _MAX_BYTES or len(stats) > COMMIT_RECORDS:
            raise UnsyncableError(
                f"A project's memory folder is over the limit of {_MAX_BYTES >> 20} MiB or "
                f"{COMMIT_RECORDS} files, so it isn't synced. Move the large files out of it."
            )
        files = {}
        for path in stats:
            with open_own(self._host.claude.path(self._local, path)) as file:
                files[path] = file.read()
        return files

    def _write(self, wanted: Files, expected: dict[str, str]) -> bool:
        """Change nothing, and return false, if the folder was edited after it was pushed."""
        claude, hashes = self._host.claude, _hashes(wanted)
        if wanted and self._directory.is_symlink():
            raise UnsyncableError(
                "A project's memory folder is a symlink, so it isn't synced. "
                "Put a real folder in its place, or sync its target by other means."
            )
        if names := clashing(self._directory, (path.removeprefix("memory/") for path in wanted)):
            raise UnsyncableError(
                f"A project's memory has files that this disk can't tell apart, so it isn't "
                f"brought here: {', '.join(names)}. Rename one on a host that has both."
            )
        # Removals go first, since a file may take a folder's name, or a folder a file's.
        if removed := expected.keys() - wanted.keys():
            if self._hashes_now() != expected:
                return False
            for path in removed:
                self._remove(path)
            expected = {path: expected[path] for path in expected.keys() - removed}
        with Staging(self._host, self._local) as staging:
            staged = {p: staging.stage(p) for p in wanted if hashes[p] != expected.get(p)}
            for path, file in staged.items():
                file.touch(0o600)
                file.write_bytes(wanted[path])
                make_durable(file)
            if self._hashes_now() != expected:
                return False
            for path, file in staged.items():
                os.replace(file, claude.path(self._local, path))
            staging.sync_folders()
        return True

    def _hashes_now(self) -> dict[str, str]:
        return _hashes(self._read(self._host.claude.memory_files(self._folder) or {}))

    def _remove(self, path: str) -> None:
        file = self._host.claude.path(self._local, path)
        file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # At the first folder that isn't empty.
            for folder in file.parents[: path.count("/") - 1]:
                folder.rmdir()
        make_durable(next(folder for folder in file.parents if folder.exists()))

    def _report(self, conflicts: set[str]) -> str:
        names = ", ".join(sorted(path.removeprefix("memory/") for path in conflicts))
        message = f"Two hosts changed the same lines of memory in {names}. Both were kept."
        log.warning("two hosts changed the same lines of memory, and both were kept")
        self._host.db.set_fact(WARNING.of(self._binding.key), message)
        return message


def _hashes(files: Files) -> dict[str, str]:
    return {path: hashlib.sha256(data).hexdigest()[:32] for path, data in files.items()}
