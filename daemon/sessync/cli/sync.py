"""``sessync sync``"""

from typing import TYPE_CHECKING

import click

from sessync.claude.files import LocalSession
from sessync.cli import options, output
from sessync.errors import NoSuchSessionError, StoreUnavailableError, UsageError
from sessync.ops.status import NEW_STORE, symlink_warnings
from sessync.sync.find import local_sessions
from sessync.sync.local.facts import NEW_STORE_AT
from sessync.sync.local.host import Host
from sessync.sync.local.scan import as_pending, pending, unclaimed_warnings
from sessync.sync.memory import bindings as memory
from sessync.sync.push.flush import Flushed, deleted_notice, flush
from sessync.sync.push.plan import Mode
from sessync.text import counted, plain

if TYPE_CHECKING:
    from sessync.ops.ref_job import RefJob


@click.command("sync")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@options.text("--ref", "NAME", "Send this job's work, and name it.")
@options.text("--cwd", "DIR", "With --ref: its directory.")
@click.option("--again", is_flag=True, help="With ID: store it, though deleted or held back.")
@options.dry_run_option
@options.json_option
@options.store_options
def command(
    session_id: str | None,
    ref: str | None,
    cwd: str | None,
    again: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Mirror all local sessions, or one, and exit.

    Exit status 0 means that every change is in the store.
    """
    if cwd and not ref:
        raise UsageError("--cwd goes with --ref. To send one session, give its id.")
    if again and (ref or not session_id):
        raise UsageError("--again goes with a session's id, and without --ref.")
    host = options.open_host()
    job = _job(host, ref, cwd) if ref else None
    named = local_sessions(host, session_id) if session_id else []
    if session_id and not named:
        raise NoSuchSessionError(
            f"No session {session_id!r} is in {host.claude.projects}. Check the id."
        )

    result = _foresee(host, job, named) if dry_run else _send(host, job, named, again=again)
    if as_json:
        output.print_json(
            [{"id": local.id, "bytes": n} for local, n in sorted(result.sent.items())]
        )
    elif dry_run:
        for local, size in sorted(result.sent.items()):
            click.echo(f"{plain(local.id)}  {output.size(size)}")
    for warning in (
        *map(deleted_notice, (local.id for local in result.deleted)),
        *symlink_warnings(host),
        *result.code_warnings,
        *unclaimed_warnings(host),
    ):
        output.warn(warning)
    parts = []
    if sent := result.sent:
        parts.append(f"{output.size(sum(sent.values()))} of {counted(len(sent), 'session')}")
    if result.sent_memory:
        parts.append(f"the memory of {counted(result.sent_memory, 'project')}")
    if result.sent_code:
        parts.append(f"the code of {counted(result.sent_code, 'checkout')}")
    if parts:
        output.say(f"{'Would send' if dry_run else 'Sent'} {', and '.join(parts)}.")
    else:
        output.say("Nothing else to send." if result.deleted else "Up to date.")


def _job(host: Host, ref: str, cwd: str | None) -> "RefJob":
    from sessync.ops.ref_job import RefJob  # It imports all that a restore needs.

    return RefJob(host, ref, cwd)


def _foresee(host: Host, job: "RefJob | None", named: list[LocalSession]) -> Flushed:
    try:
        host.recheck_store()
    except StoreUnavailableError as error:
        output.warn(f"{error}\nThis goes by what the store held when it was last reached.")
    work = as_pending(host, named) if named else job.pending() if job else pending(host)
    sent = {item.local: item.unsent_bytes for item in work if item.has_news}
    result = Flushed(sent=sent, sent_memory=len(memory.changed(host, ref=job.ref if job else "")))
    if host.settings.code:
        from sessync.sync.push.code import foresee

        result.sent_code = foresee(host, [item.local for item in work], every=not (named or job))
    return result


def _send(host: Host, job: "RefJob | None", named: list[LocalSession], *, again: bool) -> Flushed:
    with output.progress(host, "Uploading"):
        if job:
            finished = job.finish(named[0].id if named else None, follow_activity=True)
            result, warnings = finished.flushed, finished.warnings
            if finished.id is None:
                warnings.append("No session was started in this directory, so the ref didn't move.")
        elif named:
            mode = Mode.REPAIR | Mode.AGAIN if again else Mode.VERIFY
            result, warnings = flush(host, lambda: as_pending(host, named), mode=mode), []
        else:
            result, warnings = flush(host, may_fork=True), []
    if host.db.get_fact(NEW_STORE_AT):
        host.db.clear_fact(NEW_STORE_AT)
        warnings.append(NEW_STORE)
    for warning in warnings:
        output.warn(warning)
    result.raise_failure("sent")
    if named:
        result.require_stored()
    return result
