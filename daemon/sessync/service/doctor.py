"""The checks behind ``sessync doctor``."""

import enum
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from sessync.backends.base import list_all
from sessync.backends.probe import CANT_DELETE, probe
from sessync.backends.strays import is_stray_copy
from sessync.claude.hook_settings import EVENTS, NEEDED_EVENTS, SettingsFile
from sessync.claude.liveness import unreadable_claims
from sessync.errors import SessyncError, WrongKeyError
from sessync.ops.status import read_status
from sessync.service import client
from sessync.service.agent.command_line import task_warnings
from sessync.service.loop.denied_folders import DENIED
from sessync.service.loop.watcher import Watcher
from sessync.service.setup import shell
from sessync.service.setup.confirm import daemon_status, store_problem
from sessync.service.setup.managers import ServiceState, service_for, service_state
from sessync.settings import Settings
from sessync.store.store import Store
from sessync.sync.local.batch import catch_expected
from sessync.sync.local.host import Host
from sessync.sync.local.project import misplaced_copies
from sessync.sync.memory import bindings as memory
from sessync.sync.memory.claims import separations
from sessync.text import counted


class Level(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    """sessync works, but could do more."""
    FAILED = "failed"


class Finding(msgspec.Struct, frozen=True):
    level: Level
    detail: str
    remedy: str = ""

    @classmethod
    def of(cls, message: str, level: Level = Level.FAILED) -> "Finding":
        """From an error's message, whose first sentence is the problem and the rest its remedy."""
        detail, _, remedy = message.partition(". ")
        return cls(level, f"{detail.rstrip('.')}.", remedy or "Correct that, and try again.")


def diagnose(load: Callable[[], Settings]) -> Iterator[tuple[str, Finding]]:
    """Each check's name and result. One that fails doesn't stop those that can do without it."""
    try:
        host = Host(load())
    except SessyncError as error:
        yield "config", Finding.of(str(error))
        return
    results: dict[str, Finding] = {}
    for name, check in _CHECKS.items():
        if name not in ("key", "strays") or results["access"].level is not Level.FAILED:
            results[name] = _result(check, host)
            yield name, results[name]


def _result(check: Callable[[Host], Finding], host: Host) -> Finding:
    found: list[Finding] = []
    error = catch_expected(lambda: found.append(check(host)))
    return Finding.of(str(error)) if error else found[0]


def _config(host: Host) -> Finding:
    settings = host.settings
    if settings.store_is_default:
        return Finding(
            Level.WARNING,
            f"No store is set, so sessions stay on this host, in {settings.store}.",
            "Run `sessync init --store s3://bucket/prefix`.",
        )
    source = settings.config_file if settings.config_file.exists() else "No config file"
    return Finding(Level.OK, f"{source}; the store is {settings.store}.")


def _access(host: Host) -> Finding:
    try:
        Store(host.settings, host.backend)
    except WrongKeyError:
        return Finding(Level.OK, "List works. Writing is not tried without the right key.")
    if not probe(host.backend):
        return Finding.of(CANT_DELETE, Level.WARNING)
    return Finding(Level.OK, "Put, get, list and delete work, and listings come in order.")


def _key(host: Host) -> Finding:
    store = host.store
    if store.key:
        verb = "fits the store" if store.markers else "will encrypt the store, which is empty"
        return Finding(Level.OK, f"Key {store.key.id} {verb}.")
    if host.settings.store.startswith("s3://"):
        return Finding(
            Level.WARNING,
            "The store is not encrypted, so the bucket's operator can read it.",
            f"Run `sessync init`{' on a new prefix' if store.markers else ''}.",
        )
    return Finding(Level.OK, "The store is not encrypted, and needs none.")


def _strays(host: Host) -> Finding:
    if host.settings.store.startswith("s3://"):
        return Finding(Level.OK, "Only a directory is searched for a file syncer's copies.")
    copies = list(filter(is_stray_copy, list_all(host.backend, "")))
    if not copies:
        return Finding(Level.OK, "No file syncer has left copies in the store.")
    return Finding(
        Level.WARNING,
        f"The store holds {counted(len(copies), 'file')} that sessync didn't write, such as "
        f"{copies[0]}. They are ignored, also by `delete`.",
        "Move a copied folder's files into the original. Once `sessync check` passes, remove them.",
    )


def _claims(host: Host) -> Finding:
    if paths := unreadable_claims(host.settings.claude_dir):
        return Finding(
            Level.WARNING,
            f"Can't read {paths[0]}, so while a Claude Code runs, any session may be open in it.",
            f'Run `sudo chown -R "$USER" {shlex.quote(str(host.settings.claude_dir))}`.',
        )
    return Finding(Level.OK, "Claude Code's list of open sessions is readable.")


def _projects(host: Host) -> Finding:
    projects = host.claude.projects
    if not projects.is_dir():
        return Finding(
            Level.WARNING,
            f"There is no {projects}.",
            "If Claude Code has run on this host, name its config dir with --claude-dir.",
        )
    # A link to a folder beside it hides nothing: that folder is mirrored.
    links = sorted(
        path.name
        for path in projects.iterdir()
        if path.is_symlink() and path.is_dir() and path.resolve().parent != projects.resolve()
    )
    if links:
        return Finding(
            Level.FAILED,
            f"These folders in {projects} are symlinks, and are not mirrored: {', '.join(links)}.",
            "Put the real folder in each link's place.",
        )
    return Finding(Level.OK, f"{projects} has no symlinked folders.")


def _mixed_projects(host: Host) -> Finding:
    catch_expected(lambda: memory.review(host))  # Other checks report a store that is in the way.
    said = separations(host)
    if copies := misplaced_copies(host):
        said.append(
            f"Version 0.1 brought {counted(len(copies), 'session')} into another project, such as "
            f"{copies[0].id} in {copies[0].origin.cwd}. Move each with "
            "`sessync restore ID --cwd DIR`."
        )
    if said:
        return Finding.of(" ".join(said), Level.WARNING)
    return Finding(Level.OK, "No project is known to have another's sessions or memory.")


def _watches(host: Host) -> Finding:
    """A real attempt, since other programs draw on the same limits."""
    if not host.claude.projects.is_dir():
        return Finding(Level.OK, "There is nothing to watch yet.")
    needed = sum(1 for _ in os.walk(host.claude.projects))
    watcher = Watcher(host.claude, lambda _session: None, lambda: None)
    watcher.renew()
    sees_all = watcher.sees_all
    watcher.close()
    if sees_all:
        return Finding(Level.OK, f"Every folder can be watched ({needed}).")
    return Finding(
        Level.FAILED,
        f"Not every folder can be watched ({needed}), so changes wait for a scan.",
        f"Run `sudo sysctl -w fs.inotify.max_user_watches={max(524288, 4 * needed)} "
        "fs.inotify.max_user_instances=1024`, and check the folders' permissions.",
    )


def _service(host: Host) -> Finding:
    settings = host.settings
    if client.call(settings, "GET", "/healthz", timeout=5) is not None:
        return _running_daemon(host)
    state, logs = service_state(settings), service_for(settings).where_logs_are
    if state is ServiceState.UNSUPPORTED:
        return Finding(Level.WARNING, "No daemon runs.", "Have a supervisor run `sessync daemon`.")
    if state is ServiceState.NOT_INSTALLED:
        return Finding(Level.WARNING, "No daemon runs.", "Run `sessync service install`.")
    problem = "is not running" if state is ServiceState.INACTIVE else "runs, but not for this store"
    remedy = f"See {logs}, then run `sessync service install` again."
    return Finding(Level.FAILED, f"The service {problem}.", remedy)


def _running_daemon(host: Host) -> Finding:
    """A service has other variables and rights than this shell, so it is asked itself."""
    status = daemon_status(host.settings)
    if status and not status["store_up"] and (problem := store_problem(status)):
        return Finding.of(f"The daemon doesn't reach the store: {problem}")
    if denied := host.db.get_fact(DENIED):
        return Finding.of(denied)
    return Finding(Level.OK, "A daemon is running.")


def _hooks(host: Host) -> Finding:
    file, remedy = SettingsFile(host.settings.claude_dir), "Run `sessync hooks install`."
    installed = file.installed()
    if not installed:
        return Finding(Level.WARNING, "None are installed.", remedy)
    if missing := [event for event in EVENTS if event not in installed]:
        level = Level.FAILED if set(missing) & set(NEEDED_EVENTS) else Level.WARNING
        return Finding(level, f"There is none for {', '.join(missing)}.", remedy)
    for program in {Path(shlex.split(command)[0]) for command in installed.values()}:
        if not os.access(program, os.X_OK):
            return Finding(Level.FAILED, f"They run {program}, which is gone.", remedy)
    if file.hooks_are_disabled:
        return Finding(
            Level.WARNING, "They are switched off.", f'Remove "disableAllHooks" from {file.path}.'
        )
    return Finding(Level.OK, f"Installed in {file.path}.")


def _shell(host: Host) -> Finding:
    if (name := shell.users_shell(os.environ)) is None:
        return Finding(Level.OK, "$SHELL is none of bash, zsh and fish, so it has no function.")
    file = shell.StartupFile(name, host.settings.home, os.environ)
    remedy = "Run `sessync shell-init --install`."
    if not file.has_function:
        return Finding(Level.WARNING, f"{file.path} doesn't define the `claude` function.", remedy)
    if file.executable and not os.access(file.executable, os.X_OK):
        return Finding(Level.FAILED, f"{file.path} runs {file.executable}, which is gone.", remedy)
    if file.is_overridden:
        return Finding(Level.WARNING, f"A later line of {file.path} replaces the function.", remedy)
    if file.hides_config_dir:
        return Finding(
            Level.WARNING,
            f"{file.path} has a `claude` that sets CLAUDE_CONFIG_DIR, which the fetch doesn't see.",
            "Run `sessync shell-init --install --claude-dir DIR`, or export the variable.",
        )
    return Finding(Level.OK, f"{file.path} defines the `claude` function.")


def _tasks(_host: Host) -> Finding:
    for warning in task_warnings():
        return Finding.of(warning, Level.WARNING)
    return Finding(Level.OK, "Each session has a task list of its own, which travels.")


def _recent_syncs(host: Host) -> Finding:
    failures = read_status(host, work=[]).failing.values()
    if latest := max(failures, key=lambda failure: failure.time, default=None):
        detail = f"The last attempt failed: {latest.message}"
        return Finding(Level.WARNING, detail, "Once that is corrected, run `sessync sync`.")
    return Finding(Level.OK, "No failure is outstanding.")


_CHECKS = {
    "config": _config,
    "access": _access,
    "key": _key,
    "strays": _strays,
    "projects": _projects,
    "mix-ups": _mixed_projects,
    "claims": _claims,
    "watches": _watches,
    "service": _service,
    "hooks": _hooks,
    "shell": _shell,
    "tasks": _tasks,
    "sync": _recent_syncs,
}
