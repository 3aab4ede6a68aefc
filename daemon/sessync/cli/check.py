"""``sessync check``"""

import click

from sessync.cli import options, output
from sessync.errors import DamagedError, StoreUnavailableError
from sessync.ops.check import check
from sessync.store.objects import SessionObjects
from sessync.sync.find import resolve
from sessync.sync.local.host import Host
from sessync.text import counted


@click.command("check")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@click.option("--repair", is_flag=True, help="Rebuild cards, and upload again what this host has.")
@options.dry_run_option
@options.json_option
@options.store_options
def command(session_id: str | None, repair: bool, dry_run: bool, as_json: bool) -> None:
    """Download and verify the whole store, or one session: hashes, chains and cards.

    Exit status 6 means that something is damaged.
    """
    host = options.open_host()
    only = _one(host, session_id) if session_id else None
    report = check(host, only, repair=repair and not dry_run)
    if host.found_no_store and not (report.objects or report.damage):
        raise StoreUnavailableError(options.no_store(host))
    if as_json:
        output.print_json(report)
    else:
        output.print_labelled(note=report.notes, repaired=report.repaired, damage=report.damage)
    if report.damage:
        remedy = (
            "This host can't repair them. Try one that still has the sessions."
            if repair and not dry_run
            else "Run `sessync check --repair`, on a host that still has the sessions."
        )
        raise DamagedError(f"Found {counted(len(report.damage), 'fault')}. {remedy}")
    sessions = counted(report.sessions, "session")
    output.say(f"Checked {sessions} in {counted(report.objects, 'object')}. All are sound.")


def _one(host: Host, text: str) -> SessionObjects:
    try:
        return resolve(host, text).objects
    except DamagedError:  # Only its card is left, which is for the check to report.
        return SessionObjects(host.store, text)
