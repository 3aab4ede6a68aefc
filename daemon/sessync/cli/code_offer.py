"""What ``restore``, ``run`` and ``resume`` do about a session's code, and what they say of it."""

import sys
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import click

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
    may_ask: bool = False,
    session: str | None = None,
    is_job: bool = False,
    dry_run: bool = False,
    start: str = "",
) -> list[str]:
    """Apply a restored session's code or say that it waits, and return the lines that matter.

    Only with ``code`` does a failure raise. Without a choice, ``may_ask`` goes by ``code_apply``.
    ``session`` names the id that has the code, if that is another. A job's checkout is taken to be
    fresh, so it gets even code that it has had before. If Claude will ``start`` in another checkout
    than the session's, neither is changed.
    """
    how = host.settings.code_apply if may_ask and code is None else "always" if code else "never"
    session = session or restored.id
    bringing = _Bringing(host, restored, session, how, bool(code), is_job, dry_run, start)
    try:
        bringing.run(links(host.store, session))
    except SessyncError as error:
        if code:
            raise
        bringing.say(f"warning: {NOT_BROUGHT} {error}")
    return bringing.said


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


@dataclass(slots=True)
class _Bringing:
    host: Host
    restored: Restored
    session: str
    how: str
    """As the config's ``code_apply``."""
    is_demanded: bool
    is_job: bool
    dry_run: bool
    start: str
    said: list[str] = field(default_factory=list)

    def say(self, *lines: str) -> None:
        output.say("\n".join(lines))
        self.said += lines

    def run(self, found: list[Link]) -> None:
        if not found:
            self._say_none_is_stored()
            return
        from sessync.sync.pull import code as pulling

        host, tip = self.host, self.restored.opened
        if not (offers := pulling.offers_of(host, self.session, found)):
            self._say_none_is_stored()
            return
        checkout = open_checkout(host, self.restored.cwd)
        offer = pulling.waiting_for(
            host, checkout, offers, tip, again=self.is_job and self.is_demanded
        )
        if not self.dry_run:
            pulling.note_waiting(host, checkout, offer)
        if offer is None:
            if self.is_demanded:
                self.say(f"{checkout.top} has had the session's newest code.")
            return
        snapshot = offer.snapshot
        is_unwanted = self.how == "never" or (self.how == "ask" and not sys.stdin.isatty())
        if is_unwanted or (self.start and pulling.starts_elsewhere(checkout, self.start)):
            self.say(pulling.waiting_line(checkout, offer, self.start))
            return
        output.say(summary(snapshot))
        if self.how == "ask" or self.dry_run:
            checkout.require_replaceable(snapshot, pulling.earlier(host, checkout, offer))
        if self.dry_run:
            self.say(f"Would apply it to {checkout.top}.")
        elif self.how == "always" or click.confirm(
            f"Apply it to {plain(str(checkout.top))}?", default=True, err=True
        ):
            self.say(*applied_lines(pulling.apply(host, checkout, offer), snapshot))
            self.said += snapshot.left_out_lines(ignored=False)
        else:
            self.say(f"The code from {snapshot.host} is waiting. Get it with `sessync code apply`.")

    def _say_none_is_stored(self) -> None:
        if self.is_demanded:
            other_commit = (w for w in self.restored.warnings if w.startswith(LAST_SAW))
            self.say(_NONE_STORED, *(f"warning: {warning}" for warning in other_commit))
