"""``sessync resume``"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click
from msgspec.structs import replace

from sessync.claude.arguments import Arguments
from sessync.cli import code_offer, options, output
from sessync.cli.list import print_sessions
from sessync.cli.restore import report
from sessync.errors import NoSuchSessionError, SessyncError, StoreUnavailableError, UsageError
from sessync.ops.choice import Chooser
from sessync.ops.fetch import PICKER_ROWS, is_uuid
from sessync.ops.fork import fork
from sessync.ops.restore import news_of
from sessync.remap.placement import real
from sessync.service.agent import command_line, notices, resume
from sessync.service.agent.resume import Resumable
from sessync.store.objects import SessionObjects
from sessync.sync import find as finding
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, restore


class _WithClaudeArguments(click.Command):
    """click would take the first argument after ``--`` for the id."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.params["passed_on"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command("resume", cls=_WithClaudeArguments)
@click.argument(
    "session_id", metavar="[SESSION] [-- ARGS]", required=False, callback=options.not_blank
)
@options.text("--ref", "NAME", "Fork this ref's session.")
@click.option("--in-place", is_flag=True, help="With --ref: continue it, so that CI hears it too.")
@options.text("--cwd", "DIR", "The project's place here.")
@options.map_option
@click.option("--force", is_flag=True, help="Go on where it can't be known if Claude is running.")
@options.code_option
@options.store_options
def command(
    session_id: str | None,
    ref: str | None,
    in_place: bool,
    cwd: str | None,
    maps: tuple[str, ...],
    force: bool,
    code: bool | None,
    passed_on: list[str],
) -> None:
    """Fetch a session's newest state, then become `claude --resume` in its directory.

    SESSION is an id, the start of one, or the name of one of this project's sessions. Without it,
    pick from this project's sessions on all hosts. ARGS go to claude.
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
    interactive = given.is_interactive(in_terminal=sys.stdout.isatty())
    start = _Start(host, cwd or current, interactive, code)
    if ref:
        session = start.by_ref(ref, request, in_place=in_place)
    elif session_id:
        session = start.by_name_or_id(session_id, request)
    else:
        try:
            picked = _pick(host, cwd or current, rules)
        except StoreUnavailableError as error:
            start.warn(f"{error}\nClaude's own picker shows the sessions on this host.")
            own = start.own_arguments(None, cwd or current, given)
            _become(host, [claude, *own, *given.rest, "--resume"], cwd or current)
        session = start.by_id(picked, replace(request, cwd=cwd or current))
    place = session.cwd or current
    if not os.path.isdir(place):
        raise UsageError(f"{place} doesn't exist here. Create it, or choose a place with --cwd.")
    own = start.own_arguments(session.transcript, place, given)
    _become(host, [claude, *own, "--resume", session.id, *given.rest], place)


class _Start:
    """Gets a session ready, and keeps what it tells the person, for Claude to show again."""

    def __init__(self, host: Host, project: str, interactive: bool, code: bool | None) -> None:
        self._host, self._project, self._interactive = host, project, interactive
        self._code = code
        self._said: list[str] = []

    def by_ref(self, ref: str, request: Request, *, in_place: bool) -> Resumable:
        """The ref's own session, or else a new copy of it that the ref doesn't know of."""
        found = finding.resolve(self._host, finding.ByRef(ref))
        own = found if in_place else finding.resolve(self._host, fork(self._host, found))
        return self._restore(own.objects, request, found.objects.id)

    def by_name_or_id(self, text: str, request: Request) -> Resumable:
        """A name goes before the start of an id, since Claude Code knows only names."""
        if is_uuid(text.strip()):
            return self.by_id(text, request)
        chooser = Chooser(self._host, self._project, request.locator, interactive=self._interactive)
        try:
            named = resume.id_named(chooser, text, asks_store=True)
        except StoreUnavailableError as error:
            named = resume.id_named(chooser, text, asks_store=False)
            return self._local(named or text, request, error)
        if named:
            return self.by_id(named, replace(request, cwd=self._project))
        try:
            return self.by_id(text, request)
        except NoSuchSessionError as error:
            raise NoSuchSessionError(f"{error} Nor has one of this project that name.") from None

    def by_id(self, text: str, request: Request) -> Resumable:
        try:
            found = finding.resolve(self._host, text)
            request = replace(request, side=found.local_id)
            restored = self._restore(found.objects, request, found.objects.id)
        except (StoreUnavailableError, NoSuchSessionError) as error:
            return self._local(text, request, error)
        is_sibling = found.local_id != found.objects.id
        return (resume.local_copy(self._host, found.local_id) if is_sibling else None) or restored

    def warn(self, message: str) -> None:
        output.warn(message)
        self._said.append(message)

    def own_arguments(self, transcript: Path | None, place: str, given: Arguments) -> list[str]:
        """Leave what was said for Claude to show, and return the arguments that it needs."""
        settings = self._host.settings
        if self._interactive:
            notices.leave(settings, place, self._said)
        hook = command_line.one_off_hook(options.executable(), options.flag_words())
        return command_line.note_arguments(settings, hook, transcript, place, given)

    def _restore(self, objects: SessionObjects, request: Request, code_of: str) -> Resumable:
        host, code = self._host, self._code
        with output.progress(host, "Restoring"):
            result = restore(host, objects, request)
        report(code_offer.without_checkout_warning(result) if code else result)
        self._said += [*news_of(result), *result.warnings]
        for warning in command_line.task_warnings() if result.changed else ():
            self.warn(warning)
        self._said += code_offer.bring(host, result, code, session=code_of)
        return Resumable(result.id, result.cwd, Path(result.transcript))

    def _local(self, text: str, request: Request, error: SessyncError) -> Resumable:
        """This host's copy of a session that the store didn't give."""
        if (local := resume.local_copy(self._host, text)) is None:
            raise error
        if isinstance(error, StoreUnavailableError):
            self.warn(f"{error}\nResuming this host's copy, which may be behind.")
        return replace(local, cwd=real(request.cwd)) if request.cwd else local


def _pick(host: Host, cwd: str, rules: tuple[tuple[str, str], ...]) -> str:
    if not sys.stdin.isatty():
        raise UsageError(
            "The picker needs a terminal. Give an id, which `sessync list --cwd .` shows."
        )
    cards = finding.list_sessions(host, finding.Query(cwd, rules, limit=PICKER_ROWS))
    if not cards:
        raise NoSuchSessionError(
            "The store has no session for this project. `sessync list` shows all projects, and "
            "`sessync resume ID --cwd .` resumes any session here."
        )
    print_sessions(cards, numbered=True, forks=CatalogCache(host).forks_of(cards))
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
