"""``sessync code``"""

import shlex
from pathlib import Path

import click
import msgspec
from msgspec.structs import asdict

from sessync.cli import code_offer, options, output
from sessync.code import Checkout, CodeError, InTheWayError, Snapshot
from sessync.errors import NoSuchSessionError
from sessync.sync.find import moment_of
from sessync.sync.local.checkouts import UNSAVED, open_checkout
from sessync.sync.local.host import Host
from sessync.sync.pull import code as pulling
from sessync.sync.pull.code import Offer
from sessync.text import age, plain

_host_option = options.text("--host", "NAME", "That host's code, if several have some.")
_branch_option = options.text("--branch", "NAME", "The code on that branch.")
_id_option = options.text("--snapshot", "ID", "That snapshot, as `code status` names it.")


class _Selector(msgspec.Struct, frozen=True):
    """The options that choose among a project's snapshots."""

    host: str | None = None
    branch: str | None = None
    snapshot: str | None = None

    def fits(self, offer: Offer) -> bool:
        return (
            (self.host is None or offer.origin.host.casefold() == self.host.strip().casefold())
            and self.branch in (None, offer.snapshot.branch)
            and self.snapshot in (None, offer.snapshot.id)
        )

    def __str__(self) -> str:
        return " ".join(f"--{name} {shlex.quote(v)}" for name, v in asdict(self).items() if v)


@click.group("code")
@options.store_options
def command() -> None:
    """Look at, apply or take back other hosts' uncommitted work and unpushed commits.

    These work on the git checkout that holds the current directory.
    """


@command.command("status")
@click.option("--left-out", is_flag=True, help="Name every file that stayed behind.")
@options.json_option
@options.store_options
def status(left_out: bool, as_json: bool) -> None:
    """Show what was last saved here, and what code is waiting."""
    host, checkout = _open()
    last, undoable, problem, is_saved = checkout.last(), checkout.undoable(), None, False
    try:
        is_saved = checkout.is_saved()
    except CodeError as error:
        problem = str(error)
    if not (is_saved or problem):
        unsaved = host.db.get_fact(UNSAVED.of(str(checkout.top))) or []
        problem = next((line for line in unsaved if not line.startswith("Left out")), None)
    if checkout.is_interrupted():
        problem = "An apply was interrupted here. Run `sessync code undo`, or apply again."
    if not as_json:
        _row("Checkout", str(checkout.top))
        _row("Saving", "on" if host.settings.code else "off (`code: true` turns it on)")
        _row("Last held", *(last.summary() if last else ["no snapshot"]))
        if last:
            _row("Since then", "no change" if is_saved else "changes that are not saved")
        _row("Problem", *filter(None, [problem]))
        if undoable:
            _row("Undo", f"takes back the code from {undoable.host} of {age(undoable.time)}")
    offers = pulling.offers_for(host, checkout, options.current_dir())
    news = pulling.news_among(checkout, offers)
    waiting = news[0] if news and news[0] is offers[0] else None
    pulling.note_waiting(host, checkout, waiting)
    obstacle = _obstacle(host, checkout, waiting) if waiting else None
    others = [offer for offer in news if offer is not waiting]
    named = waiting.snapshot if waiting else last
    names = checkout.left_out(named, pulling.loader(host, named)) if left_out and named else {}
    if as_json:
        output.print_json(
            {
                "checkout": plain(str(checkout.top)),
                "saving": host.settings.code,
                "saved": is_saved,
                "problem": problem,
                "last": last and _as_json(last),
                "waiting": waiting and _as_json(waiting.snapshot),
                "obstacle": obstacle,
                "others": [_as_json(offer.snapshot) for offer in others],
                "can_undo": undoable is not None,
            }
            | ({"left_out": names} if left_out else {})
        )
        return
    _row("Waiting", *(waiting.snapshot.summary() if waiting else ["nothing"]))
    if waiting:
        _row(
            "Next", obstacle or "`sessync code diff` shows it, and `sessync code apply` applies it"
        )
    _row("Other code", *(f"{o.snapshot.summary()[0]} ({_selector(o, offers)})" for o in others))
    _row("Left out", *(f"{path} ({why})" for path, why in names.items()))


@command.command("diff")
@_host_option
@_branch_option
@_id_option
@click.option("--stat", is_flag=True, help="A line for each file.")
@click.option("--uncommitted", is_flag=True, help="From its own HEAD, not from this checkout.")
@options.store_options
def diff(stat: bool, uncommitted: bool, **selected: str | None) -> None:
    """Show how `apply` would change this checkout's files."""
    this_host, checkout = _open()
    snapshot = _choose(this_host, checkout, _Selector(**selected)).snapshot
    output.say(snapshot.summary()[0])
    load = pulling.loader(this_host, snapshot)
    for line in checkout.diff(snapshot, load, own=uncommitted, stat=stat):
        click.echo(line)


