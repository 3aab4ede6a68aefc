"""An SVG bar chart of the races with rclone on the capped link."""

from collections.abc import Sequence
from html import escape

from bench.failure import BenchError
from bench.link import Shape
from bench.report import quantity
from bench.results import PER_APPEND, RCLONE, Result

_WIDTH, _MARGIN, _BARS_AT, _LONGEST, _LINE = 720, 16, 170, 470, 20
_COLOURS = {
    "sessync": "#2f81f7",
    "sessync, encrypted": "#2da44e",
    RCLONE: "#8c959f",
    PER_APPEND: "#bf8700",
}
# The chart has its own background, since a page's theme need not be the system's.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.work { font-weight: 600 }
.page { fill: #fff }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } }
"""


def svg(results: Sequence[Result]) -> str:
    groups: dict[str, dict[str, float]] = {}
    link = str(Shape.CAPPED)
    for result in results:
        for figure in result.figures:
            if result.link == link and figure.target and figure.target.of_rclone:
                own = "sessync, encrypted" if result.encrypted else "sessync"
                groups.setdefault(result.work, {}).update({own: figure.value, **figure.peers})
    if not groups:
        raise BenchError("No result has a time to chart. Run a row such as restore-quiet first.")
    pixels = _LONGEST / max(max(times.values()) for times in groups.values())
    title = f"Median seconds on a link of {link}. Shorter is better."
    parts, y = [_text(_MARGIN, _MARGIN + 10, title)], _MARGIN + 10
    for work, times in groups.items():
        y += _LINE + 12
        parts.append(_text(_MARGIN, y, work.replace("`", ""), ' class="work"'))
        for tool in filter(times.__contains__, _COLOURS):
            y += _LINE
            length = times[tool] * pixels
            parts += [
                _text(_BARS_AT - 8, y, tool, ' text-anchor="end"'),
                (
                    f'<rect x="{_BARS_AT}" y="{y - 12}" width="{length:.1f}" height="15" rx="2" '
                    f'fill="{_COLOURS[tool]}"/>'
                ),
                _text(_BARS_AT + length + 6, y, quantity(times[tool], "s")),
            ]
    size = f'width="{_WIDTH}" height="{y + _MARGIN}"'
    head = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + _MARGIN}" '
            'role="img">'
        ),
        f"<title>{escape(title)}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="page" {size} rx="6"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{attributes}>{escape(words)}</text>'
