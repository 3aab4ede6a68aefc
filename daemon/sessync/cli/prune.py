"""``sessync prune``"""

import time

import click

from sessync.cli import options, output
from sessync.cli.delete import confirm, yes_option
from sessync.cli.times import moment
from sessync.errors import UsageError
from sessync.ops.delete import inactive, prune
from sessync.text import counted, plain


@click.command("prune")
@click.option(
    "--older-than", "since", metavar="AGE", required=True, callback=moment, help="Such as 90d."
)
@options.text("--cwd", "DIR", "Only this project's.")
@yes_option
@options.dry_run_option
@options.json_option
@options.store_options
def command(since: float, cwd: str | None, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Delete the sessions whose last activity is older than AGE, and print their ids.

    Local files stay, as with `delete`.
    """
    if since > time.time():
        raise UsageError("--older-than is in the future, which would cover every session.")
    host = options.open_host()
    cards = inactive(host, since, cwd)
    ids, outcome = sorted(card.id for card in cards), None
    if cards and not dry_run:
        confirm(f"Delete {counted(len(cards), 'session')} from the store for good?", yes=yes)
        ids, outcome = prune(host, cards, since)
    if as_json:
        output.print_json(ids)
    else:
        click.echo("".join(f"{plain(name)}\n" for name in ids), nl=False)
    output.say(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(ids), 'session')}.")
    if outcome:
        outcome.raise_failure("deleted")
