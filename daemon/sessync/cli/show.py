"""``sessync show``"""

from collections.abc import Iterable

import click

from sessync.claude.conversation import Extent
from sessync.cli import options, output, show_formats
from sessync.cli.show_formats import Shown
from sessync.errors import UsageError
from sessync.ops import view
from sessync.sync import find as finding
from sessync.text import counted, plain

_FORMATS = {
    "text": show_formats.as_text,
    "markdown": show_formats.as_markdown,
    "jsonl": show_formats.as_jsonl,
    "brief": show_formats.as_brief,
}
_EXTENT_FLAGS = {Extent.RESUMED: "", Extent.EARLIER: "--earlier ", Extent.ALL: "--all "}


@click.command("show")
@click.argument("session_id", metavar="[ID]", required=False, callback=options.not_blank)
@options.text("--ref", "NAME", "The session of this ref.")
@click.option(
    "--limit", type=click.IntRange(min=0), metavar="N", help="At most this many messages."
)
@click.option("--offset", default=0, metavar="N", help="Skip these. -N starts N from the end.")
@options.text("--message", "UUID", "Start at this one, wherever in the file it is.")
@options.text("--agent", "ID", "A subagent's instead.")
@options.text("--at", "COMMIT", "A version, from `history`.")
@click.option("--earlier", is_flag=True, help="Also what a compaction replaced with a summary.")
@click.option("--all", "everything", is_flag=True, help="Also rewound messages, in written order.")
@click.option("--verbose", is_flag=True, help="Also thinking, and all of tools' input and output.")
@click.option(
    "--format",
    "style",
    type=click.Choice(list(_FORMATS), case_sensitive=False),
    help="brief is a short hand-over to paste into a new session.  [default: text]",
)
@options.json_option
@options.store_options
def command(
    session_id: str | None,
    ref: str | None,
    limit: int | None,
    offset: int,
    message: str | None,
    agent: str | None,
    at: str | None,
    earlier: bool,
    everything: bool,
    verbose: bool,
    style: str | None,
    as_json: bool,
) -> None:
    """Print a stored session's details, subagents and conversation, without restoring it.

    The conversation is what Claude Code would resume. Each message has the uuid that
    `fork --at` and --message take. With --message, --offset counts from that message.
    """
    if bool(session_id) == bool(ref):
        raise UsageError("Give one of ID and --ref NAME.")
    if as_json and style:
        raise UsageError("Give --json or --format, not both.")
    if style == "brief" and (limit is not None or offset or message):
        raise UsageError(
            "A brief covers the whole session. Leave out --limit, --offset and --message."
        )
    extent = Extent.ALL if everything else Extent.EARLIER if earlier else Extent.RESUMED
    host = options.open_host()
    found = finding.resolve(host, session_id or finding.ByRef(ref or ""))
    branch = view.choose_branch(host, found, at)
    with view.fetched(found.objects, branch, saved=verbose) as files:
        checkout = view.Checkout(files)
        subagent = checkout.find_agent(agent) if agent else None
        if message:
            conversation, start = checkout.find_message(message, subagent, extent)
            offset = max(0, start + offset)
        else:
            conversation = checkout.conversation(subagent, extent)
        window = range(len(conversation))[offset:][:limit]
        info = view.info_of(branch, checkout)
        shown = Shown(info, branch.tip.id, checkout, subagent, conversation, window, verbose)
        if conversation.bad_lines:
            output.warn(f"Session {found.objects.id}: {conversation.bad_lines}")
        _print((show_formats.as_json if as_json else _FORMATS[style or "text"])(shown))
    if not as_json and style in (None, "text", "markdown"):
        _say_what_is_left(shown)


def _print(pieces: Iterable[str]) -> None:
    for piece in pieces:
        click.echo(plain(piece, lines=True))


def _say_what_is_left(shown: Shown) -> None:
    window, total = shown.window, len(shown.conversation)
    if window and window.stop < total:
        flags = f"{_EXTENT_FLAGS[shown.conversation.extent]}--offset {window.stop}"
        output.say(f"{total - window.stop} more. {flags} goes on from here.")
    if shown.conversation.has_earlier:
        output.say("It was compacted. --earlier also shows what the summary replaced.")
    if rewound := shown.conversation.rewound:
        output.say(
            f"Left out: {counted(rewound, 'message')} that a resume wouldn't load, as after a "
            "rewind. --all shows every message."
        )
