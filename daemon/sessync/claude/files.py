"""A session's files in a config dir, and their logical paths, which name no host, folder or id."""

import contextlib
import functools
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from sessync.claude.entries import read_entries
from sessync.claude.folders import can_be_cwd
from sessync.claude.listings import Groups, Listings, names_in
from sessync.errors import SessyncError
from sessync.system.files import is_file_name, open_own

TRANSCRIPT = "transcript.jsonl"
LOAD_CACHE = "resume-head.jsonl"
TEAM_TASKS = "tasks/%team"
"""The logical folder of the tasks that a session keeps elsewhere when agent teams are on."""
_PEEK_ENTRIES = 1000
_LOGICAL = re.compile(
    r"transcript\.jsonl|(session|file-history|tasks|memory)/.+"
    r"|agents/agent-[^/]+\.(jsonl|meta\.json)|plans/[^/]+\.md|todos/[^/]+\.json",
    re.DOTALL,
)
_AGENT_FILE = re.compile(r"(?P<name>(?P<key>agent-.+)\.jsonl)")
_TODO_FILE = re.compile(r"(?P<key>[0-9a-f-]{36}|.+?(?=-agent-))-(?P<name>.+)")
_PLAN_FILE = re.compile(r"(?P<name>(?P<key>.+?)(-agent-\w+)?\.md)")

Stats = dict[str, os.stat_result]


def is_logical_path(path: str) -> bool:
    """Whether a path names a file of a session or of a memory folder, and is safe to write here."""
    return bool(_LOGICAL.fullmatch(path)) and all(map(is_file_name, path.split("/")))


def is_session_id(name: str) -> bool:
    """Whether a transcript may have this name. ``memory`` would claim the project's memory."""
    return is_file_name(name) and name.lower() != "memory"


def is_shared(path: str) -> bool:
    """Whether other sessions may use the same file, since its place doesn't include the id."""
    return path.startswith(("plans/", "agents/"))


def is_configured(folder: str) -> bool:
    """Whether a memory's folder is a real path from the settings, and no name in ``projects``."""
    return folder.startswith("/")


def is_note(path: str) -> bool:
    """Whether a file counts as memory in a configured folder, which may hold anything else too."""
    return path.lower().endswith(".md") and "/." not in f"/{path}"


def is_backup(path: str) -> bool:
    return path.startswith("file-history/")


class LocalSession(msgspec.Struct, frozen=True, order=True):
    folder: str
    id: str


