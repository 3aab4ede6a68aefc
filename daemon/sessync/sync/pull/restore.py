"""Bring a stored session to this host: its own branch under its id, and any fork beside it."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import msgspec

from sessync import log
from sessync.claude.files import LocalSession, is_session_id
from sessync.claude.folders import folder_name
from sessync.claude.liveness import liveness, require_closed
from sessync.claude.sweep import safe_mtime
from sessync.errors import DamagedError, SessionLiveError, UsageError
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, arrive
from sessync.remap.placement import Locator, Placement, Rule
from sessync.store import branches
from sessync.store.branches import Branch
from sessync.store.names import is_one_chain, token, without_packed
from sessync.store.objects import SessionObjects
from sessync.store.tree import load_conversations, load_tree, settled_tree
from sessync.sync.local import siblings
from sessync.sync.local.database import Topic
from sessync.sync.local.header_cache import remembered_headers
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory import bindings as memory
from sessync.sync.pull import added_lines
from sessync.sync.pull.install import Install, Target
from sessync.sync.pull.local_copies import (
    Whereabouts,
    freshen,
    local_copies,
    pushed_copies,
    remove_copy,
)
from sessync.system.files import is_file_name


@dataclass(frozen=True, slots=True)
class Request:
    locator: Locator
    cwd: str | None = None
    at: str | None = None
    """A version, which comes as a sibling unless it is the present one."""
    ref: str = ""
    force: bool = False
    dry_run: bool = False
    by_name: bool = True
    """Gives the transcript the present time, so that ``--continue`` takes it."""
    following: bool = False
    """Never brings back what was deleted here, and needs the project's directory to exist."""
    with_memory: bool = True
    heed_filters: bool = False
    """Leaves out projects that the config excludes."""
    index: Whereabouts | None = None


@dataclass(frozen=True, slots=True)
class Restored:
    id: str
    cwd: str
    transcript: str
    rule: Rule
    changed: bool
    origin: Origin
    """Where the session was last written."""
    memory: str = ""
    siblings: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)


class NoPlaceError(UsageError):
    """A follower has nowhere to put the session, since its project isn't on this host."""


class ExcludedProjectError(UsageError):
    """The config leaves the session's project out."""


def restore(host: Host, objects: SessionObjects, request: Request) -> Restored:
    """Local changes are pushed first. Nothing local is replaced unless the store has it."""
    with host.db.locked(objects.id), remembered_headers(host, objects):
        result = _Restore(host, objects, request).run()
    if request.with_memory and not request.dry_run:
        result.warnings.extend(
            memory.restore_memory(host, result.memory, result.origin, result.cwd, request.ref)
        )
    return result


