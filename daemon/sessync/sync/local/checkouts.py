"""The git checkouts that sessions have used on this host, whose code is therefore saved."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from sessync.remap.filters import is_synced
from sessync.remap.git import find_checkout
from sessync.sync.local.facts import Fact
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.text import age

if TYPE_CHECKING:
    from sessync.code import Checkout

RECENT_SECONDS = 7 * 86400
NOT_BROUGHT = "The session's code stays in the store."


class Use(msgspec.Struct, frozen=True):
    """A session was written in a checkout here, or its code was applied there."""

    session: str
    top: str
    ref: str
    lineage: str
    time: float
    linked: str = ""
    """What the store was last told of it."""
    is_deleted: bool = False
    """The session was found deleted from the store, and hasn't gone on since."""

    @property
    def fact(self) -> "Fact[Use]":
        return _USE.of(f"{self.session} {self.top}")


class Place(msgspec.Struct, frozen=True, order=True):
    """A checkout, as one ref's jobs or all other sessions use it. Each has its own snapshots."""

    top: str
    ref: str = ""


Uses = dict[Place, list[Use]]
"""The most recent use comes first."""

_USE = Fact("code-use", Use)
UNSAVED = Fact("code-unsaved", list[str])
"""By a checkout's top: why its code isn't saved, or what was left out."""
WAITING = Fact("code-waiting", tuple[str, int])
"""By a checkout's top: the host and time of the snapshot that is waiting for it."""


def open_checkout(host: Host, directory: str) -> "Checkout":
    """The checkout that holds a folder, with this host's rules. Raises ``NoCheckoutError``."""
    from sessync.code import Checkout, NoCheckoutError, Rules

    settings = host.settings
    rules = Rules(
        int(settings.code_max_file_mb * 1e6),
        int(settings.code_max_snapshot_mb * 1e6),
        settings.code_secrets,
    )
    records = (settings.data_dir or settings.home / ".local/share/sessync") / "code"
    cache = settings.state_dir / "code"
    private = [settings.state_dir, settings.keys_dir, settings.claude_dir, host.claude.projects]
    private += [settings.key_file] if settings.key_file else []
    private += [Path(settings.store)] if host.directory_store else []
    if not os.path.isdir(directory):
        raise NoCheckoutError(f"{directory} doesn't exist here, so no code is carried.")
    checkout = Checkout(Path(directory), cache=cache, records=records, rules=rules, private=private)
    _identify(checkout)
    return checkout


def stored_name(host: Host, checkout: "Checkout", ref: str = "") -> str:
    """The id of a place in the store. It is random, as runners may share a name and a path."""
    parts = (_identify(checkout), host.settings.host, ref)
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def _identify(checkout: "Checkout") -> str:
    found = find_checkout(checkout.top)
    return checkout.identify(found.stamp if found else "")


def note_use(host: Host, state: SessionState, *, applied_in: str = "") -> Use | None:
    """Keep that a session uses its checkout. A copy that was only pulled here doesn't."""
    here, source = state.origin, state.header.origin if state.header else None
    top = applied_in or _last_turns_top(state)
    if not source or not top or state.stored.deleted or not is_synced(host.settings, here):
        return None
    is_written_here = (source.host, source.cwd, source.stamp) == (here.host, here.cwd, here.stamp)
    time = host.clock() if applied_in else state.summary.activity / 1000
    use = Use(state.session, top, state.ref, str(state.lineage), time)
    known = host.db.get_fact(use.fact)
    if not (is_written_here or applied_in):
        return known
    if known and known.lineage == use.lineage:
        use = replace(known, ref=use.ref, time=max(time, known.time))
    if use != known:
        host.db.set_fact(use.fact, use)
    return use


def _last_turns_top(state: SessionState) -> str:
    """The CLI leaves its worktree on exit, which may come before the session's first push."""
    here, branch = state.origin, state.summary.git_branch
    earlier = here.dirs if branch and branch != here.branch else ()
    found = filter(None, map(find_checkout, reversed(earlier)))
    own = (c for c in found if c.branch == branch and str(c.main_root) == here.root)
    return next((str(checkout.top) for checkout in own), here.top)


def survey(host: Host) -> None:
    """Note the uses of all recent sessions, and forget old ones."""
    since = host.clock() - RECENT_SECONDS
    for local in host.claude.sessions():
        with contextlib.suppress(OSError):
            if host.claude.path(local).stat().st_mtime > since and (state := host.db.get(local)):
                note_use(host, state)
    for use in host.db.facts(_USE).values():
        if use.time < since:
            host.db.clear_fact(use.fact)
    in_use = {use.top for use in host.db.facts(_USE).values()}
    for top in host.db.facts(UNSAVED).keys() - in_use:
        host.db.clear_fact(UNSAVED.of(top))


def recent_uses(host: Host, *, also: Iterable[str] = ()) -> list[Use]:
    """Those without a ref, and those of the sessions that are ``also`` named.

    Between a ref's jobs, its checkout may hold another's work.
    """
    since, settings = host.clock() - RECENT_SECONDS, host.settings
    uses = [use for use in host.db.facts(_USE).values() if not use.ref] + uses_of(host, also)
    uses = [use for use in uses if use.time >= since]
    if not (settings.include or settings.exclude):
        return uses
    return [
        use
        for use in uses
        if all(is_synced(settings, copy.origin) for copy in host.db.of_session(use.session))
    ]


def uses_of(host: Host, session_ids: Iterable[str]) -> list[Use]:
    """The uses of these local sessions, however old."""
    states = (state for name in session_ids for state in host.db.named(name))
    return list(filter(None, (note_use(host, state) for state in states)))


def without_repository(host: Host, session_ids: Iterable[str]) -> list[str]:
    """A line for each folder outside git where one of these sessions has worked lately."""
    since = (host.clock() - RECENT_SECONDS) * 1000
    states = (state for name in session_ids for state in host.db.named(name))
    folders = {s.origin.cwd for s in states if not s.origin.top and s.summary.activity >= since}
    return [
        f"{folder} isn't in a git checkout, so no code is carried."
        for folder in sorted(filter(None, folders))
    ]


def by_place(uses: Iterable[Use]) -> Uses:
    """Group uses, but for those of deleted sessions and of checkouts that are gone."""
    grouped: Uses = {}
    for use in sorted({use.fact: use for use in uses}.values(), key=lambda use: -use.time):
        if not use.is_deleted:
            grouped.setdefault(Place(use.top, use.ref), []).append(use)
    return {place: own for place, own in grouped.items() if os.path.lexists(f"{place.top}/.git")}


def code_warnings(host: Host) -> list[str]:
    """For ``status``: what code is waiting, and what isn't saved."""
    unsaved = host.db.facts(UNSAVED) if host.settings.code else {}
    lines = [
        f"Code from {source}, {age(time)}, is waiting for {top}. Run `sessync code status` there."
        for top, (source, time) in host.db.facts(WAITING).items()
        if os.path.isdir(top) and host.clock() - time < RECENT_SECONDS
    ]
    for top in filter(os.path.isdir, unsaved):
        lines += [f"{top}: {line}" for line in unsaved[top]]
    return lines
