"""Where a commit was written, and how its paths translate to another place."""

import functools
import operator
import sys
import time
from contextvars import ContextVar

import msgspec
from msgspec.structs import replace

from sessync.claude.folders import folder_name
from sessync.claude.memory_setting import configured_memory
from sessync.remap import paths
from sessync.remap.aliases import resolved_remotes
from sessync.remap.git import Checkout, find_checkout, memory_root
from sessync.remap.lines import Role
from sessync.settings import Settings
from sessync.system.spelling import name_on_disk

_FRESH_SECONDS = 1
_Rules = tuple[tuple[str, str], ...]


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Paths are spelled as that host spells them. What is unknown is empty."""

    host: str = ""
    os: str = ""
    home: str = ""
    config_dir: str = ""
    folder: str = ""
    local_id: str = ""
    """The transcript's name there. A sibling's differs from its session's id."""
    cwd: str = ""
    dirs: tuple[str, ...] = ()
    """Every project directory that the session has had, in order."""
    root: str = ""
    """The main git root."""
    subdir: tuple[str, ...] = ()
    """From the checkout's top to ``cwd``."""
    remotes: tuple[str, ...] = ()
    branch: str = ""
    head: str = ""
    from_sdk: bool = False
    resolved: tuple[str, ...] = ()
    """Each of ``remotes`` with its aliases resolved. Version 0.1 leaves it empty."""
    lacks_origin: bool = False
    """The first remote is named as another project's is, such as ``upstream``."""
    stamp: str = ""
    """Tells one clone from all others, wherever it is moved on its disk."""
    memory_dir: str = ""
    """Where Claude Code keeps the memory, unless that is in the folder of ``root`` or ``cwd``."""

    @property
    def home_relative(self) -> list[str] | None:
        return paths.relative(self.cwd, self.home)

    @property
    def top(self) -> str:
        """The checkout's top, which is not ``root`` in a linked worktree."""
        return (self.root and paths.strip_suffix(self.cwd, list(self.subdir))) or ""

    @property
    def session_dir(self) -> str:
        return _in_projects(self, self.folder, self.local_id)


@functools.lru_cache(16)
def home_of(settings: Settings) -> str:
    """The home as Claude Code sees it. A container's ``HOME=/`` is none: all would lie under it."""
    if settings.agent_claude_dir:
        return paths.strip_suffix(settings.agent_claude_dir, [".claude"]) or ""
    return str(settings.home.resolve()).rstrip("/")


Readings = dict[tuple[int, str, str], tuple[float, Origin]]
_shared = ContextVar[Readings]("readings")


def share_readings(readings: Readings) -> None:
    """Let the threads of one batch share what was just read of their checkouts.

    From now on, ``describe`` in this thread may give an answer that is a second old.
    """
    _shared.set(readings)


def describe(
    settings: Settings,
    cwd: str,
    *,
    folder: str = "",
    local_id: str = "",
    dirs: tuple[str, ...] = (),
) -> Origin:
    """The origin of a session that lives at ``cwd`` on this host."""
    folder = folder or settings.project_dir_name or folder_name(cwd)
    kept, key = _shared.get({}), (id(settings), cwd, folder)
    if key not in kept or time.monotonic() - kept[key][0] > _FRESH_SECONDS:
        kept[key] = time.monotonic(), _read(settings, cwd, folder)
    dirs = dirs or ((cwd,) if cwd else ())
    return replace(kept[key][1], local_id=local_id, dirs=dirs)


def _read(settings: Settings, cwd: str, folder: str) -> Origin:
    checkout = find_checkout(cwd)
    origin = Origin(
        host=settings.host,
        os=sys.platform,
        home=home_of(settings),
        config_dir=settings.agent_claude_dir or str(settings.claude_dir),
        folder=name_on_disk(settings.claude_dir / "projects", folder),
        cwd=cwd,
        memory_dir=unusual_memory_dir(settings, cwd, checkout),
    )
    if checkout:
        origin = replace(
            origin,
            root=str(checkout.main_root),
            subdir=tuple(paths.relative(cwd, str(checkout.top)) or ()),
            remotes=checkout.remotes,
            branch=checkout.branch,
            head=checkout.head,
            resolved=resolved_remotes(checkout, settings.home),
            lacks_origin=checkout.lacks_origin,
            stamp=checkout.stamp,
        )
    return origin


def unusual_memory_dir(settings: Settings, cwd: str, checkout: Checkout | None) -> str:
    """The ``memory_dir`` of a directory, which is in that checkout."""
    home = home_of(settings) if settings.agent_claude_dir else str(settings.home)
    root = str(memory_root(checkout)) if checkout else ""
    if configured := configured_memory(settings.claude_dir, home, cwd, root):
        return configured
    if checkout and root != str(checkout.main_root) and not settings.project_dir_name:
        config_dir = settings.agent_claude_dir or str(settings.claude_dir)
        return paths.join(config_dir, ["projects", folder_name(root), "memory"])
    return ""


