"""Commands run in this process on a ``World``'s hosts, and transcript lines of every shape."""

import json
from unittest import mock

from click.testing import CliRunner

from sessync.cli.commands import cli
from sessync.errors import SessyncError

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
"""A PNG, in base64."""


def sessync(peer, *args, status=0):
    """An expected failure's message is in the result's ``exception``."""
    with (
        mock.patch("sessync.cli.options.open_host", return_value=peer.host),
        mock.patch("sessync.log.configure"),  # It would outlast the test.
    ):
        result = CliRunner().invoke(cli, [str(arg) for arg in args])
    error = result.exception
    if error and not isinstance(error, SessyncError | SystemExit):
        raise error
    assert getattr(error, "exit_code", result.exit_code) == status, (result.output, error)
    return result


def data_of(peer, *args, **options):
    return json.loads(sessync(peer, *args, "--json", **options).stdout)


def line(**fields):
    return json.dumps(fields).encode() + b"\n"


def entry(role, uuid, parent, content, *, reply=None, **fields):
    message = {"role": role, "content": content, **({"id": reply} if reply else {})}
    return line(type=role, uuid=uuid, parentUuid=parent, message=message, **fields)


def call(call_id, tool, **given):
    return [{"type": "tool_use", "id": call_id, "name": tool, "input": given}]


def result(call_id, content, **fields):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}]


def image(data, media_type="image/png", **source):
    source = {"type": "base64", "media_type": media_type, "data": data, **source}
    return {"type": "image", "source": source}


def talk(*contents, **fields):
    """A chain of messages ``m0``, ``m1`` and so on, from the user and the model in turn."""
    return b"".join(
        entry(("user", "assistant")[n % 2], f"m{n}", f"m{n - 1}" if n else None, content, **fields)
        for n, content in enumerate(contents)
    )


def forked(world):
    """Two hosts that both went on from one start. The second has the later prompt."""
    a, b = world.host("laptop"), world.host("desktop")
    a.ask("start")
    a.sync()
    b.restore()
    for peer in (a, b):
        peer.ask(f"on-{peer.name}")
        peer.sync()
    return a, b
