"""Measure sessync beside rclone, on MinIO behind several links, and print the figures as Markdown.

Times are medians of whole processes, with the ratio to rclone's in brackets. Every restore is
compared with its source. The exit status is 1 if a row fails, or misses a target at full scale,
and stderr then says which. Rows that end in -older use the transcripts of older CLIs.
It runs on Linux, and needs about 12 GB under $TMPDIR.
"""

import fnmatch
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import SubprocessError

import click
import psutil

from bench import chart, hardware, report, results
from bench.failure import BenchError, require
from bench.lab import Lab, Trial, open_lab
from bench.link import Shape
from bench.results import Result
from bench.rows import ROWS, Row
from sessync import log
from sessync.errors import SessyncError

_QUICK_SCALE = 0.02
_ENCRYPTION = {"off": (False,), "on": (True,), "both": (False, True)}
_LINKS = {shape.name.lower(): shape for shape in Shape if shape is not Shape.INSTANT}
_FAILURES = (BenchError, SessyncError, AssertionError, OSError, SubprocessError, psutil.Error)
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _row_names(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str]:
    names = []
    for pattern in ("*" if text is None else text).lower().split(","):
        if not (found := fnmatch.filter(ROWS, pattern.strip())):
            raise click.BadParameter(f"{pattern.strip()!r} is not one of {', '.join(ROWS)}.")
        names += found
    return list(dict.fromkeys(names))


def _in_a_folder(_context: click.Context, _option: click.Parameter, path: Path | None) -> object:
    if path and not path.expanduser().parent.is_dir():
        raise click.BadParameter(f"{path.parent} is not a folder. Make it first.")
    return path and path.expanduser()


@click.command(help=__doc__, epilog=f"Rows: {', '.join(ROWS)}.")
@click.option(
    "--only", metavar="ROW,...", callback=_row_names, help="Run these rows. * is a wildcard."
)
@click.option("--runs", type=click.IntRange(min=1), help="Runs of each timed command. [default: 3]")
@click.option("--scale", type=click.FloatRange(0, min_open=True), help="Multiply the data's size.")
@click.option("--quick", is_flag=True, help=f"Short for --scale {_QUICK_SCALE} --runs 1.")
@click.option("--encryption", type=click.Choice(_ENCRYPTION), default="both", show_default=True)
@click.option(
    "--link",
    type=click.Choice([*_LINKS, "usual"]),
    default="usual",
    help="In place of each row's own links. capped: 30 ms, 100 Mbit/s. uncapped: 30 ms. "
    "gigabit: 2 ms, 1 Gbit/s. loopback: no relay, and only for rows that have it.",
)
@click.option("--json", "saved", type=_FILE, callback=_in_a_folder, help="Merge results into this.")
@click.option("--render", is_flag=True, help="Measure nothing, and print all results in --json.")
@click.option("--targets", is_flag=True, help="Also print each target, and whether it was met.")
@click.option("--svg", type=_FILE, callback=_in_a_folder, help="Write a chart of what is printed.")
def main(
    only: list[str],
    runs: int | None,
    scale: float | None,
    quick: bool,
    encryption: str,
    link: str,
    saved: Path | None,
    render: bool,
    targets: bool,
    svg: Path | None,
) -> None:
    earlier = results.load(saved) if saved else []  # A bad file is refused before any work.
    if render:
        shown, failed = [result for result in earlier if result.row in only], []
        if not shown:
            raise click.UsageError("--render needs --json with a file that holds results.")
    else:
        require("rclone")
        log.configure("error", as_json=False)
        runs, scale = runs or (1 if quick else 3), scale or (_QUICK_SCALE if quick else 1)
        with open_lab(runs, scale) as lab:
            shown, failed = _measure(lab, only, encryption, link, saved)
    shown.sort(key=lambda result: (list(ROWS).index(result.row), result.key))
    if shown:
        click.echo(report.markdown(shown, targets=targets), nl=False)
    if svg:
        svg.write_text(chart.svg(shown), "utf-8")
    if failed:
        raise BenchError(f"Failed or missed a target: {', '.join(dict.fromkeys(failed))}.")


def _measure(
    lab: Lab, names: list[str], encryption: str, link: str, saved: Path | None
) -> tuple[list[Result], list[str]]:
    """Save each result as it comes, and go on after a row fails."""
    platform, done, failed = hardware.describe(), [], []
    for name in names:
        for trial in _trials(lab, ROWS[name], encryption, link):
            mode, began = "on" if trial.encrypted else "off", time.monotonic()
            click.echo(f"{name} ({trial.shape}; encryption {mode}): ", err=True, nl=False)
            try:
                work, figures = ROWS[name].measure(trial)
            except _FAILURES as error:
                click.echo(f"failed. {error}", err=True)
                failed.append(name)
                continue
            click.echo(f"took {time.monotonic() - began:.0f} s with set-up", err=True)
            shape = str(trial.shape)
            done.append(Result(name, work, trial.encrypted, shape, lab.scale, platform, figures))
            if saved:
                results.merge(saved, done[-1:])
            for miss in report.misses(done[-1]) if lab.scale == 1 else []:
                click.echo(f"  Missed: {miss}.", err=True)
                failed.append(name)
    return done, failed


def _trials(lab: Lab, row: Row, encryption: str, link: str) -> Iterator[Trial]:
    for shape in _shapes(row, _LINKS.get(link)):
        for encrypted in _ENCRYPTION[encryption] if row.uses_store else (False,):
            yield Trial(lab, encrypted, shape)


def _shapes(row: Row, wanted: Shape | None) -> tuple[Shape, ...]:
    if wanted is Shape.LOOPBACK:  # Other rows count requests, which takes a relay.
        return (wanted,) if wanted in row.links else ()
    return (wanted,) if wanted and Shape.INSTANT not in row.links else row.links


if __name__ == "__main__":
    main()
