"""``sessync status``"""

from collections.abc import Iterator

import click
import msgspec

from sessync.cli import options, output
from sessync.errors import SessyncError
from sessync.ops.status import Status, read_status
from sessync.service import client
from sessync.settings import Settings
from sessync.text import age, counted, plain

_LISTED = 10


@click.command("status")
@options.json_option
@options.store_options
def command(as_json: bool) -> None:
    """Show what is unsent, the last success and error, and forks. It doesn't ask the store."""
    host = options.open_host()
    status, running = read_status(host), _daemon_runs(host.settings)
    if as_json:
        output.print_json({**msgspec.structs.asdict(status), "daemon": running})
        return
    shown = None
    for label, text in _rows(status, running):
        click.echo(f"{'' if label == shown else label:<14}{plain(text)}")
        shown = label


def _daemon_runs(settings: Settings) -> bool:
    try:
        return client.call(settings, "GET", "/healthz", timeout=2) is not None
    except SessyncError:
        return True  # It listens, but is slow or unwell.


def _rows(status: Status, running: bool) -> Iterator[tuple[str, str]]:
    yield "Store", status.store
    yield "Claude dir", f"{status.claude_dir} ({counted(status.sessions, 'session')} known)"
    yield "Daemon", "running" if running else "not running"
    if status.unsent:
        sessions = counted(len(status.unsent), "session")
        yield "Unsent", f"{output.size(status.unsent_bytes)} in {sessions}"
        for item in status.unsent[:_LISTED]:
            yield "Unsent", f"{item.id}  {output.size(item.bytes)}"
    if status.unsent_memory:
        yield "Unsent", f"the memory of {counted(status.unsent_memory, 'project')}"
    if not status.unsent and not status.unsent_memory:
        yield "Unsent", "nothing"
    yield "Last success", age(status.last_success) if status.last_success else "never"
    error = status.last_error
    yield "Last error", f"{age(error.time)}: {error.message}" if error else "none"
    for subject, failure in list(status.failing.items())[:_LISTED]:
        repeats = error is not None and failure.message == error.message
        yield "Failing", f"{subject or 'the store'}{'' if repeats else f': {failure.message}'}"
    for session, siblings in status.forks.items():
        yield "Forks", f"{session} has its other side here as {', '.join(siblings)}"
    for warning in status.warnings:
        yield "Warnings", warning
