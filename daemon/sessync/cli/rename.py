"""``sessync rename``"""

import click

from sessync.cli import options, output
from sessync.ops import label
from sessync.sync.find import resolve


@click.command("rename")
@click.argument("session_id", metavar="ID", callback=options.not_blank)
@click.argument("title")
@options.dry_run_option
@options.json_option
@options.store_options
def command(session_id: str, title: str, dry_run: bool, as_json: bool) -> None:
    """Give a stored session a title, which Claude's picker and the SDK show on every host."""
    host = options.open_host()
    found = resolve(host, session_id)
    title = label.rename(host, found, title, dry_run=dry_run)
    if as_json:
        output.print_json({"id": found.local_id, "title": title})
    output.say(f'{"Would rename" if dry_run else "Renamed"} {found.local_id} to "{title}".')
