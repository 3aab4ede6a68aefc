"""``sessync list``"""

import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from sessync.cli import options, output
from sessync.cli.sides import settle_command, side_lines
from sessync.cli.times import moment
from sessync.ops.selection import select
from sessync.remap import paths
from sessync.store.catalog import Card
from sessync.store.forks import Side
from sessync.store.tenants import tenant_of
from sessync.sync.find import Query, SessionInfo
from sessync.sync.local.catalog_cache import CatalogCache
from sessync.text import age, plain, short_id

_DEFAULT_ROWS = 50


@click.command("list")
@options.text("--cwd", "DIR", "Only this project's.")
@options.text("--tenant", "NAME", "Only this tenant's.")
@options.text("--ref", "NAME", "Only those that this ref has named.")
@click.option("--size", "with_sizes", is_flag=True, help="Also each one's stored bytes.")
@click.option(
    "--sort",
    type=click.Choice(["updated", "size"], case_sensitive=False),
    default="updated",
    help="size puts the largest first, and shows it.",
)
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many.")
@click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip these.")
@click.option("--tag", metavar="TAG", help="Only those with this tag.")
@click.option("--host", metavar="NAME", help="Only those last written there.")
@click.option("--since", metavar="WHEN", callback=moment, help="An age such as 7d, or a date.")
@click.option("--search", metavar="TEXT", help="Text in the title or the first prompt.")
@options.json_option
@options.store_options
def command(
    tenant: str | None, ref: str | None, with_sizes: bool, sort: str, as_json: bool, **filters: Any
) -> None:
    """List stored sessions, newest first.

    A terminal shows 50 unless --limit says otherwise.
    """
    is_capped = filters["limit"] is None and not as_json and sys.stdout.isatty()
    if is_capped:
        filters["limit"] = _DEFAULT_ROWS
    query = Query(**filters)
    host = options.open_host(expects_store=True)
    cards, sizes = select(host, query, tenant, ref, sized=with_sizes, by_size=sort == "size")
    forks = CatalogCache(host).forks_of(cards)
    if as_json:
        rows = msgspec.to_builtins([SessionInfo.of(card) for card in cards])
        for row, size in zip(rows, sizes, strict=False):
            row["bytes"] = size
        output.print_json([row | {"sides": sides} for row, sides in zip(rows, forks, strict=True)])
    elif cards:
        print_sessions(cards, sizes=sizes, forks=forks)
        if is_capped and len(cards) == query.limit:
            output.say(f"These are the first {query.limit}. --limit and --offset show more.")
    else:
        output.say("No stored session matches. `sessync sync` uploads this host's.")


def print_sessions(
    cards: list[Card],
    *,
    numbered: bool = False,
    sizes: Sequence[int] = (),
    forks: Sequence[Sequence[Side]] = (),
) -> None:
    """Print the table, and then on stderr the sides of each fork. ``forks`` go with the cards."""
    ids = _short_ids([card.id for card in cards])
    columns = {
        "#": [str(number) for number in range(1, len(cards) + 1) if numbered],
        "ID": ids,
        "TITLE": [card.summary.label[:80] or "(no prompt)" for card in cards],
        "TAG": [card.summary.tag for card in cards],
        "REF": [card.ref for card in cards],
        "TENANT": [tenant_of(card.origin) or "" for card in cards],
        "PROJECT": [_project(card) for card in cards],
        "HOST": [card.origin.host for card in cards],
        "UPDATED": [age(card.updated / 1000) for card in cards],
        "FORK": [f"{len(sides)} sides" if sides else "" for sides in forks],
        "SIZE": [output.size(size) for size in sizes],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    rows = list(zip(*shown.values(), strict=True))
    output.print_table(list(shown), rows, shrink=("TITLE", "PROJECT", "REF", "TENANT", "TAG"))
    for name, sides in zip(ids, forks, strict=False):
        if sides:
            output.say(f"\n{plain(name)} has forked. To choose: {settle_command(name, sides)}")
            output.say("\n".join(f"  {line}" for line in side_lines(sides, indent=2)))


def _short_ids(ids: list[str]) -> list[str]:
    short = list(map(short_id, ids))
    return short if len(set(short)) == len(set(ids)) else ids


def _project(card: Card) -> str:
    parts = card.origin.home_relative
    return card.origin.cwd or card.origin.folder if parts is None else paths.join("~", parts)
