"""Where another host's project lives on this one."""

import enum
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sessync.claude.folders import can_be_cwd
from sessync.errors import UsageError
from sessync.remap import paths
from sessync.remap.git import find_checkout, repositories_below, worktrees_of
from sessync.remap.origin import Origin, describe, home_of
from sessync.remap.project import Verdict, compare, doubt, label, was_misplaced
from sessync.remap.worktrees import nearest_folder
from sessync.settings import Settings
from sessync.system.spelling import as_cwd

_NEARBY_DEPTH = 3


class Rule(enum.StrEnum):
    """In order of precedence."""

    GIVEN = "--cwd, or the current directory"
    MAPPED = "a remap rule"
    ALREADY_HERE = "where the session already is"
    MOVED = "where its checkout is now"
    SAME_REMOTE = "a checkout of the same git remote"
    SAME_UNDER_HOME = "the same place under this home"
    SAME_PATH = "the same path"
    SAME_FOLDER = "the folder name it had"


class Placement(msgspec.Struct, frozen=True):
    cwd: str
    """Empty for a session that names no usable directory."""
    rule: Rule


class AmbiguousPlaceError(UsageError):
    """The rules give no one place: several checkouts fit, or the only one may not."""


class OtherProjectError(AmbiguousPlaceError):
    """The project isn't here, and another one has its path."""


