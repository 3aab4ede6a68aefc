"""The parts that ``sessync init`` offers once the store works."""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping

import click
import msgspec

from sessync.claude.hook_settings import EVENTS, SettingsFile
from sessync.cli import hooks, output, service, shell_init
from sessync.errors import SessyncError, UsageError
from sessync.ops import init
from sessync.service.setup import shell
from sessync.service.setup.confirm import daemon_status
from sessync.service.setup.managers import ServiceState, service_state
from sessync.settings import Settings
from sessync.sync.local.batch import catch_expected

_NO_MANAGER = (
    "This host has no systemd or launchd, so no service is offered. The hooks and the shell "
    "function work without one."
)


class _Part(msgspec.Struct, frozen=True):
    name: str
    question: str
    is_there: Callable[[], bool]
    install: Callable[[], object]
    obstacle: str = ""
    """Why it isn't offered on this host."""


def offer(
    settings: Settings, answers: Mapping[str, bool | None], *, is_changed: bool, dry_run: bool
) -> set[str]:
    """Install each part that a flag or a person asks for, and return the names of those.

    ``is_changed`` says that a running service has an old config. A part that fails stops no other,
    and fails the command at the end.
    """
    may_ask = sys.stdin.isatty() and not dry_run
    installed, failed = set[str](), dict[str, SessyncError]()

    def settle(part: _Part) -> None:
        wanted = answers[part.name]
        if wanted is None and may_ask and part.obstacle:
            output.say(part.obstacle)
        elif wanted is None and may_ask:
            if part.is_there():
                installed.add(part.name)
            else:
                wanted = click.confirm(part.question, default=True, err=True)
        if wanted:
            part.install()
            installed.add(part.name)

    for part in _parts(settings, is_changed=is_changed, dry_run=dry_run):
        if error := catch_expected(functools.partial(settle, part)):
            output.warn(str(error))
            failed[part.name] = error
    if failed:
        flags = " ".join(f"--{name}" for name in failed)
        worst = max(failed.values(), key=lambda error: error.exit_code)
        raise type(worst)(f"The rest is set up. Correct that, then run `sessync init {flags}`.")
    return installed


def _parts(settings: Settings, *, is_changed: bool, dry_run: bool) -> Iterator[_Part]:
    context, state = click.get_current_context(), service_state(settings)
    saved_code = init.saves_code(settings)

    def save_code() -> None:
        if not dry_run:
            init.write_config(settings, {"code": "true"})
        output.say(f"{'Would set' if dry_run else 'Set'} `code: true` in {settings.config_file}.")

    yield _Part(
        "code",
        "Store uncommitted work and unpushed commits too, so that other hosts can take them?",
        lambda: saved_code,
        save_code,
    )
    is_changed |= init.saves_code(settings) != saved_code
    yield _Part(
        "service",
        "Mirror in the background, as a service that starts at each login?",
        lambda: state is ServiceState.ACTIVE and not is_changed and bool(daemon_status(settings)),
        lambda: context.invoke(service.install, dry_run=dry_run),
        _NO_MANAGER if state is ServiceState.UNSUPPORTED else "",
    )
    yield _Part(
        "hooks",
        "Add hooks to Claude Code, which send each turn and show any trouble?",
        lambda: SettingsFile(settings.claude_dir).installed().keys() >= set(EVENTS),
        lambda: context.invoke(hooks.install, dry_run=dry_run),
    )
    name = shell.users_shell(os.environ)
    unknown = "$SHELL is none of bash, zsh and fish, so there is no `claude` function for it."

    def install_function() -> None:
        if name is None:
            raise UsageError(unknown)
        shell_init.install_function(name, dry_run=dry_run)

    yield _Part(
        "shell",
        f"Add a `claude` function to {name}, which fetches before --continue and --resume?",
        lambda: shell.StartupFile(name or "", settings.home, os.environ).has_function,
        install_function,
        "" if name else unknown,
    )
