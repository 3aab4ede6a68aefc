"""``sessync search``"""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from typing import Any

import click

from sessync.claude.messages import one_line
from sessync.cli import options, output
from sessync.cli.progress import DelayedBar
from sessync.cli.times import moment
from sessync.errors import UsageError
from sessync.fulltext import index
from sessync.fulltext.passages import Source
from sessync.fulltext.refresh import Progress
from sessync.fulltext.search import DEFAULT_LIMIT, SearchHit, search
from sessync.store.history import SHORT_ID
from sessync.sync.find import Query
from sessync.text import counted, plain, short_id

_SOURCES = {
    Source.TITLE: "Title",
    Source.PROMPT: "User",
    Source.ANSWER: "Claude",
    Source.SUMMARY: "Summary",
    Source.INPUT: "Tool",
    Source.RESULT: "Result",
}
_WORTH_A_NOTE = 20


@click.command("search")
@click.argument("words", metavar="TEXT", nargs=-1)
@click.option("--results", is_flag=True, help="Also look in tools' output.")
@options.text("--cwd", "DIR", "Only in this project's sessions.")
@options.text("--tenant", "NAME", "Only in this tenant's.")
@options.text("--ref", "NAME", "Only in those written under this ref.")
@click.option("--tag", metavar="TAG", help="Only in sessions with this tag.")
@click.option("--search", metavar="TEXT", help="Only in those with this in the title.")
@click.option("--host", metavar="NAME", help="Only what was written there.")
@click.option("--since", metavar="WHEN", callback=moment, help="An age such as 7d, or a date.")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=DEFAULT_LIMIT,
    show_default=True,
    metavar="N",
    help="At most this many hits.",
)
@click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip these.")
@click.option("--offline", is_flag=True, help="Answer from the index, without asking the store.")
@click.option("--drop-index", is_flag=True, help="Remove this host's index, and stop.")
@options.json_option
@options.store_options
def command(
    words: tuple[str, ...],
    results: bool,
    tenant: str | None,
    ref: str | None,
    offline: bool,
    drop_index: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Find text in the prompts, answers, titles and tool calls of all stored sessions.

    TEXT is literal, in any letter case, and may be part of a word. Put -- before one that starts
    with a dash. The first search builds an index on this host, which holds the text unencrypted.
    """
    if drop_index and words:
        raise UsageError("Give TEXT or --drop-index, not both.")
    host = options.open_host(expects_store=True)
    if drop_index:
        file = index.file_of(host)
        output.say(f"Removed {file.path}." if file.remove() else "This host has no index.")
        return
    with _progress() as on_progress:
        found = search(
            host,
            " ".join(words),
            Query(**filters),
            results=results,
            offline=offline,
            tenant=tenant,
            ref=ref,
            on_progress=on_progress,
        )
    for warning in found.warnings:
        output.warn(warning)
    if as_json:
        output.print_json(found.hits)
    elif found.hits:
        _print(found.hits)
    elif not found.has_more:
        output.say(
            "Nothing matches." + ("" if results else " --results also looks in tools' output.")
        )
    if found.has_more:
        end = filters["offset"] + filters["limit"]
        output.say(f"There are more. --offset {end} goes on, and --limit shows more.")


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    """A bar on a terminal, from when there is something to read. Elsewhere, one line."""
    with contextlib.ExitStack() as stack:
        bars: list[DelayedBar] = []

        def report(done: int, total: int) -> None:
            if not sys.stderr.isatty():
                if not done and total >= _WORTH_A_NOTE:
                    output.say(f"Indexing {counted(total, 'session')}.")
                return
            if not bars:
                bar = DelayedBar("Indexing sessions", of_bytes=False)
                bars.append(stack.enter_context(bar))
            bars[0].update(done, total)

        yield report


def _print(hits: tuple[SearchHit, ...]) -> None:
    """Hits that follow one another in a session share its heading."""
    flags = options.store_flags()
    for number, hit in enumerate(hits):
        if not number or hit.session != hits[number - 1].session:
            title = click.style(plain(one_line(hit.title, 80)) or "(no prompt)", bold=True)
            place = click.style(plain(hit.cwd or ""), dim=True)
            click.echo(
                "\n" * bool(number) + f"{plain(short_id(hit.session))}  {title}  {place}".rstrip()
            )
        speaker = hit.tool or _SOURCES[hit.source]
        when = f"{hit.time.astimezone():%Y-%m-%d %H:%M}"
        facts = [f"{speaker} in a subagent" if hit.agent else speaker, hit.host, when]
        click.echo(f"\n  {click.style(plain('  '.join(facts)), fg='cyan')}")
        click.echo(f"  {_highlighted(hit)}")
        click.echo(f"  {click.style(_command('show', hit.session, _place(hit) + flags), dim=True)}")
    output.say(f"\nTo go on with the first: {_command('resume', hits[0].session, flags)}")


def _highlighted(hit: SearchHit) -> str:
    start, end = hit.highlight
    match = click.style(hit.excerpt[start:end], fg="yellow", bold=True)
    return hit.excerpt[:start] + match + hit.excerpt[end:]


def _place(hit: SearchHit) -> list[str]:
    given = {
        "--at": hit.at and hit.at[:SHORT_ID],
        "--agent": hit.agent,
        "--message": hit.message,
    }
    return [word for flag, value in given.items() if value for word in (flag, value)]


def _command(verb: str, session: str, flags: list[str]) -> str:
    """Ids are whole, since ids that a program chose may all start alike."""
    words = [*flags, "--", session] if session.startswith("-") else [session, *flags]
    return plain(shlex.join(["sessync", verb, *words]))
