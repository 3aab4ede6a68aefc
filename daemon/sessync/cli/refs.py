"""``sessync refs``"""

import click

from sessync.cli import options, output
from sessync.ops.refs import list_refs


@click.command("refs")
@options.json_option
@options.store_options
def command(as_json: bool) -> None:
    """List the refs, each with the session that it names.

    `list`, `show`, `restore` and `delete` take one as --ref NAME.
    """
    refs = list_refs(options.open_host(expects_store=True).store)
    if as_json:
        output.print_json(refs)
    elif refs:
        rows = [
            (
                ref.name,
                ref.session_id or "(deleted)",
                str(len(ref.earlier) or ""),
                "yes" if ref.has_memory else "",
            )
            for ref in refs
        ]
        output.print_table(("REF", "SESSION", "EARLIER", "MEMORY"), rows, shrink=("REF",))
    else:
        output.say("The store has no ref. `sessync run --ref NAME` makes one.")
