"""The options that commands share, and the settings and host that follow from them."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sessync.cli import output
from sessync.errors import UsageError

if TYPE_CHECKING:
    from sessync.settings import Settings
    from sessync.sync.local.host import Host

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS = {
    "store": ("URL", "s3://bucket/prefix, or a directory."),
    "claude-dir": ("DIR", "Claude's config dir.  [default: ~/.claude]"),
    "agent-claude-dir": ("DIR", "The same dir as Claude Code sees it, for a sidecar."),
    "config": ("FILE", "The config file."),
    "key-file": ("FILE", "A file that holds the encryption key."),
    "endpoint": ("URL", "The S3 endpoint, for a provider other than AWS."),
    "region": ("NAME", "The S3 region."),
    "profile": ("NAME", "The AWS profile."),
}
_LOGGING = {
    "log-level": ("debug", "info", "warning", "error"),
    "log-format": ("text", "json"),
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would change, and stop.")
code_option = click.option(
    "--code/--no-code",
    default=None,
    help="Apply the session's code to its checkout, or don't, without being asked.",
)
flush_deadline_option = click.option(
    "--flush-deadline",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400, min_open=True),
    default=25,
    show_default=True,
    help="How long the final flush may try.",
)
map_option = click.option(
    "--map", "maps", metavar="FROM=TO", multiple=True, help="A path on another host, and here."
)


def text(flag: str, metavar: str, description: str) -> Callable[[F], F]:
    """An option whose value can't be blank."""
    return click.option(flag, metavar=metavar, callback=not_blank, help=description)


def store_options(command: F) -> F:
    """Add the shared options. They are read through ``settings``, not passed as arguments."""
    for name, choices in reversed(_LOGGING.items()):
        command = click.option(
            f"--{name}",
            type=click.Choice(choices, case_sensitive=False),
            envvar=f"SESSYNC_{name.upper().replace('-', '_')}",
            help="For what goes to stderr.",
            expose_value=False,
            callback=_remember,
        )(command)
    for name, (metavar, description) in reversed(_SETTINGS.items()):
        option = click.option(
            f"--{name}", metavar=metavar, help=description, expose_value=False, callback=_remember
        )
        command = option(command)
    return command


def given_flags() -> dict[str, str]:
    """The shared options that were given, by their Python names."""
    flags: dict[str, str] = click.get_current_context().meta.setdefault(__name__, {})
    return flags


def settings(*, config_may_be_missing: bool = False) -> "Settings":
    """Also sets up logging."""
    from sessync import log
    from sessync.config import load_settings

    flags: dict[str, Any] = dict(given_flags())
    level, style = flags.pop("log_level", "info"), flags.pop("log_format", "text")
    log.configure(level, as_json=style == "json")
    return load_settings(**flags, config_may_be_missing=config_may_be_missing)


def settings_to_record() -> "Settings":
    """For a command that writes its flags to a file. It refuses a key given as its file's path."""
    from sessync.backends.keys import given_key

    given_key(chosen := settings())
    return chosen


def _repeated_flags() -> dict[str, str]:
    """By flag, with paths that hold in any directory."""
    chosen = settings()
    names = ("store", "claude_dir", "key_file")
    paths = {"config": chosen.config_file} | {name: getattr(chosen, name) for name in names}
    given = sorted(given_flags().items())
    return {f"--{name.replace('_', '-')}": str(paths.get(name, value)) for name, value in given}


def flag_words() -> list[str]:
    """The shared options that were given, as arguments for a later run of sessync."""
    return [f"{flag}={value}" for flag, value in _repeated_flags().items()]


def store_flags() -> list[str]:
    """Those that a command which is offered to a person needs, to mean the same store."""
    given = _repeated_flags().items()
    return [word for pair in given if not pair[0].startswith("--log-") for word in pair]


def executable() -> str:
    """This command's path. A symlink is kept, since it outlasts an upgrade of what it points to."""
    return os.path.abspath(sys.argv[0])


def open_host(*, expects_store: bool = False) -> "Host":
    """``expects_store`` warns at the end if there is none, which would only look empty."""
    from sessync.sync.local.host import Host
    from sessync.sync.local.upgrade import restart_advice

    host = Host(settings())
    if advice := restart_advice(host.settings):
        output.warn(advice)

    def warn_if_missing() -> None:
        if expects_store and host.found_no_store:
            output.warn(no_store(host))

    click.get_current_context().call_on_close(warn_if_missing)
    return host


def no_store(host: "Host") -> str:
    disk = ", and that its disk is mounted" if host.directory_store else ""
    return (
        f"There is no store at {host.settings.store}. Check the address{disk}. "
        "`sessync init` or a first `sync` makes a new one."
    )


def parse_maps(host: "Host", maps: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    from sessync.config import parse_rule

    return tuple(parse_rule(rule, host.settings.home) for rule in maps)


def not_blank(_context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """A callback for values that scripts take from variables, which may be unset."""
    if value is not None and not value.strip():
        name = parameter.opts[0] if isinstance(parameter, click.Option) else parameter.name
        raise UsageError(f"{name} is empty. Give it a value, or leave it out.")
    return value


def current_dir() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError("The current directory has been removed. Change to another.") from None


def _remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta.setdefault(__name__, {})[parameter.name] = value
