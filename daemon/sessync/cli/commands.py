"""The ``sessync`` command. Each subcommand is imported only when it runs."""

import gc
import importlib
import os
import sys

import click

from sessync import __version__
from sessync.backends.s3 import crt
from sessync.cli import output
from sessync.cli.options import store_options
from sessync.errors import SessyncError
from sessync.system import interrupts

# Listed here so that --help imports none of them. Each is `command` in the module of its name.
_SECTIONS = {
    "Mirror and resume": {
        "daemon": "Mirror continuously, and pull other hosts' work.",
        "sync": "Mirror once and exit.",
        "restore": "Bring stored sessions to this host.",
        "resume": "Restore a session, then resume it in Claude Code.",
        "run": "Restore, mirror while a command runs, and flush.",
        "code": "See, apply or take back another host's code.",
    },
    "Stored sessions": {
        "list": "List them, newest first.",
        "refs": "List the names that jobs have given them.",
        "search": "Find text in any of them.",
        "show": "Print one's details and conversation.",
        "history": "Draw one's branches and versions.",
        "rename": "Give one a title.",
        "tag": "Give one a tag.",
        "fork": "Copy one under a new id.",
        "settle": "Choose which side of a fork has the id.",
        "delete": "Remove one, a ref or a tenant from the store.",
        "ui": "Browse them in a local web page.",
    },
    "Upkeep": {
        "check": "Read and verify all stored data.",
        "copy": "Copy the whole store: back up, migrate or change the key.",
        "usage": "Show stored bytes by project, ref and tenant.",
        "compact": "Merge small objects into packs.",
        "prune": "Remove sessions that have long been inactive.",
    },
    "Set-up": {
        "init": "Set up this host: the store, service, hooks and shell function.",
        "key": "Show, import or make an encryption key.",
        "status": "Show what needs doing, and how the sync stands.",
        "doctor": "Check the set-up, and name remedies.",
        "service": "Install the daemon as a user service.",
        "hooks": "Install or remove Claude Code hooks.",
        "shell-init": "Print a `claude` function that fetches before it resumes.",
        "statusline": "Print a session's state, for Claude's status line.",
    },
}
_HIDDEN = ("fetch",)
_EXIT_STATUS = """\b
Exit status: 0 done; 1 other failure; 2 usage or config; 3 no such session;
4 store unreachable or access denied; 5 the session is live;
6 damaged data, or a wrong or missing key; 7 work in the checkout is in the way."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in _SECTIONS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*self.list_commands(ctx), *_HIDDEN):
            return None
        # Imports allocate much and free nothing, so collecting meanwhile is wasted time.
        gc.disable()
        from sessync.system.allocator import use_one_heap

        use_one_heap()
        module = importlib.import_module(f"sessync.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, text in commands.items()])


@click.group(
    "sessync",
    cls=_Commands,
    epilog=_EXIT_STATUS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="sessync")
@store_options
def cli() -> None:
    """Mirror Claude Code sessions to object storage, and resume them on any host.

    These options may also follow the command.
    """


def main() -> None:
    interrupts.repeat_ctrl_c()
    crt.hide_unless_needed()
    try:
        _run()
    except SystemExit as ending:
        if interrupts.stop_repeating():
            output.exit_now(ending.code if isinstance(ending.code, int) else 1)
        gc.freeze()  # Collecting what is about to go anyway is a tenth of a short command.
        raise


def _run() -> None:
    try:
        cli()
    except SessyncError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}. Check permissions and free space.", 1)


def _fail(message: str, status: int) -> None:
    output.say(f"sessync: {message}")
    sys.exit(status)
