"""Bring a stored session to this host: push what is here, observe, plan, and apply the plan."""

import os

import msgspec
from msgspec.structs import replace

from sessync import log
from sessync.claude.files import is_session_id
from sessync.claude.folders import folder_name
from sessync.claude.liveness import liveness, require_closed
from sessync.claude.sweep import sweep_days
from sessync.errors import SessionLiveError, UsageError
from sessync.remap.filters import is_synced
from sessync.remap.origin import Origin, arrive, describe
from sessync.remap.placement import Locator, Placement, Rule
from sessync.store.branches import Branch, standing
from sessync.store.commit import Header
from sessync.store.names import is_one_chain, token, without_packed
from sessync.store.objects import SessionObjects
from sessync.store.tree import around_damage, load_conversations, settled_tree
from sessync.sync.local.facts import FORK, PULL_FAILURE, WARNING
from sessync.sync.local.forks import note_sides
from sessync.sync.local.header_cache import remembered_headers
from sessync.sync.local.heard import note_heard
from sessync.sync.local.host import Host
from sessync.sync.local.last_spoken import note_asked, put_first
from sessync.sync.local.session_state import SessionState
from sessync.sync.memory.bindings import restore_memory
from sessync.sync.pull.checkout_difference import LAST_SAW
from sessync.sync.pull.install import Installation
from sessync.sync.pull.local_copies import (
    Whereabouts,
    freshen,
    local_copies,
    pushed_copies,
    remove_copy,
)
from sessync.sync.pull.open_window import Window
from sessync.sync.pull.plan import (
    Action,
    Choice,
    Install,
    Observed,
    Purpose,
    Remove,
    choose,
    plan_restore,
)
from sessync.system.files import is_file_name


class Request(msgspec.Struct, frozen=True):
    locator: Locator
    cwd: str | None = None
    at: str | None = None
    """A version, which comes as a sibling unless it is the present one."""
    ref: str = ""
    force: bool = False
    dry_run: bool = False
    purpose: Purpose = Purpose.BY_USER
    index: Whereabouts | None = None
    is_batched: bool = False
    """The caller brings the memory and calls ``put_first``, once for many sessions."""
    window: Window | None = None
    side: str = ""
    """The local id that was named, which may be a sibling's."""


class Restored(msgspec.Struct, frozen=True):
    id: str
    cwd: str
    transcript: str
    rule: Rule
    changed: bool
    origin: Origin
    """Where the session was last written."""
    opened: Header
    """The tip of the side that was asked for."""
    memory: str = ""
    siblings: tuple[str, ...] = ()
    warnings: list[str] = msgspec.field(default_factory=list)
    plan: tuple[str, ...] = ()
    is_forked: bool = False
    """False once the fork is settled, though ``siblings`` still names the other sides."""

    def as_json(self) -> dict[str, object]:
        names = ("id", "cwd", "transcript", "rule", "changed", "siblings", "warnings", "plan")
        return {name: getattr(self, name) for name in names}


class NoPlaceError(UsageError):
    """A follower has nowhere to put the session, since its project isn't on this host."""


class ExcludedProjectError(UsageError):
    """The config leaves the session's project out."""


def restore(host: Host, objects: SessionObjects, request: Request) -> Restored:
    """Put a session's own branch under its id, and any fork beside it.

    Local changes are pushed first. Nothing local is replaced unless the store has it.
    """
    if not is_session_id(objects.id):
        raise UsageError(f"{objects.id!r} can't be a transcript's name. Read it with `show`.")
    with host.db.locked(objects.id), remembered_headers(host, objects):
        result = objects.retry_if_listing_changed(_Restore(host, objects, request).run)
    has_memory = request.purpose in (Purpose.BY_USER, Purpose.FOLLOW) and not request.is_batched
    if has_memory and not request.dry_run:
        bring_memory(host, result, request)
    return result


