"""``sessync resume``"""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import click

from sessync.claude.arguments import Arguments
from sessync.cli import options, output
from sessync.cli.hooks import executable
from sessync.cli.list import print_sessions
from sessync.cli.restore import report
from sessync.errors import NoSuchSessionError, StoreUnavailableError, UsageError
from sessync.remap.placement import real
from sessync.service.agent import command_line, resume
from sessync.service.agent.resume import Resumable
from sessync.store.objects import SessionObjects
from sessync.sync import find as finding
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, restore

_PICKER_ROWS = 20


class _WithClaudeArguments(click.Command):
    """click would take the first argument after ``--`` for the id."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.params["passed_on"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command("resume", cls=_WithClaudeArguments)
@click.argument("session_id", metavar="[ID] [-- ARGS]", required=False, callback=options.not_blank)
@options.text("--ref", "NAME", "Fork this ref's session.")
@click.option("--in-place", is_flag=True, help="With --ref: continue it, so that CI hears it too.")
@options.text("--cwd", "DIR", "The project's place here.")
@options.map_option
@click.option("--force", is_flag=True, help="Go on where it can't be known if Claude is running.")
@options.store_options
def command(
    session_id: str | None,
    ref: str | None,
    in_place: bool,
    cwd: str | None,
    maps: tuple[str, ...],
    force: bool,
    passed_on: list[str],
) -> None:
    """Fetch a session's newest state, then become `claude --resume` in its directory.

    Without an id, pick from this project's sessions on all hosts. ARGS go to claude.
    """
    if session_id and ref:
        raise UsageError("Give an ID or --ref, not both. Arguments for claude go after --.")
    if in_place and not ref:
        raise UsageError("--in-place goes with --ref.")
    given = Arguments.parse(passed_on)
    if given.chooser == "--resume":
        raise UsageError("sessync passes --resume itself. Give the id before the --.")
    claude, host = command_line.find_program("claude"), options.open_host()
    current, rules = options.current_dir(), options.parse_maps(host, maps)
    request = Request(host.locator(rules=rules, current=Path(current)), cwd, force=force)
    if ref:
        session = _restore(host, resume.ref_objects(host, ref, in_place=in_place), request)
    elif session_id:
        session = _by_id(host, session_id, request)
    else:
        try:
            picked = _pick(host, cwd or current, rules)
        except StoreUnavailableError as error:
            output.warn(f"{error}\nClaude's own picker shows the sessions on this host.")
            _become(host, [claude, *given.rest, "--resume"], cwd or current)
        session = _by_id(host, picked, replace(request, cwd=cwd or current))
    place = session.cwd or current
    if not os.path.isdir(place):
        raise UsageError(f"{place} doesn't exist here. Create it, or choose a place with --cwd.")
    note = command_line.note_arguments(
        host.settings, executable(), session.transcript, place, given
    )
    _become(host, [claude, *note, "--resume", session.id, *given.rest], place)


def _by_id(host: Host, text: str, request: Request) -> Resumable:
    try:
        found = finding.resolve(host, text)
        restored = _restore(host, found.objects, request)
    except (StoreUnavailableError, NoSuchSessionError) as error:
        if (local := resume.local_copy(host, text)) is None:
            raise
        if isinstance(error, StoreUnavailableError):
            output.warn(f"{error}\nResuming this host's copy, which may be behind.")
        return replace(local, cwd=real(request.cwd)) if request.cwd else local
    is_sibling = found.local_id != found.objects.id
    return (resume.local_copy(host, found.local_id) if is_sibling else None) or restored


def _restore(host: Host, objects: SessionObjects, request: Request) -> Resumable:
    with output.progress(host, "Restoring"):
        result = restore(host, objects, request)
    report(result)
    return Resumable.of(result)


def _pick(host: Host, cwd: str, rules: tuple[tuple[str, str], ...]) -> str:
    if not sys.stdin.isatty():
        raise UsageError(
            "The picker needs a terminal. Give an id, which `sessync list --cwd .` shows."
        )
    cards = finding.list_sessions(host, finding.Query(cwd, rules, limit=_PICKER_ROWS))
    if not cards:
        raise NoSuchSessionError(
            "The store has no session for this project. `sessync list` shows all projects, and "
            "`sessync resume ID --cwd .` resumes any session here."
        )
    print_sessions(cards, numbered=True)
    number: int = click.prompt("Resume", 1, type=click.IntRange(1, len(cards)), err=True)
    return cards[number - 1].id


def _become(host: Host, argv: list[str], cwd: str) -> NoReturn:
    with_key = resume.hooks_need_the_key(host)
    if with_key:
        output.warn(
            "The key stays in Claude's environment, since the installed hooks have no other. "
            "Save it with `sessync key show | sessync key import` to keep it out."
        )
    env = command_line.child_environment(host.settings, with_key=with_key)
    os.chdir(cwd)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], argv, env | {"PWD": os.getcwd()})
