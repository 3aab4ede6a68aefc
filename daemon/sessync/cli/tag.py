"""``sessync tag``"""

import click

from sessync.cli import options, output
from sessync.errors import UsageError
from sessync.ops import label
from sessync.sync.find import resolve


@click.command("tag")
@click.argument("session_id", metavar="ID", callback=options.not_blank)
@click.argument("tag", required=False)
@click.option("--clear", is_flag=True, help="Remove the tag.")
@options.dry_run_option
@options.json_option
@options.store_options
def command(session_id: str, tag: str | None, clear: bool, dry_run: bool, as_json: bool) -> None:
    """Give a stored session a tag, in place of any that it has.

    `sessync list --tag` finds it, and so do Claude's picker and the SDK on every host.
    """
    if clear == (tag is not None):
        raise UsageError("Give either a TAG or --clear.")
    host = options.open_host()
    found = resolve(host, session_id)
    tag = label.tag(host, found, tag, dry_run=dry_run)
    if as_json:
        output.print_json({"id": found.local_id, "tag": tag})
    if clear:
        output.say(f"{'Would clear' if dry_run else 'Cleared'} the tag of {found.local_id}.")
    else:
        output.say(f'{"Would tag" if dry_run else "Tagged"} {found.local_id} as "{tag}".')
