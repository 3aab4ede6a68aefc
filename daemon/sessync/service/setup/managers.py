"""Install the daemon with the user's service manager: systemd, or launchd on macOS.

The status line asks whether one is installed, so what only installing needs is imported late.
"""

import abc
import enum
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sessync.config.load import named_folder
from sessync.errors import SessyncError
from sessync.service.setup import units
from sessync.service.setup.environment import Environment
from sessync.settings import Settings
from sessync.system.files import make_folder, write_file
from sessync.system.macos import is_macos

if TYPE_CHECKING:
    import subprocess

_DIR_FLAG = "--claude-dir="
_STOP_SECONDS = 40
"""launchd gives the old daemon 30 of them to flush."""
_NOT_LOADED = (3, 113)
"""launchctl's exit statuses for no such process, and no such service."""


class ServiceState(enum.Enum):
    UNSUPPORTED = enum.auto()
    """This host has no service manager that sessync knows."""
    NOT_INSTALLED = enum.auto()
    INACTIVE = enum.auto()
    ACTIVE = enum.auto()


def service_state(settings: Settings) -> ServiceState:
    service = service_for(settings)
    if not service.has_manager():
        return ServiceState.UNSUPPORTED
    if not service.path.exists():
        return ServiceState.NOT_INSTALLED
    return ServiceState.ACTIVE if service.is_active() else ServiceState.INACTIVE


def service_for(settings: Settings) -> "Service":
    """Named ``sessync``, unless another config dir's service has that name."""
    kind = _Launchd if is_macos() else _Systemd
    suffix = hashlib.sha256(os.fsencode(settings.claude_dir)).hexdigest()[:8]
    plain, own = kind(settings, "sessync"), kind(settings, f"sessync-{suffix}")
    is_taken = plain.path.exists() and not plain.is_for_this_config_dir()
    return own if is_taken or own.path.exists() else plain


def config_dir_flags(settings: Settings) -> list[str]:
    """These also mark a service's file as that config dir's."""
    is_default = settings.claude_dir == settings.home / ".claude"
    return [] if is_default else [f"{_DIR_FLAG}{settings.claude_dir}"]


class Service(abc.ABC):
    manager: str

    def __init__(self, settings: Settings, name: str, path: Path, where_logs_are: str) -> None:
        self._settings, self.name = settings, name
        self.path, self.where_logs_are = path, where_logs_are
        self.private_path = settings.home / ".local/share/sessync" / f"{name}.env"
        """For variables that hold a secret. It is outside ~/.config, which people publish."""

    @abc.abstractmethod
    def render(self, argv: Sequence[str], env: Environment) -> str: ...

    @abc.abstractmethod
    def is_for_this_config_dir(self) -> bool: ...

    @abc.abstractmethod
    def is_active(self) -> bool: ...

    @abc.abstractmethod
    def _is_manager_reachable(self) -> bool: ...

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def _stop(self) -> None: ...

    def has_manager(self) -> bool:
        import shutil

        return bool(shutil.which(self.manager))

    def require_manager(self) -> None:
        if not self.has_manager():
            raise SessyncError(
                f"This host has no {self.manager}. Have your own supervisor run `sessync daemon`."
            )

    def install(self, argv: Sequence[str], env: Environment) -> None:
        """Also restarts a running service, so that it takes up the new file.

        A new file that no manager can hear of is removed, or it would count as a dead service.
        """
        is_new = not self.path.exists()
        if env.private:
            write_file(self.private_path, os.fsencode(env.private_text()))
        write_file(self.path, os.fsencode(self.render(argv, env)))
        if not env.private:
            self.private_path.unlink(missing_ok=True)
        try:
            self._start()
        except SessyncError as error:
            if not is_new or self._is_manager_reachable():
                raise
            self._remove_files()
            raise SessyncError(
                f"{str(error).splitlines()[0]}\nNo service was installed. Run this in a login "
                "session of your own, or have your own supervisor run `sessync daemon`."
            ) from None

    def uninstall(self) -> None:
        self._stop()
        self._remove_files()

    def _remove_files(self) -> None:
        self.path.unlink()
        self.private_path.unlink(missing_ok=True)

    def _ask(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        import subprocess

        command = [self.manager, *arguments]
        return subprocess.run(command, capture_output=True, errors="replace", check=False)

    def _order(self, *arguments: str) -> None:
        if (done := self._ask(*arguments)).returncode:
            raise SessyncError(
                f"`{' '.join(done.args)}` failed: {done.stderr.strip()}\n"
                f"Run this in a login session of your own. The log is in {self.where_logs_are}."
            )


class _Systemd(Service):
    manager = "systemctl"

    def __init__(self, settings: Settings, name: str) -> None:
        config = named_folder(os.environ, "XDG_CONFIG_HOME", settings.home / ".config")
        path = config / "systemd/user" / f"{name}.service"
        super().__init__(settings, name, path, f"`journalctl --user -u {name}`")

    def render(self, argv: Sequence[str], env: Environment) -> str:
        return units.user_unit(argv, env.public, self.private_path if env.private else None)

    def is_for_this_config_dir(self) -> bool:
        text, flags = os.fsdecode(self.path.read_bytes()), config_dir_flags(self._settings)
        if not flags:
            return _DIR_FLAG not in text
        return any(f" {units.unit_argument(flags[0])}{end}" in text for end in " \n")

    def is_active(self) -> bool:
        return self._ask("--user", "is-active", self.path.name).returncode == 0

    def _is_manager_reachable(self) -> bool:
        return self._ask("--user", "daemon-reload").returncode == 0

    def _start(self) -> None:
        self._order("--user", "daemon-reload")
        self._order("--user", "enable", self.path.name)
        self._order("--user", "restart", self.path.name)

    def _stop(self) -> None:
        self._order("--user", "disable", "--now", self.path.name)


class _Launchd(Service):
    manager = "launchctl"

    def __init__(self, settings: Settings, name: str) -> None:
        path = settings.home / "Library/LaunchAgents" / f"{name}.plist"
        super().__init__(settings, name, path, str(settings.home / "Library/Logs" / f"{name}.log"))
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{name}"

    def render(self, argv: Sequence[str], env: Environment) -> str:
        private = self.private_path if env.private else None
        return units.launch_agent(self.name, argv, env.public, Path(self.where_logs_are), private)

    def is_for_this_config_dir(self) -> bool:
        import plistlib

        argv = plistlib.loads(self.path.read_bytes())["ProgramArguments"]
        return [a for a in argv if a.startswith(_DIR_FLAG)] == config_dir_flags(self._settings)

    def is_active(self) -> bool:
        return "state = running" in self._ask("print", self._target).stdout

    def _is_manager_reachable(self) -> bool:
        return self._ask("print", self._domain).returncode == 0

    def _start(self) -> None:
        """``bootout`` returns before the service is gone, and until then ``bootstrap`` fails."""
        was_loaded = self._ask("bootout", self._target).returncode not in _NOT_LOADED
        self._ask("enable", self._target)  # A disabled service can't be loaded either.
        make_folder(Path(self.where_logs_are).parent)
        from sessync.system.threads import retry_until

        retry_until(
            time.monotonic() + (_STOP_SECONDS if was_loaded else 0),
            lambda: self._order("bootstrap", self._domain, str(self.path)),
            lambda _error: True,
            pause=1,
        )

    def _stop(self) -> None:
        self._ask("bootout", self._target)  # Fails if it isn't loaded.