class ClaudeDir:
    """A config dir. One that doesn't exist yet reads as empty."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.projects = root / "projects"
        self.listings = Listings()
        self._agent_owners: dict[str, str] = {}

    def path(self, session: LocalSession, logical: str = TRANSCRIPT) -> Path:
        area, _, rest = logical.partition("/")
        match area:
            case "session":
                return self.projects.joinpath(session.folder, session.id, rest)
            case "agents":
                return self.projects.joinpath(session.folder, rest)
            case "memory":
                return self.memory_dir(session.folder) / rest
            case "tasks" if logical.startswith(f"{TEAM_TASKS}/"):
                return self.root.joinpath(area, _team_name(session), rest.partition("/")[2])
            case "file-history" | "tasks":
                return self.root.joinpath(area, session.id, rest)
            case "todos":
                return self.root.joinpath(area, f"{session.id}-{rest}")
            case "plans":
                return self.root.joinpath(area, rest)
        return _as_path(self._transcript(session))

    def memory_dir(self, folder: str) -> Path:
        return Path(folder) if is_configured(folder) else self.projects / folder / "memory"

    def require_no_symlink(self, path: Path) -> None:
        """Refuse a symlink below the config dir's own folders and the projects' folders."""
        for part in (path, *path.parents):
            if self.root in (part, part.parent) or part.parent == self.projects:
                return
            if part.is_symlink():
                raise SessyncError(
                    f"{part} is a symlink, and sessync doesn't write through one. "
                    "Put the real file or folder in its place."
                )

    def folders(self) -> list[str]:
        """The projects' folders, each under one name, though symlinks may give it several."""
        return [
            entry.name
            for entry in _entries(self.projects)
            if entry.is_dir(follow_symlinks=False)
            or (os.path.isdir(entry) and self.real_folder(entry.name) == entry.name)
        ]

    def real_folder(self, folder: str) -> str:
        """The one name of a folder: its own if it is in ``projects``, else its first symlink's."""
        if not os.path.islink(path := f"{self.projects}/{folder}"):
            return folder
        target = os.path.realpath(path)
        if os.path.dirname(target) == os.path.realpath(self.projects):
            return os.path.basename(target)
        links = (entry for entry in _entries(self.projects) if entry.is_symlink())
        return min(
            (link.name for link in links if os.path.realpath(link) == target), default=folder
        )

    def unreadable_folders(self) -> dict[Path, OSError]:
        """Those of the projects' folders, and of the folders that sessions share, that are shut."""
        shared = (self.root / name for name in ("file-history", "tasks", "todos", "plans"))
        found: dict[Path, OSError] = {}
        for path in (*shared, *(self.projects / folder for folder in self.folders())):
            try:
                os.scandir(f"{path}/.").close()
            except PermissionError as error:
                found[path] = error
            except OSError:
                continue
        return found

    def skipped_symlinks(self) -> list[str]:
        """The transcripts, session folders and memories that are symlinks, and so not synced."""
        inside = (e for folder in self.folders() for e in _entries(self.projects / folder, {}))
        return sorted(
            entry.path
            for entry in inside
            if entry.is_symlink()
            if entry.name.endswith(".jsonl")
            or entry.name == "memory"
            or os.path.exists(f"{entry.path}.jsonl")
        )

    def sessions(self) -> list[LocalSession]:
        return [local for folder in self.folders() for local in self.sessions_in(folder)]

    def sessions_in(self, folder: str) -> list[LocalSession]:
        return [
            LocalSession(folder, entry.name.removesuffix(".jsonl"))
            for entry in _entries(self.projects / folder, {})
            if entry.name.endswith(".jsonl")
            and is_session_id(entry.name.removesuffix(".jsonl"))
            and entry.is_file(follow_symlinks=False)
            and not self.agent_owner(folder, entry.name)
        ]

    def copies_of(self, session_id: str) -> list[LocalSession]:
        candidates = (LocalSession(folder, session_id) for folder in self.folders())
        return [session for session in candidates if self.has(session)]

    def has(self, session: LocalSession) -> bool:
        is_there = _stat_file(self._transcript(session)) is not None
        return is_there and self.real_folder(session.folder) == session.folder

    def first_cwd(self, session: LocalSession) -> str | None:
        cwd = self._first(self.path(session), "cwd")
        return cwd if cwd and can_be_cwd(cwd) else None

    def started_at(self, session: LocalSession) -> str:
        """The first timestamp, which sorts as text."""
        return self._first(self.path(session), "timestamp") or ""

    def inner_id(self, session: LocalSession) -> str | None:
        return self._first(self.path(session), "session_id")

    def files(
        self,
        session: LocalSession,
        slugs: Iterable[str] = (),
        index: "DirIndex | None" = None,
        unreadable: dict[str, OSError] | None = None,
    ) -> Stats:
        """All of a session's regular files by logical path, or none if it has no transcript.

        Pass one ``index`` to many calls to list each shared folder only once. The session's own
        folders that can't be listed are left out, and added to ``unreadable``.
        """
        transcript = _stat_file(self._transcript(session))
        if transcript is None:
            return {}
        found, unreadable = {TRANSCRIPT: transcript}, {} if unreadable is None else unreadable
        for area, parent in (
            ("session", f"{self.projects}/{session.folder}"),
            ("file-history", f"{self.root}/file-history"),
            ("tasks", f"{self.root}/tasks"),
        ):
            if index is None or session.id in index.names(parent):
                found.update(_walk(f"{parent}/{session.id}", area, unreadable))
        if index is None or _team_name(session) in index.names(f"{self.root}/tasks"):
            found.update(_walk(f"{self.root}/tasks/{_team_name(session)}", TEAM_TASKS, unreadable))
        index = index or DirIndex(self)
        loose = [f"agents/{name}" for name in index.agents(session.folder).get(session.id, ())]
        loose += [f"todos/{name}" for name in index.todos().get(session.id, ())]
        loose += [f"plans/{name}" for slug in slugs for name in index.plans().get(slug, ())]
        for logical in filter(is_logical_path, loose):
            if info := _stat_file(self.path(session, logical)):
                found[logical] = info
        return found

    def memory_files(self, folder: str) -> Stats | None:
        """A memory's files, or ``None`` if its folder is missing, which is not being empty."""
        directory = self.memory_dir(folder)
        if directory.is_symlink() or not directory.is_dir():
            return None
        if is_configured(folder):
            return dict(_walk(str(directory), "memory", None, _is_no_note))
        return dict(_walk(str(directory), "memory", None))

    def agent_owner(self, folder: str, name: str) -> str | None:
        """The session that an older CLI's ``agent-*.jsonl`` belongs to, if that is beside it."""
        owner = self.cited_owner(folder, name) if name.startswith("agent-") else None
        return owner if owner and self.has(LocalSession(folder, owner)) else None

    def cited_owner(self, folder: str, name: str) -> str | None:
        """The session that such a file names, wherever that is."""
        path = f"{self.projects}/{folder}/{name}"
        if path not in self._agent_owners:
            owner = self._first(Path(path), "session_id")
            if not owner or not is_session_id(owner) or owner.startswith("agent-"):
                return None
            self._agent_owners[path] = owner
        return self._agent_owners[path]

    def _transcript(self, session: LocalSession) -> str:
        return f"{self.projects}/{session.folder}/{session.id}.jsonl"

    @staticmethod
    def _first(path: Path, field: str) -> str | None:
        with contextlib.suppress(OSError), open_own(path) as file:
            for entry in itertools.islice(read_entries(file), _PEEK_ENTRIES):
                if value := getattr(entry, field):
                    return str(value)
        return None


