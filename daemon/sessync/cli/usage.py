"""``sessync usage``"""

import click

from sessync.cli import options, output
from sessync.ops.usage import usage


@click.command("usage")
@options.json_option
@options.store_options
def command(as_json: bool) -> None:
    """Show the stored bytes by project, ref and tenant.

    A ref's sessions count under their project too. `list --sort size` shows the largest sessions.
    """
    found = usage(options.open_host(expects_store=True))
    if as_json:
        output.print_json(found)
        return
    kinds = {"project": found.projects, "ref": found.refs, "tenant": found.tenants}
    rows = [
        (kind, share.name, str(share.sessions), output.size(share.bytes))
        for kind, shares in kinds.items()
        for share in shares
    ]
    if rows:
        output.print_table(("KIND", "NAME", "SESSIONS", "SIZE"), rows, shrink=("NAME",))
    areas = ", ".join(f"{name} {output.size(size)}" for name, size in found.areas.items())
    output.say(f"In all {output.size(found.bytes)}: {areas}." if areas else "The store is empty.")
