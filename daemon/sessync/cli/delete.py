"""``sessync delete``"""

from collections.abc import Callable, Sequence

import click
import msgspec

from sessync.cli import options, output
from sessync.errors import DamagedError, NoSuchSessionError, SessyncError, UsageError
from sessync.ops.delete import delete, delete_tenant, sessions_of_tenant
from sessync.ops.refs import end_ref, plan_ending
from sessync.store import catalog
from sessync.store.names import id_of, token
from sessync.store.objects import SessionObjects
from sessync.sync.find import resolve
from sessync.sync.local.host import Host
from sessync.text import counted, plain

yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask for confirmation.")


@click.command("delete")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@options.text("--ref", "NAME", "This ref, its memory and its sessions.")
@options.text("--tenant", "NAME", "All of this tenant's sessions.")
@click.option("--if-exists", is_flag=True, help="Succeed if there is nothing to delete.")
@yes_option
@options.dry_run_option
@options.store_options
def command(
    session_id: str | None,
    ref: str | None,
    tenant: str | None,
    if_exists: bool,
    yes: bool,
    dry_run: bool,
) -> None:
    """Remove a session, a ref or a tenant from the store, and print the sessions' ids.

    A session goes with all its branches, versions and refs. A ref goes with its memory, and with
    each session that it has named and no other ref names.

    Local files stay. A host uploads its copy again only if the conversation goes on.
    """
    if [session_id, ref, tenant].count(None) != 2:
        raise UsageError("Give one of ID, --ref NAME and --tenant NAME.")
    host = options.open_host(expects_store=True)
    try:
        if session_id:
            doomed = _session(host, session_id, dry_run=dry_run)
        else:
            doomed = _ref(host, ref) if ref else _tenant(host, tenant or "")
    except NoSuchSessionError as error:
        if not if_exists:
            raise
        output.say(str(error))
        return
    if not dry_run:
        confirm(f"Delete {doomed.what} from the store for good?", yes=yes)
        doomed.delete()
    click.echo("".join(f"{plain(name)}\n" for name in dict.fromkeys(doomed.ids)), nl=False)
    done = f"Deleted {doomed.what}. Local files are untouched."
    output.say("\n".join([f"Would delete {doomed.what}." if dry_run else done, *doomed.notes]))


class _Doomed(msgspec.Struct, frozen=True):
    what: str
    ids: list[str]
    delete: Callable[[], None]
    notes: Sequence[str] = ()


def _session(host: Host, text: str, *, dry_run: bool) -> _Doomed:
    objects = _find(host, text)
    listing = objects.listing
    if listing.deletions and len(listing.items) == len(listing.deletions):
        if not dry_run:
            delete(host, objects)  # An earlier run may have stopped before the cards and refs.
        raise NoSuchSessionError(f"Session {objects.id} was deleted already.")
    what = f"session {objects.id} ({counted(len(listing.items), 'object')})"
    return _Doomed(what, [objects.id], lambda: delete(host, objects))


def _ref(host: Host, ref: str) -> _Doomed:
    ending = plan_ending(host.store, ref)
    memory = ", its memory" if ending.memory.all_items else ""
    what = f"the ref {ending.ref}{memory} and {counted(len(ending.sessions), 'session')}"
    notes = [f"Session {name} stays, since another ref names it." for name in ending.shared]
    ids = [objects.id for objects in ending.sessions]
    return _Doomed(what, ids, lambda: end_ref(host, ending), notes)


def _tenant(host: Host, tenant: str) -> _Doomed:
    if not (sessions := sessions_of_tenant(host, tenant)):
        raise NoSuchSessionError(
            f"The store has no session of the tenant {tenant}. `sessync usage` lists the tenants."
        )
    ids = [objects.id for objects in sessions]
    what = f"the tenant {tenant} ({counted(len(set(ids)), 'session')})"
    return _Doomed(what, ids, lambda: delete_tenant(host, sessions))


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
