"""``sessync run``"""

import contextlib
import functools
import sys

import click

from sessync.cli import code_offer, options, output
from sessync.cli.restore import report
from sessync.errors import SessyncError, StoreUnavailableError, UsageError
from sessync.service.agent import command_line
from sessync.service.agent.child import Child, Ended
from sessync.service.agent.run import Job, Start


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND [ARGS]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--ref", metavar="NAME", callback=options.not_blank, help="The job's session's name.")
@click.option("--fresh", is_flag=True, help="Start the ref anew. Its old session is kept.")
@options.map_option
@click.option("--force", is_flag=True, help="Go on where it can't be known if Claude is running.")
@code_offer.flag
@options.flush_deadline_option
@options.store_options
def command(
    argv: tuple[str, ...],
    ref: str | None,
    fresh: bool,
    maps: tuple[str, ...],
    force: bool,
    code: bool,
    flush_deadline: float,
) -> None:
    """Restore the ref's session, mirror while COMMAND runs, flush, and move the ref.

    `claude` is given --resume or --session-id. Other commands get SESSYNC_SESSION_ID and
    SESSYNC_RESUMED. Exits with COMMAND's status, or 4 if the flush failed or COMMAND left Claude
    running.
    """
    if not argv:
        raise UsageError('Give a command, as in: sessync run --ref NAME -- claude -p "..."')
    if fresh and not ref:
        raise UsageError("--fresh goes with --ref.")
    host = options.open_host()
    rules = options.parse_maps(host, maps)
    start = Start(options.current_dir(), rules, fresh, force, sys.stdout.isatty())
    hook = command_line.one_off_hook(options.executable(), options.flag_words())
    job = Job(host, argv, ref, start)
    child = Child(host.settings.claude_dir, flush_deadline, _say)
    try:
        fetched = child.prepare(job.begin)
        for restored in fetched.restored if fetched.id else ():
            report(code_offer.without_checkout_warning(restored) if code else restored)
            bring = functools.partial(
                code_offer.bring, host, restored, code, is_job=bool(ref), start=start.cwd
            )
            job.tell(child.prepare(bring))
        fetched.warnings += command_line.task_warnings()
        for warning in fetched.warnings:
            _warn(warning)
        ended = child.run(job.arguments(hook), job.environment())
    except SessyncError as error:
        _say(str(error))
        output.exit_now(error.exit_code)
    output.exit_now(_finish(job, ended, ref))


def _finish(job: Job, ended: Ended, ref: str | None) -> int:
    """Flush, say what is amiss, and return the exit status."""
    status = ended.status
    try:
        finished = job.finish(ended.flush_seconds)
    except SessyncError as error:
        _say(f"the command exited {ended.status}, but the flush failed. {error}")
        status = StoreUnavailableError.exit_code
    else:
        for warning in (*finished.warnings, *finished.flushed.code_warnings):
            _warn(warning)
        if ref and finished.id is None:
            _warn("The command started no session here, so the ref didn't move.")
    if ended.jobs:
        _warn(f"The command left {ended.jobs} running. Nothing is mirrored from now on.")
    if ended.claudes:
        _say(
            f"the command exited {ended.status}, but left Claude Code running: {ended.claudes}. "
            "What it writes from now on is not mirrored. Run `sessync sync` once it has ended, "
            "or make the command wait for it."
        )
        status = StoreUnavailableError.exit_code
    return status


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal changes neither flush nor status.
        output.say(f"sessync: {message}")


def _warn(message: str) -> None:
    with contextlib.suppress(OSError):
        output.warn(message)