def with_repository(origin: Origin, known: Origin) -> Origin:
    """An origin whose directory shows no repository, with the one that ``known`` has."""
    fields = ("root", "subdir", "remotes", "resolved", "lacks_origin", "stamp", "memory_dir")
    return replace(origin, **{name: getattr(known, name) for name in fields})


def arrive(source: Origin, here: Origin, rules: _Rules, known_dirs: tuple[str, ...] = ()) -> Origin:
    """The origin that a session from ``source`` gets at the place that ``here`` describes.

    Its ``dirs`` pair off with the source's. ``known_dirs`` are those of a copy that is here.
    """
    cwd = here.cwd
    known = list(zip(source.dirs, known_dirs, strict=False))
    mapped = paths.PathMap([(source.cwd, cwd), *known, *rules, *_surroundings(source, here, cwd)])
    stays = source.cwd == cwd and source.home == here.home
    # Two directories here may be one on the other host, so known ones are kept by position.
    kept = [own for _, own in known] if (source.cwd, cwd) in known else []
    new = [path if stays else mapped(path) or path for path in source.dirs[len(kept) :]]
    return replace(here, dirs=(*kept, *new))


class Translator:
    """Maps the paths in one origin's lines to the place that ``here`` describes."""

    def __init__(self, source: Origin, here: Origin, rules: _Rules) -> None:
        self._source, self._here = source, here
        pairs = list(zip(source.dirs, here.dirs, strict=False))
        pairs.sort(key=lambda pair: pair != (source.cwd, here.cwd))
        self._stays = all(a == b for a, b in pairs) and _keeps_its_files(source, here)
        if self._stays:
            # Rules are about other hosts' paths, and may still move what is outside the project.
            self._rules = [*pairs, *rules] if rules and source.host != here.host else []
        else:
            cwd = dict(reversed(pairs)).get(source.cwd, here.cwd)
            around = _surroundings(source, here, cwd)
            self._rules = [*pairs, *_project_folders(source, here), *rules, *around]
        self._map = paths.PathMap(self._rules)
        self.is_identity = not self._rules
        self.unmapped: set[str] = set()
        """Files that rewind would act on, and that no rule covers."""

    def __call__(self, path: str, role: Role) -> str:
        if not paths.is_absolute(path):
            return paths.respell(path, self._source.cwd, self._here.cwd)
        mapped = self._map(path)
        if role is Role.WORKTREE and mapped and self._is_no_worktree(mapped):
            # The CLI won't resume into a main checkout, but goes on if the worktree is missing.
            mapped = paths.PathMap(rule for rule in self._rules if rule[0] != path)(path)
        if role is Role.REWOUND and mapped is None and not self._stays:
            self.unmapped.add(path)
        return mapped or path

    def _is_no_worktree(self, path: str) -> bool:
        here = self._here
        return path == here.root or (path == here.cwd and here.top == here.root)


def _keeps_its_files(source: Origin, here: Origin) -> bool:
    """Whether the session's own files are where they were, or where the CLI since moved them."""
    if source.folder != here.folder and {source.folder, here.folder} - _folders(here):
        return False
    place = operator.attrgetter("home", "config_dir", "local_id")
    return place(source) == place(here)


def _folders(origin: Origin) -> set[str]:
    return set(map(folder_name, origin.dirs))


def _project_folders(source: Origin, here: Origin) -> list[tuple[str, str]]:
    """Rules for saved tool results and memory, which are under ``projects/``."""
    if not source.config_dir:
        return []
    rules = [(_memory_dir(source), _memory_dir(here))]
    # Results move with the session, so its earlier folders lead to the present one. One that was
    # made with --fork-session also cites its parent's, beside it.
    for folder in sorted({source.folder, *_folders(source)}):
        rules.append((_in_projects(source, folder, source.local_id), here.session_dir))
        rules.append((_in_projects(source, folder), _in_projects(here, here.folder)))
    return rules


def _memory_dir(origin: Origin) -> str:
    if origin.memory_dir:
        return origin.memory_dir
    follows_git = origin.root and origin.folder == folder_name(origin.cwd)
    return _in_projects(
        origin, folder_name(origin.root) if follows_git else origin.folder, "memory"
    )


def _in_projects(origin: Origin, *parts: str) -> str:
    return paths.join(origin.config_dir, ["projects", *parts])


def _surroundings(source: Origin, here: Origin, cwd: str) -> list[tuple[str, str]]:
    """Rules for the checkout, config dir and home around a project that is at ``cwd`` here."""
    below_root = paths.relative(source.cwd, source.root)
    root = paths.strip_suffix(cwd, below_root) if below_root is not None else None
    shared = {*source.remotes, *source.resolved} & {*here.remotes, *here.resolved}
    is_same_repository = shared or source.remotes == here.remotes
    if not root and cwd == here.cwd and is_same_repository:
        root = here.root
    return [
        (source.top, paths.strip_suffix(cwd, list(source.subdir)) or ""),
        (source.root, root or ""),
        (source.config_dir, here.config_dir),
        (source.home, here.home),
    ]
