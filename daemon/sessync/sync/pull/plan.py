"""What a restore has to do. Nothing here does I/O."""

import enum
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from sessync.claude.files import TRANSCRIPT, LocalSession, Stats
from sessync.claude.sweep import safe_mtime
from sessync.remap.origin import Origin, arrive
from sessync.remap.placement import Rule
from sessync.store import branches
from sessync.store.branches import Branch
from sessync.sync.local import siblings
from sessync.sync.local.file_state import KEPT, OUTDATED
from sessync.sync.local.session_state import SessionState
from sessync.sync.pull import added_lines


class Purpose(enum.Enum):
    BY_USER = enum.auto()
    """One session that was asked for. It gets the present time, so that ``--continue`` takes it."""
    BULK = enum.auto()
    FOLLOW = enum.auto()
    AFTER_EDIT = enum.auto()

    @property
    def is_automatic(self) -> bool:
        """Then nothing that was deleted here comes back, and the project has to exist."""
        return self in (Purpose.FOLLOW, Purpose.AFTER_EDIT)


class Choice(msgspec.Struct, frozen=True):
    """The branch that a restore is about, and the local copy that decides its place."""

    branch: Branch
    local_id: str
    old: SessionState | None


class Observed(msgspec.Struct, frozen=True):
    conversations: list[Branch]
    copies: list[SessionState]
    """Fresh from a push, the preferred one first."""
    files: Mapping[LocalSession, Stats]
    gone: list[SessionState]
    """Of copies that were deleted here."""
    here: Origin
    """The place for the session."""
    rule: Rule
    rules: tuple[tuple[str, str], ...]
    now: float
    sweep_days: float


class Target(msgspec.Struct, frozen=True):
    """What one local session is to hold."""

    branch: Branch
    here: Origin
    added: bytes
    mtime: float
    pinned: bool = False

    @property
    def local(self) -> LocalSession:
        return LocalSession(self.here.folder, self.here.local_id)


class Install(msgspec.Struct, frozen=True):
    target: Target
    old: SessionState | None
    before: Stats
    stays: bool
    """The old copy's files are in the right place, and were remapped for it."""
    from_tip: bool
    """The commits after the old copy's tip may be enough."""

    def __str__(self) -> str:
        verb = "update" if self.old else "create"
        return f"{verb} {_name(self.target.local)} to version {self.target.branch.tip.id[:12]}"


class Keep(msgspec.Struct, frozen=True):
    target: Target
    old: SessionState

    def __str__(self) -> str:
        return f"keep {_name(self.old.local)} as it is"


class Remove(msgspec.Struct, frozen=True):
    copy: SessionState
    keeping: LocalSession

    def __str__(self) -> str:
        return f"remove {_name(self.copy.local)}, which the store holds"


Action = Install | Keep | Remove


class Plan(msgspec.Struct, frozen=True):
    main: Install | Keep
    rest: list[Action]
    siblings: tuple[str, ...] | None
    """``None`` where a version was asked for, which says nothing of forks."""


def choose(
    conversations: list[Branch], version: Branch | None, copies: list[SessionState]
) -> Choice:
    """A ``version`` comes as a sibling, unless it is what the session's id would get anyway."""
    old = next((copy for copy in copies if not copy.is_sibling), None)
    held = old.summary if old and old.header else None
    main = branches.choose(conversations, held)
    if version and (version is not main or (held and not main.contains(held.mark))):
        sibling = siblings.for_version(version, copies)
        return Choice(version, sibling.id, sibling.copy or old)
    return Choice(main, main.tip.header.session, old)


def plan_restore(seen: Observed, choice: Choice, purpose: Purpose, *, with_forks: bool) -> Plan:
    """Put the chosen branch under its id and, ``with_forks``, each other side beside it."""
    branch, name = choice.branch, choice.local_id
    here = _origin(seen, branch, name, choice.old if seen.rule is Rule.ALREADY_HERE else None)
    own = [copy for copy in seen.copies if copy.id == name]
    old = next((copy for copy in own if copy.folder == here.folder), own[0] if own else None)
    had = seen.files[old.local][TRANSCRIPT].st_mtime if old else 0
    if name != branch.tip.header.session:
        target = Target(branch, here, added_lines.of_version(branch, name), seen.now, pinned=True)
    else:
        mtime = seen.now if purpose is Purpose.BY_USER else max(had, _activity_time(seen, branch))
        target = Target(branch, here, added_lines.carried(branch, name), mtime)
    main = _bring(seen, target, old, purpose)
    rest = [*_remove([old] if purpose.is_automatic else own, target)]
    if not with_forks:
        return Plan(main, rest, None)

    wanted, spare = siblings.assign(seen.conversations, branch, seen.copies, seen.gone)
    wanted = [s for s in wanted if not (s.was_deleted_here and purpose.is_automatic)]
    rest += _remove(spare, target)
    newest = had if isinstance(main, Keep) and purpose.is_automatic else target.mtime
    for sibling in wanted:
        # It is older than the main copy, so that --continue doesn't take it.
        mtime = min(_activity_time(seen, sibling.branch), newest - 1)
        there = _origin(seen, sibling.branch, sibling.id, sibling.copy)
        beside = Target(
            sibling.branch, there, added_lines.of_fork(sibling.branch, sibling.id), mtime
        )
        rest += [_bring(seen, beside, sibling.copy, purpose), *_remove([sibling.copy], beside)]
    return Plan(main, rest, tuple(sibling.id for sibling in wanted))


def _bring(
    seen: Observed, target: Target, old: SessionState | None, purpose: Purpose
) -> Install | Keep:
    if old is None:
        return Install(target, None, {}, stays=False, from_tip=False)
    before, tip, refills = seen.files[old.local], target.branch.tip, not purpose.is_automatic
    stays = (
        (old.local, old.origin.cwd) == (target.local, target.here.cwd)
        and not (old.stored.ends_mid_commit or old.stored.deleted)
        and not (refills and set(seen.rules) - set(old.restored.rules))
    )
    is_usable = stays and not (refills and old.files.keys() - before.keys())
    donors = {absorbed.tip.id for absorbed in target.branch.absorbed}
    sources = {known.source for known in old.files.values()}
    has_same_extras = (old.restored.added, set(old.restored.absorbed)) == (target.added, donors)
    if is_usable and old.tip == tip.id and OUTDATED not in sources and has_same_extras:
        return Keep(target, old)
    may_lead_there = old.tip == tip.id or 0 < old.depth < tip.header.depth
    from_tip = is_usable and may_lead_there and sources <= {*donors, KEPT, ""}
    return Install(target, old, before, stays, from_tip)


def _remove(copies: Sequence[SessionState | None], kept: Target) -> Iterator[Action]:
    return (Remove(copy, kept.local) for copy in copies if copy and copy.local != kept.local)


def _origin(seen: Observed, branch: Branch, local_id: str, old: SessionState | None) -> Origin:
    here = replace(seen.here, local_id=local_id)
    return arrive(branch.tip.header.origin, here, seen.rules, old.origin.dirs if old else ())


def _activity_time(seen: Observed, branch: Branch) -> float:
    activity = (branch.summary.activity or branch.tip.header.time) / 1000
    return safe_mtime(seen.sweep_days, activity, seen.now)


def _name(local: LocalSession) -> str:
    return f"projects/{local.folder}/{local.id}.jsonl"
