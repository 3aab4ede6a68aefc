"""``sessync prune``"""

import time

import click

from sessync.cli import options, output
from sessync.cli.delete import confirm, yes_option
from sessync.cli.times import moment
from sessync.errors import UsageError
from sessync.ops.delete import inactive, prune
from sessync.ops.refs import left_memories, prune_memories
from sessync.store import code_removal
from sessync.text import counted, plain


@click.command("prune")
@click.option(
    "--older-than", "since", metavar="AGE", required=True, callback=moment, help="Such as 90d."
)
@options.text("--cwd", "DIR", "Only this project's.")
@click.option("--ref-memory", is_flag=True, help="Also the memory, as old, of refs that are gone.")
@yes_option
@options.dry_run_option
@options.json_option
@options.store_options
def command(
    since: float, cwd: str | None, ref_memory: bool, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete the sessions whose last activity is older than AGE, and print their ids.

    Local files stay, as with `delete`. A ref goes with its session, and its memory stays unless
    --ref-memory is given. Code goes with its last session, or once it has been replaced for AGE.
    """
    if since > time.time():
        raise UsageError("--older-than is in the future, which would cover every session.")
    host = options.open_host(expects_store=True)
    cards = inactive(host, since, cwd)
    ids, outcome = sorted(card.id for card in cards), None
    memories = left_memories(host.store, since, cards, only_theirs=bool(cwd)) if ref_memory else []
    code = code_removal.Unused() if cwd else code_removal.find_unused(host.store, since)

    def what() -> str:
        also = f" and the memory of {counted(len(memories), 'ref')}" if ref_memory else ""
        also += f" and {counted(code.snapshots, 'unused code snapshot')}" if code.snapshots else ""
        return counted(len(ids), "session") + also

    if (cards or memories or code.entries) and not dry_run:
        confirm(f"Delete {what()} from the store for good?", yes=yes)
        ids, outcome = prune(host, cards, since)
        memories = prune_memories(host.store, memories, since)
    if not dry_run:
        code_removal.remove(host.store, code)
    if as_json:
        output.print_json(ids)
    else:
        click.echo("".join(f"{plain(name)}\n" for name in ids), nl=False)
    output.say(f"{'Would delete' if dry_run else 'Deleted'} {what()}.")
    if outcome:
        outcome.raise_failure("deleted")
