"""``sessync restore``"""

import os
import shlex
from pathlib import Path

import click
from msgspec.structs import replace

from sessync.cli import code_offer, options, output
from sessync.errors import NoSuchSessionError, UsageError
from sessync.ops.ref_job import RefJob
from sessync.ops.restore import news_of, restore_one
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Request, Restored
from sessync.sync.pull.restore_all import restore_all
from sessync.text import counted, plain


@click.command("restore")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@click.option("--latest", is_flag=True, help="This project's most recent session.")
@options.text("--ref", "NAME", "The session of this ref.")
@click.option("--all", "every", is_flag=True, help="Every session, or with --cwd that project's.")
@options.text("--cwd", "DIR", "The project's place here.")
@options.map_option
@options.text("--at", "COMMIT", "A version, from `history`.")
@click.option("--if-exists", is_flag=True, help="Succeed, printing nothing, if there is none.")
@click.option("--force", is_flag=True, help="Go on where it can't be known if Claude is running.")
@code_offer.flag
@options.dry_run_option
@options.json_option
@options.store_options
def command(
    session_id: str | None,
    latest: bool,
    ref: str | None,
    every: bool,
    cwd: str | None,
    maps: tuple[str, ...],
    at: str | None,
    if_exists: bool,
    force: bool,
    code: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Bring stored sessions to this host, under its own paths, and print their ids.

    Local work is never lost: it is uploaded first, and a fork comes as a second session.
    With --code, exit status 7 means that work in the checkout is in the way of the code.
    """
    if [bool(session_id), latest, bool(ref), every].count(True) != 1:
        raise UsageError("Give one of ID, --latest, --ref NAME and --all.")
    if at and not session_id:
        raise UsageError("--at goes with a session's id.")
    if code and (every or at):
        raise UsageError("--code brings one session's newest code. Leave out --all and --at.")
    host, current = options.open_host(), options.current_dir()
    rules = options.parse_maps(host, maps)
    locator = host.locator(rules=rules, current=Path(current))
    request = Request(locator, cwd, at=at, force=force, dry_run=dry_run)
    if every:
        _restore_all(host, request, as_json)
        return
    results = []
    try:
        with output.progress(host, "Restoring"):
            job = RefJob(host, ref, cwd or current) if ref else None
            results = [restore_one(host, request, session_id, job, cwd or current)]
    except NoSuchSessionError:
        if not if_exists:
            raise
        output.say("There is no such session yet.")
    _print_ids(results, as_json)
    for result in results:
        report(code_offer.without_checkout_warning(result) if code else result, dry_run=dry_run)
        if not at:
            code_offer.bring(host, result, code, is_job=bool(ref), dry_run=dry_run)
        if not dry_run:
            output.say(f"Resume it with: {resume_command(result.id, result.cwd, current)}")


def report(result: Restored, *, dry_run: bool = False) -> None:
    """Tell a person what a restore did."""
    place = result.cwd or os.path.dirname(result.transcript)
    if dry_run:
        verb = "Would restore" if result.changed else "Would leave"
        output.say(f"{verb} {result.id} at {place}, by this rule: {result.rule}.")
        output.say("\n".join(f"  {action}" for action in result.plan))
    elif not result.changed:
        output.say(f"{result.id} is up to date at {place}.")
    for line in news_of(replace(result, changed=False) if dry_run else result):
        output.say(line)
    for warning in result.warnings:
        output.warn(warning)


def resume_command(session_id: str, cwd: str, current: str = "") -> str:
    move = f"cd {shlex.quote(cwd)} && " if cwd not in ("", current) else ""
    return f"{move}claude --resume {shlex.quote(session_id)}"


def _restore_all(host: Host, request: Request, as_json: bool) -> None:
    with output.progress(host, "Restoring"):
        results, outcome = restore_all(host, request)
    _print_ids(results, as_json)
    if request.dry_run:
        for result in results:
            report(replace(result, warnings=[]), dry_run=True)
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        output.warn(warning)
    if not request.dry_run:
        changed, forked = sum(r.changed for r in results), sum(r.is_forked for r in results)
        forks = f" {forked} of them forked, with the other side beside it." if forked else ""
        output.say(
            f"Restored {counted(changed, 'session')}; {len(results) - changed} up to date."
            f"{forks} Resume one with `claude --resume` in its project."
        )
    outcome.raise_failure("restored")


def _print_ids(results: list[Restored], as_json: bool) -> None:
    if as_json:
        output.print_json([result.as_json() for result in results])
    else:
        click.echo("".join(f"{plain(result.id)}\n" for result in results), nl=False)
