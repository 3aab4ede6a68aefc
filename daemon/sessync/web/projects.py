"""Sort sessions into projects, whatever the paths of their checkouts on different hosts."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from sessync.remap import paths
from sessync.remap.origin import Origin
from sessync.remap.project import Verdict, belongs, clues, is_named_as

_RIVALS = 16
"""Of the repositories that have had one path, so many are compared with each other."""


class Project(msgspec.Struct, eq=False):
    names: dict[str, bool] = msgspec.field(default_factory=dict)
    """Each with whether it is that of a checkout with remotes."""

    @property
    def name(self) -> str:
        return max(self.names, key=self.names.__getitem__)

    @property
    def has_remotes(self) -> bool:
        return any(self.names.values())

    def is_named(self, name: str) -> bool:
        return name in self.names


def projects_of(
    sessions: Sequence[Sequence[Origin]], rules: Iterable[tuple[str, str]] = ()
) -> list[Project]:
    """Each session's project, given the origins of its cards, the latest first.

    The project rule and the user's rules decide. A directory without remotes also joins the one
    that a session of its own went to or came from. It never makes one project of two repositories.
    """
    own = {
        origin: Project({project_name(origin): bool(origin.remotes)})
        for origin in dict.fromkeys(_checkout(origin) for s in sessions for origin in s)
    }
    merged_into: dict[Project, Project] = {}

    def project(origin: Origin) -> Project:
        while own[origin] in merged_into:
            own[origin] = merged_into[own[origin]]
        return own[origin]

    def join(first: Origin, second: Origin, *, is_certain: bool = False) -> None:
        one, other = project(first), project(second)
        if one is not other and (is_certain or not (one.has_remotes and other.has_remotes)):
            one.names |= other.names
            merged_into[other] = one

    for first, second in _same(own):
        join(first, second, is_certain=bool(first.remotes and second.remotes))
    for first, second in _ruled(own, paths.PathMap(list(rules))):
        join(first, second, is_certain=True)
    for origins in sessions:
        for later, earlier in itertools.pairwise(origins):
            if later.host != earlier.host and len(later.dirs) == len(earlier.dirs):
                join(_checkout(later), _checkout(earlier))
    return [project(_checkout(origins[0])) for origins in sessions]


def project_name(origin: Origin) -> str:
    """One of the names of an origin's project. A template's remote is none."""
    if origin.remotes and is_named_as(origin, origin.remotes[0]):
        return "/".join([(origin.resolved or origin.remotes)[0], *origin.subdir])
    return place_of(origin)


def place_of(origin: Origin) -> str:
    """Under ``~`` if it is in the home. A linked worktree counts as its main checkout."""
    place = _main_place(origin)
    parts = paths.relative(place, origin.home)
    return place or origin.folder if parts is None else "/".join(["~", *parts])


def last_names(name: str, count: int = 1) -> str:
    return "/".join(re.split(r"[/\\]", name.rstrip("/\\"))[-count:]) or name


def _checkout(origin: Origin) -> Origin:
    """What a project's sessions have in common. A worktree counts as its main checkout."""
    return replace(origin, cwd=_main_place(origin), local_id="", dirs=(), branch="", head="")


def _main_place(origin: Origin) -> str:
    return paths.join(origin.root, origin.subdir) if origin.root else origin.cwd


def _same(origins: Iterable[Origin]) -> Iterator[tuple[Origin, Origin]]:
    """Enough of the pairs that are one project to connect them, without trying every pair."""
    rivals = defaultdict[object, dict[object, Origin]](dict)
    twins: dict[Origin, Origin] = {}
    for origin in origins:
        # Each container has a name and a clone of its own, and they differ in nothing else.
        twin = twins.setdefault(replace(origin, host="", stamp=""), origin)
        if twin is not origin:
            yield twin, origin
            if origin.remotes:
                continue
        kind = origin.remotes, origin.resolved, origin.lacks_origin
        for clue in clues(origin) or [("folder", origin.folder)]:
            met = rivals[clue, origin.subdir]
            for other in [met[kind]] if kind in met else met.values():
                if not origin.cwd or belongs(other, origin) is Verdict.SAME:
                    yield other, origin
            if len(met) < _RIVALS:
                met.setdefault(kind, origin)


def _ruled(origins: Iterable[Origin], mapped: paths.PathMap) -> Iterator[tuple[Origin, Origin]]:
    """The pairs that the user's rules put in one place."""
    at = {origin.cwd: origin for origin in reversed(list(origins))}
    for origin in origins:
        if origin.cwd and (place := mapped(origin.cwd)):
            yield at.setdefault(place, origin), origin
