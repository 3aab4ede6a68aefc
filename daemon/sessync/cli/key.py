"""``sessync key``"""

import sys

import click

from sessync.backends.connect import connect
from sessync.backends.keys import Key
from sessync.cli import options, output
from sessync.settings import Settings
from sessync.store import key_setup

_MAX_INPUT_BYTES = 4096


@click.group("key")
@options.store_options
def command() -> None:
    """Show, import or make an encryption key."""


@command.command("show")
@options.store_options
def show() -> None:
    """Print this store's key as one line, fit for SESSYNC_KEY."""
    settings = options.settings()
    click.echo(key_setup.key_to_show(settings, connect(settings)).text)


@command.command("import")
@options.store_options
def import_() -> None:
    """Read a key from stdin, check it against the store, and save it."""
    import_from_stdin(options.settings())


@command.command("new")
@options.store_options
def new() -> None:
    """Print a fresh key, and save nothing. A store first used with it is encrypted."""
    click.echo(Key.generate().text)


def import_from_stdin(settings: Settings) -> None:
    if sys.stdin.isatty():
        text = click.prompt("Key, from `sessync key show` (not shown)", hide_input=True, err=True)
    else:
        text = sys.stdin.buffer.read(_MAX_INPUT_BYTES).decode(errors="replace")
    key = Key.parse(text, "The input")
    path, is_confirmed = key_setup.import_key(settings, connect(settings), key)
    output.say(f"Saved key {key.id} in {path}.")
    if not is_confirmed:
        output.warn(
            f"{settings.store} is empty, so the key could not be checked. Its first use from this "
            "host will encrypt it with this key. If it should hold sessions, check --store."
        )