class DirIndex:
    """Listings of the folders that many sessions share, each read on first use."""

    def __init__(self, claude: ClaudeDir) -> None:
        self._claude = claude
        self._names: dict[str, set[str]] = {}
        self._groups: dict[str, Groups] = {}

    def names(self, directory: str) -> set[str]:
        if directory not in self._names:
            self._names[directory] = set(names_in(directory))
        return self._names[directory]

    def agents(self, folder: str) -> Groups:
        """Older CLIs' subagent files by session."""
        directory = f"{self._claude.projects}/{folder}"
        if directory not in self._groups:
            groups: Groups = {}
            for stem in self._claude.listings.grouped(directory, _AGENT_FILE):
                if owner := self._claude.cited_owner(folder, f"{stem}.jsonl"):
                    groups.setdefault(owner, []).extend([f"{stem}.jsonl", f"{stem}.meta.json"])
            self._groups[directory] = groups
        return self._groups[directory]

    def todos(self) -> Groups:
        """By session, and without its id in the name."""
        return self._grouped(f"{self._claude.root}/todos", _TODO_FILE)

    def plans(self) -> Groups:
        """By slug."""
        return self._grouped(f"{self._claude.root}/plans", _PLAN_FILE)

    def _grouped(self, directory: str, pattern: re.Pattern[str]) -> Groups:
        if directory not in self._groups:
            self._groups[directory] = self._claude.listings.grouped(directory, pattern)
        return self._groups[directory]


@functools.lru_cache(256)
def _as_path(text: str) -> Path:
    """A push or a restore asks for its transcript's path a dozen times."""
    return Path(text)


def _team_name(session: LocalSession) -> str:
    return f"session-{session.id[:8]}"


def _entries(
    directory: str | Path, unreadable: dict[str, OSError] | None = None, name: str = ""
) -> list[os.DirEntry[str]]:
    """List a folder. One that is shut is an error, unless it can go in ``unreadable``."""
    try:
        with os.scandir(directory) as entries:
            os.stat(f"{directory}/.")  # A folder may allow listing, and nothing else.
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError as error:
        if unreadable is None:
            raise
        unreadable[name] = error
        return []


def _lstat(path: str | Path) -> os.stat_result | None:
    """``None`` also inside a folder that is shut, which whoever lists that folder reports."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _stat_file(path: str | Path) -> os.stat_result | None:
    info = _lstat(path)
    return info if info and stat.S_ISREG(info.st_mode) else None


def _is_no_note(entry: os.DirEntry[str]) -> bool:
    is_folder = entry.is_dir(follow_symlinks=False)
    return entry.name.startswith(".") or not (is_folder or is_note(entry.name))


def _is_scratch(entry: os.DirEntry[str]) -> bool:
    """A cache, a lock or a half-written file. A note such as ``on.tmp.files.md`` is none."""
    name = entry.name
    is_temporary = name.startswith(".tmp.") or (".tmp." in name and not name.endswith(".md"))
    return is_temporary or name == LOAD_CACHE or name.endswith(".lock")


def _walk(
    directory: str,
    logical: str,
    unreadable: dict[str, OSError] | None,
    is_left_out: Callable[[os.DirEntry[str]], bool] = _is_scratch,
) -> Iterator[tuple[str, os.stat_result]]:
    folder = _lstat(directory)
    if not (folder and stat.S_ISDIR(folder.st_mode)):
        return
    for entry in _entries(directory, unreadable, logical):
        # Version 0.1 restores a team's tasks below the session's own, where nothing reads them.
        if is_left_out(entry) or f"{logical}/{entry.name}" == TEAM_TASKS:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{logical}/{entry.name}", unreadable, is_left_out)
        elif info := _stat_file(entry.path):
            yield f"{logical}/{entry.name}", info
