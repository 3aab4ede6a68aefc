"""``sessync ui``"""

import tempfile

import click

from sessync.cli import options, output


@click.command("ui")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port on 127.0.0.1.  [default: any free one]",
)
@options.store_options
def command(port: int) -> None:
    """Serve a read-only page of the stored sessions on this machine, and print its link.

    Anyone on this machine who has the link can read every session, until you press Ctrl-C.
    """
    from sessync.web.server import serve

    def announce(link: str) -> None:
        click.echo(link)
        output.say("Open this link in a browser. Ctrl-C stops the page.")

    # A page that is still being made is not waited for, but its copy of a session is removed.
    with tempfile.TemporaryDirectory(prefix="sessync-", ignore_cleanup_errors=True) as scratch:
        tempfile.tempdir = scratch
        serve(options.open_host(), port, options.store_flags(), announce)
    output.exit_now(0)
