"""``sessync run``"""

import click

from sessync.cli import options, output
from sessync.cli.hooks import executable
from sessync.cli.restore import report
from sessync.errors import SessyncError, StoreUnavailableError, UsageError
from sessync.service.agent.child import Child
from sessync.service.agent.run import Job, Start
from sessync.service.threads import exit_now


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND [ARGS]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--ref", metavar="NAME", callback=options.not_blank, help="The job's session's name.")
@click.option("--fresh", is_flag=True, help="Start the ref anew. Its old session is kept.")
@options.map_option
@click.option("--force", is_flag=True, help="Go on where it can't be known if Claude is running.")
@click.option(
    "--flush-deadline",
    type=click.FloatRange(0, 86400, min_open=True),
    default=25,
    show_default=True,
    metavar="SECONDS",
    help="How long the final flush may try.",
)
@options.store_options
def command(
    argv: tuple[str, ...],
    ref: str | None,
    fresh: bool,
    maps: tuple[str, ...],
    force: bool,
    flush_deadline: float,
) -> None:
    """Restore the ref's session, mirror while COMMAND runs, flush, and move the ref.

    `claude` is given --resume or --session-id. Other commands get SESSYNC_SESSION_ID and
    SESSYNC_RESUMED. Exits with COMMAND's status, or 4 if the flush failed.
    """
    if not argv:
        raise UsageError('Give a command, as in: sessync run --ref NAME -- claude -p "..."')
    if fresh and not ref:
        raise UsageError("--fresh goes with --ref.")
    host = options.open_host()
    start = Start(options.current_dir(), options.parse_maps(host, maps), fresh, force)
    job = Job(host, argv, ref, start)
    if restored := job.begin():
        report(restored)
    with Child() as child:
        status = child.run(job.arguments(executable()), job.environment())
        try:
            finished = job.finish(flush_deadline)
        except SessyncError as error:
            output.say(f"sessync: the command exited {status}, but the flush failed. {error}")
            exit_now(StoreUnavailableError.exit_code)
        for warning in finished.warnings:
            output.warn(warning)
        if ref and finished.id is None:
            output.warn("The command started no session here, so the ref didn't move.")
        exit_now(status)