class Locator:
    """Finds places for one command or one poll. It looks for checkouts once, and only if needed."""

    def __init__(
        self,
        settings: Settings,
        *,
        used_here: Callable[[], Iterable[str]] = tuple,
        opened: Callable[[], Iterable[str]] = tuple,
        rules: Iterable[tuple[str, str]] = (),
        current: Path | None = None,
    ) -> None:
        """``used_here`` gives the folders with sessions, ``opened`` those that may have none."""
        self._opened = opened
        self._settings, self._used_here, self._current = settings, used_here, current
        self.given_rules = tuple(rules)
        self.rules = (*self.given_rules, *settings.remap)
        self._verdicts: dict[Origin, list[tuple[Origin, Verdict]]] = {}
        self._nearby: dict[str, list[Origin]] = {}

    def locate(
        self, source: Origin, *, cwd: str | None = None, existing: Origin | None = None
    ) -> Placement:
        """Apply the first rule that fits. ``existing`` is the origin of a copy that is here."""
        if cwd is not None:
            return Placement(real(cwd), Rule.GIVEN)
        if not (paths.is_absolute(source.cwd) and can_be_cwd(source.cwd)):
            if existing and paths.is_absolute(existing.cwd):
                return Placement(existing.cwd, Rule.ALREADY_HERE)
            return Placement("", Rule.SAME_FOLDER)
        if mapped := self.mapped(source):
            return Placement(mapped, Rule.MAPPED)
        kept = existing and not was_misplaced(source, existing) and _beside(existing, source)
        if existing and kept and (placement := self._with_copy(source, existing, kept)):
            return placement
        if source.remotes and (fits := self._judged(source, Verdict.SAME)):
            return Placement(_inside(self._best(fits, source), source.subdir), Rule.SAME_REMOTE)
        if existing and kept and not _holds_another(existing, describe(self._settings, kept)):
            return Placement(kept, Rule.ALREADY_HERE)
        return self._by_path(source, kept or "")

    def mapped(self, source: Origin) -> str | None:
        """Where the user's rules put a session, if any covers it."""
        for rules in (self.given_rules, self._settings.remap):
            if place := _or_main_checkout(source, paths.PathMap(rules)):
                return place
        return None

    def moved_clone(self, was: Origin) -> Origin | None:
        """The checkout of the very clone that a directory of this host was in.

        For a worktree that is gone, that is the main checkout.
        """
        own = [c for c in self._around(was) if c.stamp == was.stamp] if was.stamp else []
        return self._successor(own, was) if own else None

    def _with_copy(self, source: Origin, existing: Origin, kept: str) -> Placement | None:
        """The place of a copy that is here: where it is, or where its checkout has gone."""
        there = describe(self._settings, kept)
        is_intact = os.path.isdir(kept) and (there.root or not existing.root)
        if is_intact and (not _holds_another(existing, there) or _is_same(source, there)):
            return Placement(kept, Rule.ALREADY_HERE)
        if not existing.root:
            return None
        if not (checkout := self.moved_clone(existing)):
            others = [c for c in self._around(existing) if _is_same(existing, c)]
            if not others:
                return None
            checkout = self._successor(others, existing)
        place = _inside(checkout, existing.subdir if kept == existing.cwd else source.subdir)
        return Placement(place, Rule.ALREADY_HERE if place in (kept, existing.cwd) else Rule.MOVED)

    def _by_path(self, source: Origin, taken: str) -> Placement:
        """The same place as on the other host, unless the remotes speak against it.

        ``taken`` is the place of a copy here, which another project now has.
        """
        is_below_home = source.home_relative is not None and self._home
        rule = Rule.SAME_UNDER_HOME if is_below_home else Rule.SAME_PATH
        homes = paths.PathMap([(source.home, self._home)])
        place = taken or _or_main_checkout(source, lambda path: homes(path) or path) or source.cwd
        there, exists = describe(self._settings, place), os.path.isdir(place)
        verdict = compare(source, there) if source.remotes and there.remotes else Verdict.SAME
        if exists and verdict is Verdict.SAME and not taken:
            return Placement(place, rule)
        if source.host == self._settings.host and (clone := self.moved_clone(source)):
            return Placement(_inside(clone, source.subdir), Rule.MOVED)
        if verdict is Verdict.IN_DOUBT:
            raise AmbiguousPlaceError(doubt(source, there))
        if source.remotes and (doubted := self._judged(source, Verdict.IN_DOUBT)):
            raise AmbiguousPlaceError(doubt(source, doubted[0]))
        if exists:
            raise OtherProjectError(
                f"The session is from {label(source)}, and {label(there)} here is another project. "
                "Run the command inside a checkout of its own, or pass --cwd."
            )
        return Placement(place, rule)

    def _judged(self, source: Origin, wanted: Verdict) -> list[Origin]:
        """The checkouts with remotes that get this verdict."""
        key = replace(source, local_id="", dirs=(), branch="", head="")
        if key not in self._verdicts:
            checkouts = [*self._checkouts, *self._own_worktree(source)]
            self._verdicts[key] = [(c, compare(source, c)) for c in checkouts if c.remotes]
        return [checkout for checkout, verdict in self._verdicts[key] if verdict is wanted]

    def _own_worktree(self, source: Origin) -> list[Origin]:
        """The worktree in the session's own place, if only its main checkout is known here."""
        place = paths.PathMap([(source.home, self._home)])(source.top) or source.top
        if source.top == source.root or not os.path.isdir(place):
            return []
        there, known = describe(self._settings, real(place)), {c.cwd for c in self._checkouts}
        return [there] if there.root in known and there.cwd not in known else []

    def _best(self, fits: list[Origin], source: Origin) -> Origin:
        def is_at(checkout: Origin, path: str, subdir: tuple[str, ...]) -> bool:
            place = paths.join(checkout.cwd, subdir)
            below_home = paths.relative(place, self._home)
            is_same_below_home = below_home == paths.relative(path, source.home)
            return place == path or (below_home is not None and is_same_below_home)

        return self._choose(
            fits,
            lambda checkout: is_at(checkout, source.cwd, source.subdir),
            lambda checkout: checkout.branch == source.branch,
            self._is_current,
            lambda checkout: is_at(checkout, source.root, ()),
            lambda checkout: checkout.cwd in self._chosen_tops,
            lambda checkout: len({c.root for c in fits}) == 1 and checkout.cwd == checkout.root,
        )

    def _successor(self, fits: list[Origin], was: Origin) -> Origin:
        """The checkout that takes the place of one that was on this host."""
        was_linked = was.top != was.root
        return self._choose(
            fits,
            lambda checkout: checkout.cwd == was.top,
            lambda checkout: checkout.root == was.root,
            lambda checkout: was_linked and bool(was.branch) and checkout.branch == was.branch,
            lambda checkout: checkout.cwd == checkout.root,
            self._is_current,
        )

    @staticmethod
    def _choose(fits: list[Origin], *preferences: Callable[[Origin], bool]) -> Origin:
        for prefers in preferences:
            fits = [checkout for checkout in fits if prefers(checkout)] or fits
        if len(fits) > 1:
            raise AmbiguousPlaceError(
                f"{len(fits)} checkouts here are of this session's project. Run the command "
                "inside the one you want, pass --cwd, or add a remap rule."
            )
        return fits[0]

    def _is_current(self, checkout: Origin) -> bool:
        current = find_checkout(real(str(self._current))) if self._current else None
        return current is not None and checkout.cwd == str(current.top)

    def _around(self, was: Origin) -> list[Origin]:
        """The known checkouts, and those near where one of this host used to be."""
        if not was.root.startswith("/"):
            return self._checkouts
        if was.root not in self._nearby:
            tops = _tops(self._places_near(was.root))
            self._nearby[was.root] = [describe(self._settings, top) for top in tops]
        return list({c.cwd: c for c in (*self._checkouts, *self._nearby[was.root])}.values())

    def _places_near(self, root: str) -> Iterator[Path]:
        if checkout := find_checkout(root):
            yield from (checkout.top, *worktrees_of(checkout.common_dir))
        folder = nearest_folder(os.path.dirname(root))
        # A home is large, and macOS asks the user before it lets a program into its folders.
        depth = len(Path(root).relative_to(folder).parts) + (str(folder) != self._home)
        if folder != folder.parent:
            yield from repositories_below(folder, min(depth, _NEARBY_DEPTH))

    @functools.cached_property
    def _home(self) -> str:
        return home_of(self._settings)

    @functools.cached_property
    def used_dirs(self) -> list[str]:
        """The directories that Claude Code has been used in on this host."""
        return list(self._used_here())

    @functools.cached_property
    def _chosen_tops(self) -> dict[str, None]:
        """The checkouts that have sessions, or that the user has named."""
        places: list[str | Path] = [self._current] if self._current else []
        places += self.used_dirs
        for root in self._settings.checkouts:
            places += [root, *([] if os.path.exists(root / ".git") else repositories_below(root))]
        return _tops(places)

    @functools.cached_property
    def _checkouts(self) -> list[Origin]:
        opened = filter(os.path.isdir, sorted(self._opened()))
        return [describe(self._settings, top) for top in self._chosen_tops | _tops(opened)]


