"""``sessync compact``"""

import click

from sessync.cli import options, output
from sessync.ops.compact import compact
from sessync.sync.find import resolve
from sessync.text import counted, plain


@click.command("compact")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@options.dry_run_option
@options.json_option
@options.store_options
def command(session_id: str | None, dry_run: bool, as_json: bool) -> None:
    """Merge small objects into packs, for all sessions or for one.

    Hosts do this by themselves as they write. It is safe while they do, and keeps every version.
    """
    host = options.open_host()
    results, outcome = compact(
        host, resolve(host, session_id).objects if session_id else None, dry_run=dry_run
    )
    if as_json:
        output.print_json(results)
    else:
        for result in results:
            after = "" if result.objects_after is None else f", now {result.objects_after}"
            before = counted(result.objects_before, "object")
            click.echo(f"{plain(result.id)}  {before}{after}")
    outcome.raise_failure("compacted")
    verb = "Would compact" if dry_run else "Compacted"
    output.say(f"{verb} {counted(len(results), 'session')}.")