class _Restore:
    def __init__(self, host: Host, objects: SessionObjects, request: Request) -> None:
        self._host, self._objects, self._request = host, objects, request
        self._copies: list[SessionState] = []
        self._warnings: list[str] = []

    def run(self) -> Restored:
        objects = self._objects
        if not is_session_id(objects.id):
            raise UsageError(f"{objects.id!r} can't be a transcript's name. Read it with `show`.")
        return objects.retry_if_listing_changed(self._attempt)

    def _attempt(self) -> Restored:
        host, objects, request = self._host, self._objects, self._request
        segments = without_packed(objects.listing.segments)
        is_simple = is_one_chain(segments) and not request.at
        found = local_copies(host, objects.id, index=request.index, may_have_siblings=not is_simple)
        self._copies = pushed_copies(host, objects, found, dry_run=request.dry_run)
        if is_simple and not found and not request.dry_run:
            objects.prefetch([*segments[-1:], *segments])
        if request.at:
            tree = settled_tree(objects)
            return self._restore(tree.conversations, tree.version(request.at))
        try:
            return self._restore(load_conversations(objects), None)
        except DamagedError:
            tree = load_tree(objects)
            tree.require_sound(objects)
            # Every commit has a sound copy in another object, so go round the damaged ones.
            objects.ignore(tree.unreadable)
            return self._restore(tree.conversations, None)

    def _restore(self, forks: list[Branch], version: Branch | None) -> Restored:
        host, objects, request = self._host, self._objects, self._request
        mains = [copy for copy in self._copies if not copy.is_sibling]
        old = mains[0] if mains else None
        main = branches.choose(forks, old.summary if old and old.header else None)
        session_id = main.tip.header.session
        if token(session_id) != token(objects.id) or not is_session_id(session_id):
            raise objects.damage("its commits name another session")
        if session_id != objects.id:
            self._objects = SessionObjects(objects.store, session_id, objects.scope)
            return self._attempt()
        if version and (version is not main or self._holds_more(old, main)):
            return self._restore_version(version, old)

        place = self._place(main, old)
        here = self._here(main, place, objects.id, old)
        if request.heed_filters and not is_synced(host.settings, here):
            raise ExcludedProjectError("The config leaves this session's project out.")
        old = next((copy for copy in mains if copy.folder == here.folder), old)
        mtime = self._mtime(main, old)
        target = Target(
            main, here, request.locator.rules, added_lines.carried(main, objects.id), mtime
        )
        changed = self._install(target, old)
        self._remove([c for c in mains if c is old or not request.following], keeping=target.local)
        others = () if version else self._restore_siblings(forks, target)
        return replace(self._result(target, place, changed), siblings=others)

    def _holds_more(self, old: SessionState | None, branch: Branch) -> bool:
        """Whether the local copy has conversation that the sound part of the store lacks."""
        return bool(old and old.header and not branch.contains(old.summary.mark))

    def _restore_version(self, version: Branch, main: SessionState | None) -> Restored:
        sibling = siblings.for_version(version, self._copies)
        place = self._place(version, sibling.copy or main)
        here = self._here(version, place, sibling.id, sibling.copy or main)
        added = added_lines.of_version(version, sibling.id)
        target = Target(version, here, self._request.locator.rules, added, self._host.clock())
        changed = self._install(target, sibling.copy, pinned=True)
        self._remove([sibling.copy], keeping=target.local)
        return self._result(target, place, changed)

    def _restore_siblings(self, forks: list[Branch], main: Target) -> tuple[str, ...]:
        host, request, session = self._host, self._request, self._objects.id
        gone = [copy for copy in host.db.of_session(session) if not host.claude.has(copy.local)]
        wanted, spare = siblings.assign(forks, main.branch, self._copies, gone)
        wanted = [s for s in wanted if not (s.was_deleted_here and request.following)]
        self._remove(spare, keeping=main.local)
        for sibling in wanted:
            try:
                self._restore_sibling(sibling, main)
            except SessionLiveError as error:
                self._warnings.append(str(error))
        ids = [sibling.id for sibling in wanted]
        if not request.dry_run and ids != (host.db.fact(Topic.FORK, session, list[str]) or []):
            host.db.note(Topic.FORK, session, ids or None)
            if ids and request.following:
                log.info("the session has forked", id=session, siblings=" ".join(ids))
        return tuple(ids)

    def _restore_sibling(self, sibling: siblings.Sibling, main: Target) -> None:
        """It is older than the main copy, so that ``--continue`` doesn't take it."""
        fork, main_mtime = sibling.branch, main.mtime
        with contextlib.suppress(FileNotFoundError):
            main_mtime = self._host.claude.path(main.local).stat().st_mtime
        place = Placement(main.here.cwd, Rule.ALREADY_HERE)
        here = self._here(fork, place, sibling.id, sibling.copy, folder=main.here.folder)
        mtime = min(self._activity_time(fork), main_mtime - 1)
        target = Target(fork, here, main.rules, added_lines.of_fork(fork, sibling.id), mtime)
        self._install(target, sibling.copy, freshens=False)
        self._remove([sibling.copy], keeping=target.local)

    def _remove(self, copies: Iterable[SessionState | None], *, keeping: LocalSession) -> None:
        for copy in () if self._request.dry_run else filter(None, copies):
            remove_copy(self._host, copy, keeping=keeping, force=self._request.force)

    def _install(
        self,
        target: Target,
        old: SessionState | None,
        *,
        pinned: bool = False,
        freshens: bool = True,
    ) -> bool:
        host, request = self._host, self._request
        install = Install(host, self._objects, target, old, refill=not request.following)
        is_current = install.is_current()
        if not is_current:
            require_closed(host.settings.claude_dir, target.local.id, force=request.force)
        if request.dry_run:
            return not is_current
        tracked = old if old and is_current else install.run(force=request.force)
        tracked.wants_pull, tracked.pinned = False, pinned
        tracked.ref = request.ref or tracked.ref
        host.db.save(tracked)
        if old and not request.following and not liveness(host.settings.claude_dir, old.id):
            freshen(host, tracked, target.mtime if freshens else None)
        self._warnings += [
            f"Rewind would act on {path}, which no rule maps to this host. Add one with --map."
            for path in sorted(install.unmapped)[:10]
        ]
        if install.unknown:
            self._warnings.append(
                f"A newer sessync stored files that this one has no place for, such as "
                f"{min(install.unknown)!r}. They stay in the store. Upgrade sessync to get them."
            )
        return not is_current

    def _place(self, branch: Branch, old: SessionState | None) -> Placement:
        request, source = self._request, branch.tip.header.origin
        existing = old.origin if old else None
        place = request.locator.locate(source, cwd=request.cwd, existing=existing)
        if request.following:
            if old and place.rule is Rule.MAPPED and len(source.dirs) == len(old.origin.dirs):
                place = Placement(old.origin.cwd, Rule.ALREADY_HERE)
            if not os.path.isdir(place.cwd) and not (old and old.origin.cwd == place.cwd):
                raise NoPlaceError("The session's project isn't on this host.")
        return place

    def _here(
        self,
        branch: Branch,
        place: Placement,
        local_id: str,
        old: SessionState | None,
        folder: str = "",
    ) -> Origin:
        settings, source = self._host.settings, branch.tip.header.origin
        if not folder and place.rule is not Rule.GIVEN and not settings.project_dir_name:
            if old and old.origin.cwd == place.cwd:
                folder = old.folder
            elif place.cwd in ("", source.cwd):
                folder = (
                    source.folder if is_file_name(source.folder) else folder_name(source.folder)
                )
        known = old.origin.dirs if old and place.rule is Rule.ALREADY_HERE else ()
        rules = self._request.locator.rules
        here = arrive(
            settings,
            source,
            place.cwd,
            folder=folder,
            local_id=local_id,
            rules=rules,
            known_dirs=known,
        )
        return msgspec.structs.replace(here, folder=here.folder or "-")

    def _mtime(self, branch: Branch, old: SessionState | None) -> float:
        if self._request.by_name:
            return self._host.clock()
        had = self._host.claude.path(old.local).stat().st_mtime if old else 0
        return max(had, self._activity_time(branch))

    def _activity_time(self, branch: Branch) -> float:
        activity = (branch.summary.activity or branch.tip.header.time) / 1000
        return safe_mtime(self._host.settings.claude_dir, activity, self._host.clock())

    def _result(self, target: Target, place: Placement, changed: bool) -> Restored:
        header = target.branch.tip.header
        warnings = [*_checkout_warnings(header.origin, target.here), *self._warnings]
        transcript = str(self._host.claude.path(target.local))
        return Restored(
            target.local.id, place.cwd, transcript, place.rule, changed, header.origin,
            memory=header.memory, warnings=warnings,
        )  # fmt: skip


def _checkout_warnings(source: Origin, here: Origin) -> list[str]:
    if here.cwd and not os.path.isdir(here.cwd):
        return [f"{here.cwd} doesn't exist here. Create it, or restore again with --cwd."]
    branch_differs = source.branch not in ("", "HEAD", here.branch)
    if here.head and (branch_differs or source.head not in ("", here.head)):
        was, now = (" at ".join(filter(None, [o.branch, o.head[:8]])) for o in (source, here))
        reason = "Sessions carry the conversation, not the working tree."
        return [f"The session last saw {was}, and this checkout is on {now}. {reason}"]
    return []
