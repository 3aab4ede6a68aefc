"""What ``restore``, ``run`` and ``resume`` do about a session's code, and what they say of it."""

import sys
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from sessync.cli import output
from sessync.errors import SessyncError
from sessync.store.code import Link, links
from sessync.sync.local.checkouts import NOT_BROUGHT, open_checkout
from sessync.sync.local.host import Host
from sessync.sync.pull.checkout_difference import LAST_SAW
from sessync.sync.pull.restore import Restored
from sessync.text import counted, plain

if TYPE_CHECKING:
    from sessync.code import Applied, Snapshot

flag = click.option("--code", is_flag=True, help="Also apply the session's code to its checkout.")
_NONE_STORED = "No code is stored with this session. Set `code: true` on the host that writes it."


def bring(
    host: Host,
    restored: Restored,
    code: bool | None,
    *,
    session: str | None = None,
    is_job: bool = False,
    dry_run: bool = False,
    start: str = "",
) -> list[str]:
    """Apply a restored session's code or say that it waits, and return the lines that matter.

    Only with ``code`` does a failure raise. ``None`` leaves the choice to ``code_apply``.
    ``session`` names the id that has the code, if that is another. A job's checkout is taken to be
    fresh, so it gets even code that it has had before. If Claude will ``start`` in another checkout
    than the session's, neither is changed.
    """
    how = host.settings.code_apply if code is None else "always" if code else "never"
    session = session or restored.id

    def attempt(found: list[Link]) -> list[str]:
        from sessync.sync.pull import code as pulling

        if not (offers := pulling.offers_of(host, session, found)):
            return _none_stored(restored) if code else []
        checkout, again = open_checkout(host, restored.cwd), is_job and bool(code)
        offer = pulling.waiting_for(host, checkout, offers, restored.opened, again=again)
        if not dry_run:
            pulling.note_waiting(host, checkout, offer)
        if offer is None:
            return _say(f"{checkout.top} has had the session's newest code.") if code else []
        snapshot = offer.snapshot
        is_unwanted = how == "never" or (how == "ask" and not sys.stdin.isatty())
        if is_unwanted or (start and pulling.starts_elsewhere(checkout, start)):
            return _say(pulling.waiting_line(checkout, offer, start))
        output.say(summary(snapshot))
        if how == "ask" or dry_run:
            checkout.require_replaceable(snapshot, pulling.earlier(host, checkout, offer))
        if dry_run:
            return _say(f"Would apply it to {checkout.top}.")
        question = f"Apply it to {plain(str(checkout.top))}?"
        if how == "always" or click.confirm(question, default=True, err=True):
            said = _say(*applied_lines(pulling.apply(host, checkout, offer), snapshot))
            return said + snapshot.left_out_lines(ignored=False)
        return _say(f"The code from {snapshot.host} is waiting. Get it with `sessync code apply`.")

    try:
        if found := links(host.store, session):
            return attempt(found)
    except SessyncError as error:
        if code:
            raise
        return _say(f"warning: {NOT_BROUGHT} {error}")
    return _none_stored(restored) if code else []


def without_checkout_warning(restored: Restored) -> Restored:
    """For a report before ``bring`` with ``code``, which may make that warning false."""
    kept = [line for line in restored.warnings if not line.startswith(LAST_SAW)]
    return replace(restored, warnings=kept)


def summary(snapshot: "Snapshot") -> str:
    return "\n  ".join(snapshot.summary())


def applied_lines(applied: "Applied", snapshot: "Snapshot") -> list[str]:
    if not applied.changed:
        return [f"{applied.top} holds the code from {snapshot.host} already.", *applied.notes]
    counts = f"{counted(len(applied.written), 'file')} written, {len(applied.removed)} removed"
    done = f"Applied the code from {snapshot.host} to {applied.top}: {counts}."
    return [f"{done} `sessync code undo` takes it back.", *applied.notes]


def _say(*lines: str) -> list[str]:
    output.say("\n".join(lines))
    return list(lines)


def _none_stored(restored: Restored) -> list[str]:
    other_commit = (w for w in restored.warnings if w.startswith(LAST_SAW))
    return _say(_NONE_STORED, *(f"warning: {warning}" for warning in other_commit))
