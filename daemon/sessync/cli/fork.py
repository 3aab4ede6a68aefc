"""``sessync fork``"""

import click

from sessync.cli import options, output
from sessync.ops.fork import fork
from sessync.sync.find import resolve


@click.command("fork")
@click.argument("session_id", metavar="ID", callback=options.not_blank)
@options.text(
    "--at", "MESSAGE", "The last message to keep: its uuid from `show`, or the start of it."
)
@click.option("--title", metavar="TITLE", help='[default: the original\'s, with "(fork)"]')
@options.dry_run_option
@options.json_option
@options.store_options
def command(
    session_id: str, at: str | None, title: str | None, dry_run: bool, as_json: bool
) -> None:
    """Copy a stored session under a new id, and print that id.

    The original stays as it is. The copy is made in the store, and `resume` brings it here.
    """
    host = options.open_host()
    found = resolve(host, session_id)
    new_id = fork(host, found, at=at, title=title, dry_run=dry_run)
    if as_json:
        output.print_json({"id": None if dry_run else new_id, "forked_from": found.local_id})
    elif not dry_run:
        click.echo(new_id)
    if dry_run:
        output.say(f"Would fork {found.local_id}.")
    else:
        output.say(f"Forked {found.local_id}. Resume the copy with: sessync resume {new_id}")
