"""``sessync fetch``, which the shell function runs before it starts Claude Code.

A person waits for it, so it imports little until it knows that no daemon will do the work.
"""

import contextlib
import dataclasses
import os
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

from sessync.claude.arguments import Arguments, Wanted
from sessync.cli import options, output
from sessync.errors import SessionLiveError, SessyncError
from sessync.service import client
from sessync.settings import Settings
from sessync.system.threads import spawn

if TYPE_CHECKING:
    from sessync.ops.fetch import Fetched
    from sessync.sync.local.host import Host

_INTERRUPTED = 130
_STALE = "Claude starts with this host's copy, which may be behind."


@click.command("fetch")
@click.argument("args", metavar="-- ARGS", nargs=-1, type=click.UNPROCESSED)
@click.option("--terminal/--piped", default=True, help="Where Claude's output goes.")
@options.code_option
@options.store_options
def command(args: tuple[str, ...], terminal: bool, code: bool | None) -> None:
    """Bring what `claude ARGS` would resume. Prints an argument to add to them, if any."""
    try:
        given = Arguments.parse(args)
        if wanted := given.wanted(options.current_dir(), in_terminal=terminal):
            _prepare(options.settings(), wanted, code)
    except (KeyboardInterrupt, click.Abort):
        output.exit_now(_INTERRUPTED)
    output.exit_now(0)


def _prepare(settings: Settings, wanted: Wanted, code: bool | None) -> None:
    fetching = spawn("fetch", lambda: _fetch(settings, wanted))
    from sessync.service.agent import command_line, notices  # While the store is asked.

    reply = _within_time(settings, fetching)
    warnings = reply["warnings"] + (command_line.task_warnings() if reply.get("changed") else [])
    for line in reply.get("news", ()):
        output.say(f"sessync: {line}")
    for line in warnings:
        output.say(f"sessync: warning: {line}")
    about_code = _offer_code(settings, wanted, reply, code)
    if wanted.interactive:
        notices.leave(settings, wanted.cwd, [*reply.get("news", ()), *warnings, *about_code])
    transcript = Path(reply["transcript"]) if reply.get("transcript") else None
    may_be_any = wanted.interactive and not wanted.continues and not transcript
    if command_line.needs_hook(settings, wanted.cwd, transcript, may_be_any=may_be_any):
        hook = command_line.one_off_hook(options.executable(), options.flag_words())
        click.echo(os.fsencode(command_line.plugin_argument(settings, hook)))


def _offer_code(
    settings: Settings, wanted: Wanted, reply: dict[str, Any], code: bool | None
) -> list[str]:
    """Apply the session's code or say that it waits, and return what was said.

    It has no time limit, since a person may be asked and an apply is best not cut short.
    """
    waiting, said = reply.get("code"), list[str]()
    how = settings.code_apply if code is None else "always" if code else "never"
    if code and not reply.get("id"):
        said = ["warning: No session was fetched, so neither was code. Try `sessync code apply`."]
    elif code or (waiting and (how == "always" or (how == "ask" and _has_keyboard(wanted)))):
        try:
            return _bring_code(settings, wanted, code)
        except SessyncError as error:
            said = [f"warning: {error}"]
    elif waiting:
        said = [waiting]
    for line in said:
        output.say(f"sessync: {line}")
    return said


def _has_keyboard(wanted: Wanted) -> bool:
    """Make the terminal our stdin. The function keeps its own for Claude, which may be a pipe."""
    with contextlib.suppress(OSError):
        return wanted.interactive and os.dup2(os.open("/dev/tty", os.O_RDONLY), 0) == 0
    return False


def _bring_code(settings: Settings, wanted: Wanted, code: bool | None) -> list[str]:
    from sessync.cli import code_offer

    # The session is here by now. This tells where it is, and where it was last written.
    host, fetched = _fetch_here(settings, wanted)
    for result in fetched.restored:
        return code_offer.bring(host, result, code, start=wanted.cwd)
    return []


def _within_time(settings: Settings, fetching: Future[dict[str, Any]]) -> dict[str, Any]:
    """The outcome, in which a failure is a warning."""
    try:
        return fetching.result(settings.fetch_seconds)
    except TimeoutError:
        problem = (
            f"Fetching took over {settings.fetch_seconds:g} s. `sessync resume` waits for longer."
        )
    except SessionLiveError as error:
        problem = str(error)
    except SessyncError as error:
        problem = f"Nothing was fetched: {error}"
    return {"warnings": [f"{problem} {_STALE}"]}


def _fetch(settings: Settings, wanted: Wanted) -> dict[str, Any]:
    # A daemon may be an older one, or lack credentials that this shell has.
    with contextlib.suppress(SessyncError):
        body, patience = structs.asdict(wanted), 2 * settings.fetch_seconds
        if reply := client.call(settings, "POST", "/v1/fetch", body, patience):
            return reply
    return _fetch_here(settings, wanted)[1].as_json()


def _fetch_here(settings: Settings, wanted: Wanted) -> "tuple[Host, Fetched]":
    from sessync.ops.fetch import fetch_for_shell
    from sessync.service.threads import explained
    from sessync.sync.local.host import Host

    host = Host(dataclasses.replace(settings, may_prompt=False))
    return host, explained(lambda: fetch_for_shell(host, wanted))
