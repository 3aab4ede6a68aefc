"""Printing for people and for programs. Results go to stdout, all else to stderr."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from sessync.text import plain

if TYPE_CHECKING:
    from sessync.sync.local.host import Host


def say(message: str) -> None:
    click.echo(plain(message, lines=True), err=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for thread pools, in which a request may hang for minutes."""
    for stream in filter(None, (sys.stdout, sys.stderr)):  # One that was closed is None.
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


def print_json(value: object) -> None:
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_labelled(**messages: Sequence[str]) -> None:
    for label, own in messages.items():
        for message in own:
            click.echo(f"{label}: {plain(message)}")


def print_table(
    columns: Sequence[str], rows: Sequence[Sequence[str]], *, shrink: Sequence[str]
) -> None:
    """On a terminal, the columns in ``shrink`` are cut to fit. Into a pipe, nothing is."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    cells = [[Text(plain(cell), no_wrap=True, overflow="ellipsis") for cell in row] for row in rows]
    table = Table(
        *(Column(name, no_wrap=name not in shrink) for name in columns), box=None, pad_edge=False
    )
    for row in cells:
        table.add_row(*row)
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo(re.sub(" +$", "", captured.get(), flags=re.MULTILINE), nl=False)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


@contextlib.contextmanager
def progress(host: "Host", label: str) -> Iterator[None]:
    """On a terminal, draw a bar for the host's transfers once they have taken half a second."""
    if not sys.stderr.isatty():
        yield
        return
    from sessync.cli.progress import DelayedBar

    with DelayedBar(label) as bar:
        host.on_progress, host.on_total = bar.advance, bar.expect
        host.without_progress = bar.paused
        yield
