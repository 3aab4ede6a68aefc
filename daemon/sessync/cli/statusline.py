"""``sessync statusline``"""

import sys

import click

from sessync.cli import options, output
from sessync.errors import UsageError
from sessync.service.agent.status_line import line_for


@click.group("statusline", invoke_without_command=True)
@options.store_options
@click.pass_context
def command(context: click.Context) -> None:
    """Print the state of the session that Claude Code describes on stdin.

    It reads local state alone. Your own status line's script can call it too.
    """
    if context.invoked_subcommand:
        return
    if (line := line_for(sys.stdin, options.settings)) is None:
        raise UsageError(
            "This command takes Claude Code's status line data on stdin. "
            "`sessync statusline install` sets that up."
        )
    click.echo(line)


@command.command("install")
@options.dry_run_option
@options.store_options
def install(dry_run: bool) -> None:
    """Make it Claude's status line, unless you have one."""
    from sessync.claude.hook_settings import SettingsFile, status_line_command
    from sessync.system.files import rewrite

    file = SettingsFile(options.settings_to_record().claude_dir)
    line = status_line_command(options.executable(), options.flag_words())
    if file.has_own_status_line:
        raise UsageError(
            f"{file.path} has a status line of yours, which was left alone. Have it pass its "
            "input to `sessync statusline`, and print the answer."
        )
    if (data := file.with_status_line(line)) is None:
        output.say(f"The status line is already in {file.path}.")
    elif dry_run:
        output.say(f"Would have {file.path} run this for the status line:\n  {line}")
    else:
        rewrite(file.path, data)
        output.say(f"Installed the status line in {file.path}.")


@command.command("uninstall")
@options.dry_run_option
@options.store_options
def uninstall(dry_run: bool) -> None:
    """Remove sessync's status line, and no other."""
    from sessync.claude.hook_settings import SettingsFile
    from sessync.system.files import rewrite

    file = SettingsFile(options.settings().claude_dir)
    if (data := file.with_status_line(None)) is None:
        output.say(f"{file.path} doesn't have sessync's status line.")
    elif dry_run:
        output.say(f"Would remove the status line from {file.path}.")
    else:
        rewrite(file.path, data)
        output.say(f"Removed the status line from {file.path}.")