def bring_memory(host: Host, result: Restored, request: Request) -> None:
    """Restore the memory of a session that has been restored, and add to its warnings."""
    rules = request.locator.given_rules
    warnings = restore_memory(host, result.memory, result.origin, result.cwd, request.ref, rules)
    result.warnings.extend(warnings)


class _Restore:
    def __init__(self, host: Host, objects: SessionObjects, request: Request) -> None:
        self._host, self._objects, self._request = host, objects, request

    def run(self) -> Restored:
        host, objects, request = self._host, self._objects, self._request
        segments = without_packed(objects.listing.segments)
        is_simple = is_one_chain(segments) and not request.at
        found = local_copies(host, objects.id, index=request.index, may_have_siblings=not is_simple)
        copies = pushed_copies(host, objects, found, dry_run=request.dry_run)
        if is_simple and not found and not request.dry_run:
            objects.prefetch([*segments[-1:], *segments])
        if request.at:
            tree = settled_tree(objects)
            return self._restore(tree.conversations, tree.version(request.at), copies)
        return around_damage(
            objects, lambda: self._restore(load_conversations(objects), None, copies)
        )

    def _restore(
        self, conversations: list[Branch], version: Branch | None, copies: list[SessionState]
    ) -> Restored:
        host, objects, request = self._host, self._objects, self._request
        choice = choose(conversations, version, copies)
        header = choice.branch.tip.header
        if token(header.session) != token(objects.id) or not is_session_id(header.session):
            raise objects.damage("its commits name another session")
        if header.session != objects.id:  # A very long id is shortened in names.
            whole = SessionObjects(objects.store, header.session, objects.scope)
            return _Restore(host, whole, request).run()

        seen = self._observe(conversations, choice, copies)
        plan = plan_restore(seen, choice, request.purpose, with_forks=version is None)
        warnings = _checkout_warnings(header.origin, seen.here)
        warnings += self._apply(plan.main, is_main=True)
        for action in plan.rest:
            try:
                warnings += self._apply(action, is_main=False)
            except SessionLiveError as error:
                warnings.append(str(error))
        undone = _undone_edit(choice.branch)
        warnings += [undone] if undone and isinstance(plan.main, Install) else []
        if plan.siblings is not None and not request.dry_run:
            self._note_fork(conversations)
            note_heard(host, ((c.speaker, c.summary.activity) for c in conversations))
            host.db.set_fact(WARNING.of(objects.id), undone)
            host.db.clear_fact(PULL_FAILURE.of(objects.id))
        local = plan.main.target.local
        targets = (action.target for action in plan.rest if not isinstance(action, Remove))
        side = next((t for t in targets if t.local.id == request.side), plan.main.target)
        if request.purpose is Purpose.BY_USER and not request.dry_run:
            note_asked(host, side.local)
        elif not (request.dry_run or request.is_batched):
            put_first(host, local.folder)
        return Restored(
            local.id, seen.here.cwd, str(host.claude.path(local)), seen.rule,
            isinstance(plan.main, Install), header.origin, side.branch.tip.header, header.memory,
            plan.siblings or (), warnings, tuple(map(str, (plan.main, *plan.rest))),
            len(standing(conversations)) > 1,
        )  # fmt: skip

    def _observe(
        self, conversations: list[Branch], choice: Choice, copies: list[SessionState]
    ) -> Observed:
        host, request, claude = self._host, self._request, self._host.claude
        source, old = choice.branch.tip.header.origin, choice.old
        place = request.locator.locate(
            source, cwd=request.cwd, existing=old.origin if old else None
        )
        if request.purpose.is_automatic:
            if old and place.rule is Rule.MAPPED and len(source.dirs) == len(old.origin.dirs):
                place = Placement(old.origin.cwd, Rule.ALREADY_HERE)
            if not os.path.isdir(place.cwd) and not (old and old.origin.cwd == place.cwd):
                raise NoPlaceError("The session's project isn't on this host.")
        here = describe(host.settings, place.cwd, folder=self._kept_folder(source, place, old))
        here = replace(here, folder=claude.real_folder(here.folder or "-"))
        heeds_filters = request.purpose in (Purpose.BULK, Purpose.FOLLOW)
        if heeds_filters and not is_synced(
            host.settings, arrive(source, here, request.locator.rules)
        ):
            raise ExcludedProjectError("The config leaves this session's project out.")
        files = {copy.local: claude.files(copy.local, copy.summary.slugs) for copy in copies}
        gone = [copy for copy in host.db.of_session(self._objects.id) if not claude.has(copy.local)]
        return Observed(
            conversations, [copy for copy in copies if files[copy.local]], files, gone, here,
            place.rule, request.locator.rules, host.clock(), sweep_days(claude.root),
        )  # fmt: skip

    def _kept_folder(self, source: Origin, place: Placement, old: SessionState | None) -> str:
        """The folder that a session which stays in its directory has had. Empty for the usual."""
        if place.rule is Rule.GIVEN or self._host.settings.project_dir_name:
            return ""
        if old and old.origin.cwd == place.cwd:
            return old.folder
        if place.cwd in ("", source.cwd):
            return source.folder if is_file_name(source.folder) else folder_name(source.folder)
        return ""

    def _apply(self, action: Action, *, is_main: bool) -> list[str]:
        """Carry out one action, and return its warnings. A dry run only checks that it could."""
        host, request, warnings = self._host, self._request, list[str]()
        if isinstance(action, Install):
            local_id, window = action.target.local.id, request.window
            window = window if window and window.local_id == local_id else None
            but_for = window.pid if window else None
            require_closed(host.claude.root, local_id, force=request.force, but_for=but_for)
        if request.dry_run:
            return warnings
        if isinstance(action, Remove):
            remove_copy(host, action.copy, keeping=action.keeping, force=request.force)
            return warnings
        if isinstance(action, Install):
            installation = Installation(host, self._objects, action, request.locator.rules, window)
            state, warnings = installation.run(ref=request.ref, force=request.force)
        else:
            state = replace(action.old, wants_pull=False, ref=request.ref or action.old.ref)
            state = host.db.save(state.with_restored(pinned=action.target.pinned))
        if (
            action.old
            and not request.purpose.is_automatic
            and not liveness(host.claude.root, state.id)
        ):
            freshen(host, state, action.target.mtime if is_main else None)
        return warnings

    def _note_fork(self, conversations: list[Branch]) -> None:
        fact = FORK.of(self._objects.id)
        before = self._host.db.get_fact(fact)
        note_sides(self._host, self._objects, conversations)
        ids = self._host.db.get_fact(fact)
        if ids and ids != before and self._request.purpose.is_automatic:
            log.info("the session has forked", id=self._objects.id, siblings=" ".join(ids))


def _checkout_warnings(source: Origin, here: Origin) -> list[str]:
    if here.cwd and not os.path.isdir(here.cwd):
        return [f"{here.cwd} doesn't exist here. Create it, or restore again with --cwd."]
    branch_differs = source.branch not in ("", "HEAD", here.branch)
    if here.head and (branch_differs or source.head not in ("", here.head)):
        was, now = (" at ".join(filter(None, [o.branch, o.head[:8]])) for o in (source, here))
        reason = "Restoring alone doesn't change the working tree."
        return [f"{LAST_SAW} {was}, and this checkout is on {now}. {reason}"]
    return []


def _undone_edit(branch: Branch) -> str | None:
    """A warning, if a host that lacked an edit of the transcript has gone on from the old text."""
    rewrites = branch.ancestry.rewrites if branch.ancestry else {}
    for other in branch.absorbed:
        if rewrites[other.tip.id] > rewrites[branch.tip.id]:
            edited, session = other.tip.header.origin.host, branch.tip.header.session
            return (
                f"Session {session} was edited on {edited}, but went on from a copy without that "
                f"edit on {branch.tip.header.origin.host}. So the text that was edited out is "
                "back. Edit it again, and see `sessync history` for the edited version."
            )
    return None
