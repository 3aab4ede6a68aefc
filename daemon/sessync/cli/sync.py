"""``sessync sync``"""

import click

from sessync.cli import options, output
from sessync.errors import NoSuchSessionError, UsageError
from sessync.ops.ref_job import RefJob
from sessync.sync.find import local_sessions
from sessync.sync.local.host import Host
from sessync.sync.local.scan import Pending, pending
from sessync.sync.push.flush import flush
from sessync.sync.push.plan import Mode
from sessync.text import counted, plain


@click.command("sync")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@options.text("--ref", "NAME", "Send this job's work, and name it.")
@options.text("--cwd", "DIR", "With --ref: its directory.")
@options.dry_run_option
@options.json_option
@options.store_options
def command(
    session_id: str | None, ref: str | None, cwd: str | None, dry_run: bool, as_json: bool
) -> None:
    """Mirror all local sessions, or one, and exit.

    Exit status 0 means that every change is in the store.
    """
    if cwd and not ref:
        raise UsageError("--cwd goes with --ref. To send one session, give its id.")
    host = options.open_host()
    run = RefJob(host, ref, cwd) if ref else None
    named = _named(host, session_id) if session_id else []
    work = named or (run.pending() if run else list(pending(host)))
    news = [item for item in work if item.has_news]
    total = sum(item.unsent_bytes for item in work)
    if not dry_run:
        with output.progress(host, "Uploading", total):
            if run:
                finished = run.finish(named[0].local.id if named else None, follow_activity=True)
                for warning in finished.warnings:
                    output.warn(warning)
                if finished.id is None:
                    output.warn("No session was started in this directory, so the ref didn't move.")
            else:
                flush(host, work, mode=Mode.VERIFY if named else Mode.FINAL).raise_failure("sent")
    if as_json:
        output.print_json([{"id": item.local.id, "bytes": item.unsent_bytes} for item in news])
    elif dry_run:
        for item in news:
            click.echo(f"{plain(item.local.id)}  {output.size(item.unsent_bytes)}")
    sent = f"{output.size(total)} of {counted(len(news), 'session')}"
    output.say(f"{'Would send' if dry_run else 'Sent'} {sent}." if news else "Up to date.")


def _named(host: Host, text: str) -> list[Pending]:
    if not (found := local_sessions(host, text)):
        raise NoSuchSessionError(f"No session {text!r} is in {host.claude.projects}. Check the id.")
    unsent = {item.local: item for item in pending(host, {local.folder for local in found})}
    return [unsent.get(local, Pending(local, False, 0, 0)) for local in found]
