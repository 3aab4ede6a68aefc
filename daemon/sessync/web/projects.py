"""Sort sessions into projects, whatever the paths of their checkouts on different hosts."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sessync.remap import paths
from sessync.remap.origin import Origin


@dataclass(slots=True, eq=False)
class Project:
    remotes: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return [*self.remotes, *self.places][0]

    def is_named(self, name: str) -> bool:
        return name in self.remotes or name in self.places


def projects_of(
    sessions: Sequence[Sequence[Origin]], rules: Iterable[tuple[str, str]] = ()
) -> list[Project]:
    """Each session's project, given the origins of its cards, the latest first.

    Origins are one project if they share a remote. Unless their remotes differ, they are also one
    if they are at the same place, or if a session went from one to the other with a change of host.
    """
    mapped = paths.PathMap(list(rules))
    own = {origin: Project(_remotes(origin), [place_of(origin)]) for s in sessions for origin in s}
    merged_into: dict[Project, Project] = {}

    def project(origin: Origin) -> Project:
        while own[origin] in merged_into:
            own[origin] = merged_into[own[origin]]
        return own[origin]

    def join(first: Origin, second: Origin, *, despite_remotes: bool = False) -> None:
        one, other = project(first), project(second)
        if one is not other and (despite_remotes or not (one.remotes and other.remotes)):
            one.remotes = list(dict.fromkeys(one.remotes + other.remotes))
            one.places = list(dict.fromkeys(one.places + other.places))
            merged_into[other] = one

    first_with: dict[object, Origin] = {}
    for origin in own:
        for remote in _remotes(origin):
            join(first_with.setdefault(remote, origin), origin, despite_remotes=True)
    for origin in own:
        for place in (place_of(origin), origin.cwd and (mapped(origin.cwd) or origin.cwd)):
            if place:
                join(first_with.setdefault(("place", place), origin), origin)
    for origins in sessions:
        for later, earlier in itertools.pairwise(origins):
            if later.host != earlier.host and len(later.dirs) == len(earlier.dirs):
                join(later, earlier)
    return [project(origins[0]) for origins in sessions]


def project_name(origin: Origin) -> str:
    """One of the names of an origin's project."""
    return [*_remotes(origin), place_of(origin)][0]


def place_of(origin: Origin) -> str:
    """Under ``~`` if it is in the home. A linked worktree counts as its main checkout."""
    place = paths.join(origin.root, origin.subdir) if origin.root else origin.cwd
    parts = paths.relative(place, origin.home)
    return place or origin.folder if parts is None else "/".join(["~", *parts])


def last_names(name: str, count: int = 1) -> str:
    return "/".join(re.split(r"[/\\]", name.rstrip("/\\"))[-count:]) or name


def _remotes(origin: Origin) -> list[str]:
    return ["/".join([remote, *origin.subdir]) for remote in origin.remotes]
