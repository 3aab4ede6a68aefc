"""``sessync shell-init``"""

import os

import click

from sessync.cli import options, output
from sessync.service.setup import shell


@click.command("shell-init")
@click.argument(
    "name", metavar="[bash|zsh|fish]", required=False, type=click.Choice(shell.SHELLS, False)
)
@click.option(
    "--install/--uninstall",
    default=None,
    help="Add a line to the shell's start-up file that does this, or remove it.",
)
@options.dry_run_option
@options.store_options
def command(name: str | None, install: bool | None, dry_run: bool) -> None:
    """Print a `claude` function that fetches the newest session before --continue or --resume.

    \b
    bash and zsh:  eval "$(sessync shell-init bash)"
    fish:          sessync shell-init fish | source

    Without a name, it is for $SHELL. Options given here, such as --config, go to the function.
    """
    if install is None:
        flags = options.flag_words() if options.given_flags() else []
        code = shell.function(name or _own_shell(), options.executable(), flags)
        click.echo(os.fsencode(code), nl=False)
    elif install:
        install_function(name or _own_shell(), dry_run=dry_run)
    else:
        _uninstall([name] if name else list(shell.SHELLS), dry_run=dry_run)


def install_function(name: str, *, dry_run: bool) -> None:
    file = shell.StartupFile(name, options.settings_to_record().home, os.environ)
    executable, flags = options.executable(), options.flag_words()
    if dry_run:
        output.say(f"Would end {file.path} with:\n  {file.line(executable, flags)}")
    elif file.install(executable, flags):
        output.say(f"Added the `claude` function to {file.path}. New shells have it.")
    else:
        output.say(f"The `claude` function is already in {file.path}.")


def _uninstall(names: list[str], *, dry_run: bool) -> None:
    home = options.settings().home
    files = [shell.StartupFile(name, home, os.environ) for name in names]
    if not any(file.has_function for file in files):
        output.say(f"The function is not in {', '.join(str(file.path) for file in files)}.")
    for file in files:
        if file.executable and dry_run:
            output.say(f"Would remove the function from {file.path}.")
            continue
        if file.uninstall():
            output.say(f"Removed the function from {file.path}. Open shells keep it.")
        if file.has_function:
            output.warn(f"{file.path} has a `shell-init` line of your own. Remove it by hand.")


def _own_shell() -> str:
    if name := shell.users_shell(os.environ):
        return name
    raise click.UsageError("$SHELL is none of bash, zsh and fish. Name one of them.")
