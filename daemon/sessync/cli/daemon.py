"""``sessync daemon``"""

import asyncio
import os
import re
from dataclasses import replace

import click

from sessync import log
from sessync.cli import options, output
from sessync.config import parse_rule
from sessync.errors import SessyncError, UsageError
from sessync.service.daemon.runtime import Options
from sessync.settings import Settings
from sessync.sync.local.batch import catch_expected


@click.command("daemon")
@click.option("--no-follow", is_flag=True, help="Only mirror; pull nothing.")
@click.option("--listen", metavar="HOST:PORT", help="Serve the HTTP API on TCP too.")
@options.text("--ref", "NAME", "Be the sidecar of this ref's job.")
@options.text("--cwd", "DIR", "With --ref: the agent's directory.")
@options.map_option
@click.option("--force", is_flag=True, help="With --ref: restore even if Claude may be running.")
@options.flush_deadline_option
@options.store_options
def command(
    no_follow: bool,
    listen: str | None,
    ref: str | None,
    cwd: str | None,
    maps: tuple[str, ...],
    force: bool,
    flush_deadline: float,
) -> None:
    """Mirror continuously, and pull other hosts' work for projects that exist here.

    SIGHUP reloads the config. SIGTERM and Ctrl-C flush, and exit status 0 then means that every
    change is in the store.
    """
    from sessync.service.daemon.process import Daemon

    context = click.get_current_context()

    def load() -> Settings:
        with context.scope(cleanup=False):  # A reload calls this from another thread.
            settings = options.settings()
        rules = (parse_rule(rule, settings.home) for rule in maps)
        return replace(settings, remap=(*rules, *settings.remap), may_prompt=False)

    def serve() -> None:
        if bool(ref) != bool(cwd):
            raise UsageError(
                "--ref and --cwd go together: the ref's name, and the agent's directory."
            )
        if force and not ref:
            raise UsageError("--force goes with --ref. A follower never touches a live session.")
        chosen = Options(
            follow=not no_follow,
            listen=None if listen is None else _address(listen),
            token=None if listen is None else _token(),
            ref=ref,
            cwd=cwd,
            force=force,
            flush_deadline=flush_deadline,
        )
        asyncio.run(Daemon(load, chosen).run())

    if error := catch_expected(serve):
        _report(error)
    output.exit_now(error.exit_code if error else 0)


def _report(error: SessyncError) -> None:
    """The last line is a log event too, where a program reads the log."""
    if options.given_flags().get("log_format") == "json":
        log.configure("error", as_json=True)
        log.error("stopped by an error", error=str(error), exit_code=error.exit_code)
    else:
        output.say(f"sessync: {error}")


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(
        r"(?:\[([\w:.%]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*)):(\d{1,5})", text.strip()
    )
    if not match or int(match[3]) > 0xFFFF:
        raise UsageError(
            f"--listen must be HOST:PORT, such as 127.0.0.1:9477 or 0.0.0.0:9477, not {text!r}."
        )
    return match[1] or match[2], int(match[3])


def _token() -> str | None:
    token = os.environ.get("SESSYNC_TOKEN")
    if token is not None and not token.strip():
        raise UsageError("SESSYNC_TOKEN is empty. Give it a value, or leave it out.")
    return token and token.strip()
