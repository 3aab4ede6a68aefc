"""``python -m sessync.service.probe METHOD PATH``: call the daemon from an image with no curl.

It finds the socket in the state folder, so it needs none of the daemon's flags, keys or token.
"""

import json
import sys
import time

import click

from sessync.config import load_settings
from sessync.errors import SessyncError, StoreUnavailableError
from sessync.service.client import call_at
from sessync.sync.local.state_dir import DAEMON_LOCK, socket_in
from sessync.system.threads import retry_until

_REPLY_SECONDS = 600


@click.command()
@click.argument("method", type=click.Choice(["GET", "POST"], case_sensitive=False))
@click.argument("path")
@click.option("--retry", default=0.0, metavar="SECONDS", help="Wait out an outage for this long.")
def command(method: str, path: str, retry: float) -> None:
    """Print the daemon's reply, or its error with exit status 1, as a health check must."""
    try:
        reply = retry_until(
            time.monotonic() + retry,
            lambda: _call(method.upper(), path),
            lambda error: isinstance(error, StoreUnavailableError),
        )
    except SessyncError as error:
        click.echo(f"sessync: {error}", err=True)
        sys.exit(1)
    click.echo(json.dumps(reply))


def _call(method: str, path: str) -> object:
    state_dir = load_settings(store="/").state_dir
    for lock in sorted(state_dir.glob(f"*/{DAEMON_LOCK}")):
        if reply := call_at(socket_in(lock.parent), method, path, None, _REPLY_SECONDS):
            return reply
    raise StoreUnavailableError(f"No daemon is running with its state in {state_dir}.")


if __name__ == "__main__":
    command()
