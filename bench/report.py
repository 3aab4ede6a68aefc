"""Results as Markdown: a table for each link, with encryption off and on side by side."""

from collections.abc import Iterable, Sequence

from bench.link import Shape
from bench.results import PER_APPEND, RCLONE, Figure, Result

_COLUMNS = ("Work", "Measure", "sessync", "Encrypted", "rclone", "Object per append", "Target", "")
_HEADINGS = {str(Shape.LOOPBACK): "On loopback, with no cap", str(Shape.INSTANT): "On any link"}


def markdown(results: Sequence[Result], *, targets: bool = False) -> str:
    """Tables that suit a page for users, or with ``targets`` also each target and its verdict."""
    tables: dict[str, dict[tuple[str, str], dict[bool, Figure]]] = {str(s): {} for s in Shape}
    for result in results:
        table = tables.setdefault(result.link, {})
        for figure in result.figures:
            table.setdefault((_work(result), figure.name), {})[result.encrypted] = figure
    sections = [_section(link, table, targets) for link, table in tables.items() if table]
    return "\n".join([*sections, _platform(results)])


def misses(result: Result) -> list[str]:
    """A line for each target that the result misses."""
    return [
        f"{figure.name} is {_own(figure)}, and its target is {_target(figure)}"
        for figure in result.figures
        if figure.met is False
    ]


def quantity(value: float, unit: str = "") -> str:
    digits = 0 if value >= 100 or value == int(value) else 1 if value >= 10 else 2
    return f"{value:,.{digits}f} {unit}".strip().replace(" %", "%")


def _work(result: Result) -> str:
    scaled = f" (scale {result.scale:g})" if result.scale != 1 else ""
    return result.work + scaled


def _section(link: str, table: dict[tuple[str, str], dict[bool, Figure]], targets: bool) -> str:
    lines, previous = [], None
    for (work, name), figures in table.items():
        cells = [
            "" if work == previous else work,
            name,
            *(_own(figures.get(encrypted)) for encrypted in (False, True)),
            *(_peer(figures.values(), tool) for tool in (RCLONE, PER_APPEND)),
            _target(next(iter(figures.values()))) if targets else "",
            _verdict(figures) if targets else "",
        ]
        lines.append(cells)
        previous = work
    used = [column for column in range(len(_COLUMNS)) if any(cells[column] for cells in lines)]
    rows = [[cells[column] for column in used] for cells in (_COLUMNS, *lines)]
    return f"### {_HEADINGS.get(link, f'On a link of {link}')}\n\n{_table(rows)}"


def _own(figure: Figure | None) -> str:
    if figure is None:
        return ""
    is_timed = figure.ratio is not None and figure.unit in ("s", "ms")
    return quantity(figure.value, figure.unit) + (f" ({figure.ratio:.2f})" if is_timed else "")


def _peer(figures: Iterable[Figure], tool: str) -> str:
    """Two values appear if the plain and the encrypted result come from different runs."""
    values = (quantity(f.peers[tool], f.unit) for f in figures if tool in f.peers)
    return ", ".join(dict.fromkeys(values))


def _target(figure: Figure) -> str:
    if not (target := figure.target):
        return ""
    unit = "of rclone's" if target.of_rclone else figure.unit
    return f"{'<' if target.strict else '≤'} {target.limit:,g} {unit}".strip().replace(" %", "%")


def _verdict(figures: dict[bool, Figure]) -> str:
    missed = [encrypted for encrypted, figure in figures.items() if figure.met is False]
    if not missed:
        return "met" if any(figure.met for figure in figures.values()) else ""
    if len(missed) == len(figures):
        return "**missed**"
    return f"**missed** with encryption {'on' if missed[0] else 'off'}"


def _platform(results: Sequence[Result]) -> str:
    facts: dict[str, dict[str, None]] = {}
    for result in results:
        for name, value in result.platform.items():
            facts.setdefault(name, {})[value] = None
    rows = [[name, "; ".join(values)] for name, values in facts.items()]
    return f"### Hardware and versions\n\n{_table([['Part', 'Used'], *rows])}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    padded = (map(str.ljust, row, widths) for row in rows)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in padded)
