"""``sessync hooks``, and the entry points that the installed hooks call."""

import sys

import click

from sessync.claude.hook_settings import EVENTS, SettingsFile, hook_command
from sessync.cli import options, output
from sessync.service.agent import hooks
from sessync.system.files import rewrite


@click.group("hooks")
@options.store_options
def command() -> None:
    """Install or remove Claude Code hooks."""


@command.command("install")
@options.dry_run_option
@options.store_options
def install(dry_run: bool) -> None:
    """Add sessync's hooks to Claude's settings.json, keeping all else in it.

    They flush after each turn, catch a window up when its session has gone on elsewhere, and say
    inside Claude what is wrong. Options given here, such as --config, are given to the hooks too.
    """
    file = SettingsFile(options.settings_to_record().claude_dir)
    line = hook_command(options.executable(), options.flag_words())
    if (data := file.with_command(line)) is None:
        output.say(f"The hooks are already in {file.path}.")
    elif dry_run:
        output.say(f"Would have {file.path} run this on {', '.join(EVENTS)}:\n  {line}")
    else:
        rewrite(file.path, data)
        output.say(f"Installed the hooks in {file.path}.")
    if file.hooks_are_disabled:
        output.warn('That file has "disableAllHooks", so they won\'t run until you remove it.')


@command.command("uninstall")
@options.dry_run_option
@options.store_options
def uninstall(dry_run: bool) -> None:
    """Remove sessync's hooks, and nothing else."""
    file = SettingsFile(options.settings().claude_dir)
    if (data := file.with_command(None)) is None:
        output.say(f"{file.path} has none of sessync's hooks.")
    elif dry_run:
        output.say(f"Would remove the hooks from {file.path}.")
    else:
        rewrite(file.path, data)
        output.say(f"Removed the hooks from {file.path}.")


@command.command("handle", hidden=True)
@options.store_options
def handle() -> None:
    """Answer the hook event on stdin."""
    flags = [f"--{name.replace('_', '-')}={text}" for name, text in options.given_flags().items()]
    flusher = [options.executable(), "hooks", "flush", *flags]
    if reply := hooks.answer(sys.stdin.buffer.read(), options.settings, flusher):
        output.print_json(reply)
    output.exit_now(0)


@command.command("flush", hidden=True)
@click.argument("session_id")
@options.store_options
def flush(session_id: str) -> None:
    """Send one session, and keep a failure for `sessync status`."""
    hooks.flush_quietly(options.settings(), session_id)
