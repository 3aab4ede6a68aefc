"""The rule for "the same project". Nothing here does I/O."""

import enum
import re
from collections.abc import Iterable

import msgspec

from sessync.remap import paths
from sessync.remap.aliases import respelled
from sessync.remap.origin import Origin


class Verdict(enum.Enum):
    SAME = enum.auto()
    IN_DOUBT = enum.auto()
    """Nothing may be pulled or deleted, and a person should hear of it."""
    DIFFERENT = enum.auto()


class _Remote(msgspec.Struct, frozen=True):
    raw: str
    resolved: str

    def is_same_as(self, other: "_Remote") -> bool:
        """An alias that two hosts resolve differently is not one remote."""
        if self.resolved == other.resolved:
            return True
        return self.raw == other.resolved or self.resolved == other.raw

    @property
    def names(self) -> set[str]:
        return {_last_part(self.raw), _last_part(self.resolved)}

    @property
    def is_unresolved_alias(self) -> bool:
        """Whether its host is a name like ``work`` or ``github.com-work``, which no DNS has."""
        host = self.resolved.partition("/")[0]
        return bool(host) and not re.fullmatch(
            r".+\.([a-z]+|\d+)|\[.*\]|[a-z]:.*", host, re.IGNORECASE
        )

    def may_stand_for(self, other: "_Remote") -> bool:
        path = self.resolved.partition("/")[2] or self.resolved
        return self.is_unresolved_alias and other.resolved.endswith(f"/{path}")


def compare(one: Origin, other: Origin) -> Verdict:
    """Whether two checkouts are one project, in whichever subdirectory each session was.

    They are if they have the same ``origin``, or if they share a remote and their ``origin``s end
    in the same name, as a fork's does. Without remotes on both sides, the place decides.
    The order of the two doesn't matter.
    """
    is_one_clone = bool(one.stamp) and one.stamp == other.stamp
    is_one_place = is_same_place(one, other)
    if not (one.remotes and other.remotes):
        return Verdict.SAME if is_one_clone or is_one_place else Verdict.DIFFERENT

    ours, theirs = _remotes(one), _remotes(other)
    is_one_name = not _names(one).isdisjoint(_names(other))
    shared = [(a, b) for a in ours for b in theirs if a.is_same_as(b)]
    if is_one_name and (shared or is_one_clone):
        return Verdict.SAME
    if shared and (one.lacks_origin or other.lacks_origin) and (is_one_place or is_one_clone):
        return Verdict.SAME
    aliased = [
        origin
        for origin, a, b in ((one, ours[0], theirs[0]), (other, theirs[0], ours[0]))
        if a.may_stand_for(b)
    ]
    if is_one_place and any(not origin.resolved for origin in aliased):
        return Verdict.SAME  # Version 0.1 resolves no alias, so its spelling contradicts nothing.

    doubts = (
        any(a is ours[0] or b is theirs[0] for a, b in shared),  # A renamed fork, or a template.
        is_one_clone,  # Its origin was changed: renamed, or made from a template.
        is_one_place and is_one_name,  # A mirror, or a namesake.
        _is_same_path(one, other, "cwd") and one.subdir != other.subdir,  # One holds the other.
        ours[0].raw == theirs[0].raw or aliased,
    )
    return Verdict.IN_DOUBT if any(doubts) else Verdict.DIFFERENT


def belongs(source: Origin, here: Origin) -> Verdict:
    """Whether a session from ``source`` is one of the directory that ``here`` describes.

    It is if it is from the same subdirectory of the same project.
    """
    if source.subdir != here.subdir and not _is_same_path(source, here, "cwd"):
        return Verdict.DIFFERENT
    return compare(source, here)


def is_joined_by(rules: Iterable[tuple[str, str]], source: Origin, here: Origin) -> bool:
    """Whether the user's rules lead from a session's directory, or its main checkout, to here."""
    mapped = paths.PathMap(rules)

    def leads(old: str, new: str) -> bool:
        return paths.relative(mapped(old) or "", new) == []

    by_root = source.subdir == here.subdir and leads(source.root, here.root)
    return by_root or leads(source.cwd, here.cwd)


def clues(origin: Origin) -> list[tuple[str, ...]]:
    """Two checkouts that are one project have one of these in common. The surest come first."""
    spellings = sorted({name for r in _remotes(origin) for name in (r.raw, r.resolved)})
    names = sorted(_names(origin)) if origin.remotes else []
    found: list[tuple[str, ...]] = [("remote", r, name) for r in spellings for name in names]
    found += [("clone", origin.stamp)] if origin.stamp else []
    for path in filter(None, dict.fromkeys([origin.root, origin.cwd])):
        found.append(("path", *paths.identity(path)))
        if (below_home := paths.relative(path, origin.home)) is not None:
            found.append(("home", *below_home))
    return found


def is_named_as(origin: Origin, remote: str) -> bool:
    """Whether a remote has the name of a checkout's project, as its ``origin`` or a fork's has."""
    return bool(origin.remotes) and _last_part(remote) in _names(origin)


def is_same_place(one: Origin, other: Origin) -> bool:
    """Whether two directories, or their main checkouts, have one path or one path below home."""
    return _is_same_path(one, other, "cwd") or _is_same_path(one, other, "root")


def is_lookalike(one: Origin, other: Origin) -> bool:
    """Whether version 0.1 took these for one project by a remote or a path, and they may be two."""
    matched = is_same_place(one, other) or not set(one.remotes).isdisjoint(other.remotes)
    return matched and compare(one, other) is not Verdict.SAME


def was_misplaced(source: Origin, copy: Origin) -> bool:
    """Whether version 0.1 put a session from ``source`` in a checkout of another project."""
    is_different = not copy.resolved and compare(source, copy) is Verdict.DIFFERENT
    return is_different and is_lookalike(source, copy)


def label(origin: Origin) -> str:
    """What a message calls a checkout."""
    place = origin.root or origin.cwd
    return f"{place} ({_remotes(origin)[0].resolved})" if origin.remotes else place


def doubt(source: Origin, here: Origin) -> str:
    """Says what is in doubt, and the rule that would settle it."""
    old, new = (source.top, here.top) if source.top and here.top else (source.cwd, here.cwd)
    return (
        f"It is not certain that {label(source)} on {source.host} and {label(here)} here are one "
        f"project. If they are, add the remap rule {old}={new} to the config, or pass it to --map."
    )


def _remotes(origin: Origin) -> list[_Remote]:
    resolved = origin.resolved if len(origin.resolved) == len(origin.remotes) else origin.remotes
    return [
        _Remote(respelled(a), respelled(b)) for a, b in zip(origin.remotes, resolved, strict=True)
    ]


def _names(origin: Origin) -> set[str]:
    """What a project is called: as its ``origin`` is, or with none, as its folder is."""
    return {_last_part(origin.root)} if origin.lacks_origin else _remotes(origin)[0].names


def _last_part(address: str) -> str:
    return re.split(r"[/\\]", address)[-1].casefold()


def _is_same_path(one: Origin, other: Origin, field: str) -> bool:
    ours, theirs = getattr(one, field), getattr(other, field)
    if not (ours and theirs):
        return False
    below_home = paths.relative(ours, one.home)
    if below_home is not None and below_home == paths.relative(theirs, other.home):
        return True
    return paths.identity(ours) == paths.identity(theirs)