def _tops(places: Iterable[str | Path]) -> dict[str, None]:
    """The tops of the checkouts that hold these places, each once and in order."""
    found = filter(None, (find_checkout(real(str(place))) for place in places))
    return dict.fromkeys(str(checkout.top) for checkout in found)


def real(path: str) -> str:
    """The path that Claude Code would see as its cwd. Another system's spelling is left alone."""
    return path if paths.is_windows(path) else as_cwd(os.path.realpath(os.path.expanduser(path)))


def _beside(existing: Origin, source: Origin) -> str | None:
    """Pairing the directories follows a session that has since entered or left a worktree."""
    pairs = list(zip(source.dirs, existing.dirs, strict=False))
    return existing.cwd if (source.cwd, existing.cwd) in pairs else paths.PathMap(pairs)(source.cwd)


def _or_main_checkout(source: Origin, translate: Callable[[str], str | None]) -> str | None:
    """A session's directory as it translates. A worktree that isn't here gives way to its root."""
    if not (place := translate(source.cwd)):
        return None
    root = translate(source.root) if source.top != source.root else None
    if root and not os.path.isdir(real(place)) and os.path.isdir(real(root)):
        place = paths.join(root, source.subdir)
    return real(place)


def _inside(checkout: Origin, subdir: tuple[str, ...]) -> str:
    return real(paths.join(checkout.cwd, subdir))


def _is_same(one: Origin, other: Origin) -> bool:
    return compare(one, other) is Verdict.SAME


def _holds_another(was: Origin, now: Origin) -> bool:
    """Whether another project's checkout has taken a place on this host."""
    return bool(was.remotes and now.remotes) and compare(was, now) is Verdict.DIFFERENT
