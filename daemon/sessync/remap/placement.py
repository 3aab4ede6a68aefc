"""Where another host's project lives on this one."""

import enum
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sessync.claude.folders import can_be_cwd
from sessync.errors import UsageError
from sessync.remap import paths
from sessync.remap.git import Checkout, find_checkout
from sessync.remap.origin import Origin, home_of
from sessync.settings import Settings
from sessync.system.spelling import as_cwd

_CHECKOUT_DEPTH = 3


class Rule(enum.StrEnum):
    """In order of precedence."""

    GIVEN = "--cwd, or the current directory"
    MAPPED = "a remap rule"
    ALREADY_HERE = "where the session already is"
    SAME_REMOTE = "a checkout of the same git remote"
    SAME_UNDER_HOME = "the same place under this home"
    SAME_PATH = "the same path"
    SAME_FOLDER = "the folder name it had"


@dataclass(frozen=True, slots=True)
class Placement:
    cwd: str
    """Empty for a session that names no usable directory."""
    rule: Rule


class AmbiguousPlaceError(UsageError):
    """Several checkouts fit equally well."""


class Locator:
    """Finds places for one command or one poll. It looks for checkouts once, and only if needed."""

    def __init__(
        self,
        settings: Settings,
        *,
        used_here: Callable[[], Iterable[str]] = tuple,
        rules: Iterable[tuple[str, str]] = (),
        current: Path | None = None,
    ) -> None:
        self._settings, self._used_here, self._current = settings, used_here, current
        self.given_rules = tuple(rules)
        self.rules = (*self.given_rules, *settings.remap)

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
        for rules in (self.given_rules, self._settings.remap):
            if mapped := paths.PathMap(rules)(source.cwd):
                return Placement(real(mapped), Rule.MAPPED)
        if existing and (mapped := _beside(existing, source)):
            return Placement(mapped, Rule.ALREADY_HERE)
        if checkout := self._checkout_for(source):
            return Placement(real(paths.join(str(checkout.top), source.subdir)), Rule.SAME_REMOTE)
        if (parts := source.home_relative) is not None and self._home:
            return Placement(real(paths.join(self._home, parts)), Rule.SAME_UNDER_HOME)
        return Placement(real(source.cwd), Rule.SAME_PATH)

    def _checkout_for(self, source: Origin) -> Checkout | None:
        if not source.remotes:
            return None
        fits = [c for c in self._checkouts if set(c.remotes) & set(source.remotes)]
        current = find_checkout(self._current) if self._current else None

        def is_same_place(checkout: Checkout) -> bool:
            place = paths.join(str(checkout.top), source.subdir)
            below_home = paths.relative(place, self._home)
            if below_home is not None and below_home == source.home_relative:
                return True
            return place == source.cwd

        preferences: list[Callable[[Checkout], bool]] = [
            is_same_place,
            lambda checkout: checkout.branch == source.branch,
            lambda checkout: current is not None and checkout.top == current.top,
        ]
        for prefers in preferences:
            fits = [checkout for checkout in fits if prefers(checkout)] or fits
        if len(fits) > 1:
            raise AmbiguousPlaceError(
                f"{len(fits)} checkouts here share this session's git remote. Run the command "
                "inside the one you want, pass --cwd, or add a remap rule."
            )
        return fits[0] if fits else None

    @functools.cached_property
    def _home(self) -> str:
        return home_of(self._settings)

    @functools.cached_property
    def _checkouts(self) -> list[Checkout]:
        places: list[str | Path] = [self._current] if self._current else []
        places += self._used_here()
        for root in self._settings.checkouts:
            places += [root, *_repositories(root, _CHECKOUT_DEPTH)]
        found = filter(None, (find_checkout(real(str(place))) for place in places))
        return list({checkout.top: checkout for checkout in found}.values())


def real(path: str) -> str:
    """The path that Claude Code would see as its cwd. Another system's spelling is left alone."""
    return path if paths.is_windows(path) else as_cwd(os.path.realpath(os.path.expanduser(path)))


def _beside(existing: Origin, source: Origin) -> str | None:
    """Pairing the directories follows a session that has since entered or left a worktree."""
    pairs = list(zip(source.dirs, existing.dirs, strict=False))
    return existing.cwd if (source.cwd, existing.cwd) in pairs else paths.PathMap(pairs)(source.cwd)


def _repositories(root: Path, depth: int) -> Iterator[Path]:
    if os.path.exists(root / ".git"):
        yield root
    elif depth:
        for child in root.glob("[!.]*/"):
            yield from _repositories(child, depth - 1)
