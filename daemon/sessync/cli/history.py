"""``sessync history``"""

import shlex
from collections.abc import Iterator

import click

from sessync.cli import options, output
from sessync.ops import view
from sessync.store.history import SHORT_ID, Row, Tip, rows_of
from sessync.sync import find as finding
from sessync.sync.find import moment_of
from sessync.text import counted, plain

_TIPS = {Tip.DEFAULT: "default", Tip.FORK: "fork", Tip.BOOKKEEPING: "bookkeeping only"}


@click.command("history")
@click.argument("session_id", metavar="ID", callback=options.not_blank)
@click.option("--all", "every_commit", is_flag=True, help="List every commit, not runs of them.")
@options.json_option
@options.store_options
def command(session_id: str, every_commit: bool, as_json: bool) -> None:
    """Draw a stored session's branches and versions, newest first.

    A line is a run of commits by one host. `restore ID --at COMMIT` and `show ID --at COMMIT`
    take its commit. If the session is damaged, what is sound is drawn, and the status is 6.
    """
    host = options.open_host()
    objects = finding.resolve(host, session_id).objects
    tree = view.whole_tree(objects)
    held = view.local_ids(host, objects, tree.conversations)
    rows = rows_of(tree, every_commit=every_commit, ends=held)
    if as_json:
        versions = [_as_data(row, held.get(row.last.id, [])) for row in rows]
        output.print_json({"id": objects.id, "versions": versions, "problems": tree.problems})
    else:
        if rows:
            _print_rows(rows, held, objects.id)
        for problem in tree.problems:
            click.echo(f"damaged: {plain(problem)}")
        if len(rows) > 1 and not tree.problems:
            name = shlex.quote(session_id)
            output.say(
                f"Bring one back, beside the present one: sessync restore {name} --at COMMIT"
            )
    tree.require_sound(objects)


def graph(rows: list[Row]) -> Iterator[str]:
    """Each row's dot, the lanes that pass it, and the branches that leave from it."""
    width = max(row.lane for row in rows) + 1
    leading_to: dict[int, int] = {}
    for row in rows:
        joining = {lane for lane, number in leading_to.items() if number == row.number}
        reach = max(joining | {row.lane})
        cells = []
        for lane in range(width):
            if lane == row.lane:
                cell = "●" if row.tip else "○"
            elif lane in joining:
                cell = "╯" if lane == reach else "┴"
            elif row.lane < lane < reach:
                cell = "┼" if lane in leading_to else "─"
            else:
                cell = "│" if lane in leading_to else " "
            cells.append(cell + ("─" if row.lane <= lane < reach else " "))
        leading_to = {lane: number for lane, number in leading_to.items() if lane not in joining}
        if row.parent:
            leading_to[row.lane] = row.parent.number
        yield "".join(cells)[:-1]


def _print_rows(rows: list[Row], held: dict[str, list[str]], session_id: str) -> None:
    """Laid out here, not by ``print_table``: a narrow terminal must wrap an id, never cut it."""
    lines = [["", "COMMIT", "HOST", "TIME", "COMMITS", "MESSAGES", ""]]
    for drawing, row in zip(graph(rows), rows, strict=True):
        header = row.last.header
        time = f"{moment_of(header.time).astimezone():%Y-%m-%d %H:%M:%S}"
        counts = str(len(row.commits)), str(header.summary.messages)
        notes = ", ".join(_notes(row, held.get(row.last.id, []), session_id))
        cells = [drawing, row.last.id[:SHORT_ID], row.host, time, *counts, notes]
        lines.append([plain(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        click.echo("  ".join(map(str.ljust, cells, widths)).rstrip())


def _notes(row: Row, local_ids: list[str], session_id: str) -> Iterator[str]:
    if row.tip:
        yield _TIPS[row.tip]
    for local_id in local_ids:
        yield "here" if local_id == session_id else f"here as {local_id}"
    if rewrite := row.rewrite:
        kept = f"kept {rewrite.kept} of {counted(rewrite.had, 'line')}"
        yield f"rewritten ({kept}; before: {rewrite.before[:SHORT_ID]})"
    if not row.is_version:
        yield "part of a rewrite, not a whole version"


def _as_data(row: Row, local_ids: list[str]) -> dict[str, object]:
    header = row.last.header
    return {
        "commit": row.last.id,
        "parent": row.parent.last.id if row.parent else None,
        "host": row.host,
        "cwd": header.origin.cwd or None,
        "started": moment_of(row.commits[0].header.time),
        "time": moment_of(header.time),
        "commits": len(row.commits),
        "messages": header.summary.messages,
        "tip": row.tip,
        "local_ids": local_ids,
        "rewrite": row.rewrite,
        "partial": not row.is_version,
    }
