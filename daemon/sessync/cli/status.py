"""``sessync status``"""

import shlex
from collections.abc import Iterator

import click
import msgspec

from sessync.cli import options, output
from sessync.cli.sides import settle_command, side_lines
from sessync.errors import SessyncError
from sessync.ops.attention import Unplaced
from sessync.ops.status import Status, read_status
from sessync.service import client
from sessync.settings import Settings
from sessync.sync.pull.places import not_followed
from sessync.text import age, clip, counted, first_lines, plain, short_id

_LISTED = 10
_OF_A_PROJECT = 3
_LABEL_WIDTH = 14
_TITLE_CHARS = 50
_Rows = Iterator[tuple[str, str]]


@click.command("status")
@options.json_option
@options.store_options
def command(as_json: bool) -> None:
    """Show what needs doing, and then how the sync stands. It doesn't ask the store."""
    host = options.open_host()
    status, running = read_status(host), _daemon_runs(host.settings)
    status.warnings.extend(() if running else client.daemons_on_other_stores(host.settings))
    if as_json:
        output.print_json({**msgspec.structs.asdict(status), "daemon": running})
        return
    to_do = [
        *_failing(status),
        *(() if running else _unsent(status, "Send it with: sessync sync")),
        *_forks(status),
        *_behind(status),
        *_unplaced(status),
        *_warnings(status),
    ]
    if to_do:
        _print(to_do)
    else:
        click.echo("Nothing needs doing." if running else "Nothing is known to need doing.")
    click.echo()
    _print(list(_standing(status, running, follows=host.settings.follow)))


def _daemon_runs(settings: Settings) -> bool:
    try:
        return client.call(settings, "GET", "/healthz", timeout=2) is not None
    except SessyncError:
        return True  # It listens, but is slow or unwell.


def _print(rows: list[tuple[str, str]]) -> None:
    shown = None
    for label, text in rows:
        click.echo(f"{'' if label == shown else label:<{_LABEL_WIDTH}}{plain(text)}")
        shown = label


def _failing(status: Status) -> _Rows:
    """Subjects that share a cause are listed under it."""
    causes: dict[str, list[str]] = {}
    for subject, failure in status.failing.items():
        causes.setdefault(failure.message, []).append(subject)
    for message, subjects in list(causes.items())[:_LISTED]:
        yield "Failing", message
        names = [_named(status, subject) or "the store" for subject in subjects]
        yield from (("Failing", f"  {line}") for line in first_lines(names, _LISTED))
    if len(causes) > _LISTED:
        yield "Failing", f"and {len(causes) - _LISTED} more, which --json lists"


def _unsent(status: Status, remedy: str = "") -> _Rows:
    if status.unsent:
        sessions = counted(len(status.unsent), "session")
        yield "Unsent", f"{output.size(status.unsent_bytes)} in {sessions}"
        lines = [f"{_named(status, item.id)}  {output.size(item.bytes)}" for item in status.unsent]
        yield from (("Unsent", f"  {line}") for line in first_lines(lines, _LISTED))
    if status.unsent_memory:
        yield "Unsent", f"the memory of {counted(status.unsent_memory, 'project')}"
    if remedy and (status.unsent or status.unsent_memory):
        yield "Unsent", remedy


def _forks(status: Status) -> _Rows:
    for session_id, sides in status.sides.items():
        yield "Forks", f"{_named(status, session_id)} has {len(sides)} sides here"
        ids = [short_id(side.id) for side in sides]
        lines = side_lines(sides, indent=_LABEL_WIDTH + 4 + max(map(len, ids)))
        yield from (("Forks", f"  {name}  {line}") for name, line in zip(ids, lines, strict=True))
        yield "Forks", f"  To choose: {settle_command(short_id(session_id), sides)}"


def _behind(status: Status) -> _Rows:
    for session in status.behind:
        news = f"has gone on at {session.host or 'another host'}"
        news = "was settled for another side" if session.is_set_aside else news
        yield "Behind", f"{_named(status, session.id)} {news}. Close it here, and it catches up"


def _unplaced(status: Status) -> _Rows:
    projects: dict[tuple[str, str, str], list[Unplaced]] = {}
    for session in status.no_place:
        projects.setdefault((session.project, session.host, session.reason), []).append(session)
    for (project, host, reason), sessions in list(projects.items())[:_LISTED]:
        yield "No place", f"{counted(len(sessions), 'session')} from {project} on {host}"
        lines = [f"{_titled(s.id, s.title)}  {age(s.updated)}" for s in sessions]
        yield from (("No place", f"  {line}") for line in first_lines(lines, _OF_A_PROJECT))
        yield from [("No place", f"  {reason}")] if reason else []
        restore = f"sessync restore {shlex.quote(short_id(sessions[0].id))} --cwd ."
        yield "No place", f"  In its folder here, run: {restore}"
    if len(projects) > _LISTED:
        yield "No place", f"and those of {len(projects) - _LISTED} more, which --json lists"


def _warnings(status: Status) -> _Rows:
    said = {not_followed(session.id, session.reason) for session in status.no_place}
    yield from (("Warnings", warning) for warning in status.warnings if warning not in said)


def _standing(status: Status, running: bool, *, follows: bool) -> _Rows:
    yield "Store", status.store
    yield "Claude dir", f"{status.claude_dir} ({counted(status.sessions, 'session')} known)"
    if running:
        yield "Daemon", "running" if follows else "running, and set not to follow other hosts"
    else:
        yield "Daemon", "not running, so other hosts' work is unseen: sessync service install"
    if not status.unsent and not status.unsent_memory:
        yield "Unsent", "nothing"
    elif running:
        yield from _unsent(status)
    yield "Last success", age(status.last_success) if status.last_success else "never"
    error = status.last_error
    if error and any(error.message == failure.message for failure in status.failing.values()):
        yield "Last error", f"{age(error.time)}, as above"
    else:
        yield "Last error", f"{age(error.time)}: {error.message}" if error else "none"
    width = max(map(len, (status.host, *list(status.hosts)[:_LISTED])))
    yield "Hosts", f"{status.host:<{width}}  this one"
    heard = [f"{name:<{width}}  last heard {age(time)}" for name, time in status.hosts.items()]
    yield from (("Hosts", line) for line in first_lines(heard, _LISTED))


def _named(status: Status, subject: str) -> str:
    return _titled(subject, status.titles[subject]) if subject in status.titles else subject


def _titled(session_id: str, title: str) -> str:
    title = clip(title, _TITLE_CHARS)
    return f'{short_id(session_id)} "{title}"' if title else short_id(session_id)
