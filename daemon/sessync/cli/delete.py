"""``sessync delete``"""

import click

from sessync.cli import options, output
from sessync.errors import DamagedError, NoSuchSessionError, SessyncError, UsageError
from sessync.ops.delete import delete
from sessync.store import catalog
from sessync.store.names import id_of, token
from sessync.store.objects import SessionObjects
from sessync.sync.find import resolve
from sessync.sync.local.host import Host
from sessync.text import counted, plain

yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask for confirmation.")


@click.command("delete")
@click.argument("session_id", metavar="ID", callback=options.not_blank)
@yes_option
@options.dry_run_option
@options.store_options
def command(session_id: str, yes: bool, dry_run: bool) -> None:
    """Remove a session from the store, with all its branches, versions and refs.

    Local files stay. A host uploads its copy again only if the conversation goes on.
    """
    host = options.open_host()
    objects = _find(host, session_id)
    listing = objects.listing
    if listing.deletions and len(listing.items) == len(listing.deletions):
        if not dry_run:
            delete(host, objects)  # An earlier run may have stopped before the cards and refs.
        raise NoSuchSessionError(f"Session {objects.id} was deleted already.")
    what = f"session {objects.id} ({counted(len(listing.items), 'object')})"
    if not dry_run:
        confirm(f"Delete {what} from the store for good?", yes=yes)
        delete(host, objects)
    click.echo(plain(objects.id))
    output.say(
        f"Would delete {what}." if dry_run else f"Deleted {what}. Local files are untouched."
    )


def confirm(question: str, *, yes: bool) -> None:
    try:
        agreed = yes or click.confirm(plain(question), err=True)
    except click.Abort:
        raise UsageError(
            "\nNothing was deleted. Pass --yes to delete without being asked."
        ) from None
    if not agreed:
        raise SessyncError("Nothing was deleted.")


def _find(host: Host, text: str) -> SessionObjects:
    try:
        found = resolve(host, text)
    except DamagedError:
        # Its objects are gone, and its cards are what is left to delete.
        names = catalog.scan(host.store, catalog.FEED, 1000)
        name = next(n for n in names if n.token.startswith(token(text)) and not n.is_memory)
        return SessionObjects(host.store, id_of(name.token), name.scope)
    objects = found.objects
    if found.local_id != objects.id:
        raise UsageError(
            f"That is a branch of session {objects.id}, and branches can't be deleted alone. "
            "Give the session's id to delete all of it."
        )
    return objects