@command.command("apply")
@options.text("--worktree", "DIR", "Into a new worktree there, whatever this checkout holds.")
@_host_option
@_branch_option
@_id_option
@click.option("--again", is_flag=True, help="Though this checkout has had it before.")
@options.dry_run_option
@options.store_options
def apply(worktree: str | None, again: bool, dry_run: bool, **selected: str | None) -> None:
    """Give this checkout another's branch, unpushed commits and uncommitted work.

    Exit status 7 means that work here is in the way, and that nothing was changed.
    """
    this_host, checkout = _open()
    offer = _choose(this_host, checkout, _Selector(**selected))
    snapshot = offer.snapshot
    if not (again or worktree or checkout.is_interrupted()) and checkout.has_had(snapshot):
        output.say(
            f"This checkout has had the code from {snapshot.host} of {age(snapshot.time)}. "
            "--again applies it anyway, and `sessync code status` shows any other."
        )
        return
    output.say(code_offer.summary(snapshot))
    if dry_run:
        if not worktree:
            checkout.require_replaceable(snapshot, pulling.earlier(this_host, checkout, offer))
        output.say(f"Would apply it to {worktree or checkout.top}.")
        return
    applied = pulling.apply(this_host, checkout, offer, Path(worktree) if worktree else None)
    if worktree:
        branch = f", on branch {applied.branch}" if applied.branch else ""
        output.say("\n".join([f"Made the worktree {applied.top}{branch}.", *applied.notes]))
        place = shlex.quote(
            str(applied.top / Path(options.current_dir()).relative_to(checkout.top))
        )
        output.say(f"Go on there with: sessync resume {shlex.quote(offer.session)} --cwd {place}")
    else:
        output.say("\n".join(code_offer.applied_lines(applied, snapshot)))


@command.command("undo")
@options.store_options
def undo() -> None:
    """Put back exactly what the last apply replaced. It doesn't ask the store.

    Exit status 7 means that this would lose later edits, and that nothing was changed.
    """
    _, checkout = _open()
    snapshot = checkout.undo()
    output.say(f"Took back the code from {snapshot.host}. {checkout.top} is as it was before.")


def _open() -> tuple[Host, Checkout]:
    host = options.open_host()
    return host, open_checkout(host, options.current_dir())


def _choose(host: Host, checkout: Checkout, selector: _Selector) -> Offer:
    offers = pulling.offers_for(host, checkout, options.current_dir())
    if not offers:
        raise NoSuchSessionError(
            "The store has no code from another checkout of this project. Set `code: true` on the "
            "other host, and run `sessync sync` there."
        )
    if chosen := next(filter(selector.fits, offers), None):
        return chosen
    known = "; ".join(dict.fromkeys(str(_selector(offer, offers)) for offer in offers))
    raise NoSuchSessionError(f"This project has no code for {selector}. It has some for {known}.")


def _selector(offer: Offer, offers: list[Offer]) -> _Selector:
    """The plainest that fits no other snapshot."""
    host, snapshot = offer.origin.host, offer.snapshot
    for selector in (_Selector(host), _Selector(host, snapshot.branch or None)):
        if {o.snapshot.id for o in offers if selector.fits(o)} == {snapshot.id}:
            return selector
    return _Selector(snapshot=snapshot.id)


def _obstacle(host: Host, checkout: Checkout, offer: Offer) -> str | None:
    try:
        checkout.require_replaceable(offer.snapshot, pulling.earlier(host, checkout, offer))
    except InTheWayError as error:
        return f"{error.reason}. `sessync code apply --worktree DIR` puts it beside that."
    return None


def _row(label: str, *lines: str) -> None:
    for number, line in enumerate(lines):
        click.echo(f"{'' if number else label:<12}{plain(line)}")


def _as_json(snapshot: Snapshot) -> dict[str, object]:
    return {
        "id": snapshot.id,
        "host": snapshot.host,
        "time": moment_of(snapshot.time * 1000),
        "branch": snapshot.branch or None,
        "head": snapshot.mark.head or None,
        "unpushed_commits": snapshot.unpushed,
        "changed_files": snapshot.changed.count,
        "new_files": snapshot.new.count,
        "left_out": {why: names.count for why, names in snapshot.left_out.items()},
    }
