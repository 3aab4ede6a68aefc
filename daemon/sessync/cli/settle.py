"""``sessync settle``"""

import sys

import click

from sessync.cli import options, output
from sessync.cli.sides import settle_command, side_lines
from sessync.errors import UsageError
from sessync.ops.settle import Fork, Settled
from sessync.store.forks import Side
from sessync.sync.find import resolve


@click.command("settle")
@click.argument("session_id", metavar="ID", callback=options.not_blank)
@click.argument("side_name", metavar="[SIDE]", required=False, callback=options.not_blank)
@options.dry_run_option
@options.json_option
@options.store_options
def command(session_id: str, side_name: str | None, dry_run: bool, as_json: bool) -> None:
    """Choose which side of a forked session has its id, on every host.

    SIDE is the host that spoke last on it, its commit, or the id that it has here. Without one, a
    terminal asks. The other sides are kept as second sessions, and a later prompt in one of those
    opens the fork again.
    """
    host = options.open_host()
    objects = resolve(host, session_id).objects
    fork = Fork(host, objects, dry_run=dry_run)
    side = fork.side_named(side_name) if side_name else _ask(objects.id, fork.sides)
    done = Settled() if dry_run else fork.settle(side)
    if as_json:
        waits = bool(done.obstacle)
        output.print_json(
            {"id": objects.id, "side": side, "siblings": done.siblings, "waiting": waits}
        )
    verb = "Would give" if dry_run else "Gave"
    output.say(f"{verb} {objects.id} to this side:\n  {side_lines([side], indent=2)[0]}")
    for sibling in done.siblings:
        output.say(f"Another side is kept here as {sibling}.")
    if done.obstacle:
        output.say(done.obstacle)
    elif not dry_run:
        output.say("Other hosts follow once the session is closed there.")


def _ask(session_id: str, sides: list[Side]) -> Side:
    lines = side_lines(sides, indent=4)
    if not sys.stdin.isatty():
        listed = "".join(f"\n  {line}" for line in lines)
        raise UsageError(f"Name a side, with `{settle_command(session_id, sides)}`:{listed}")
    for number, line in enumerate(lines, 1):
        output.say(f"{number:<3} {line}")
    choices = click.IntRange(1, len(sides))
    chosen: int = click.prompt("Which side has the id", type=choices, err=True)
    return sides[chosen - 1]
