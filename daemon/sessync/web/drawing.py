"""The geometry of a session's history, for an SVG that stands beside its rows."""

import msgspec

from sessync.store.history import Row

ROW_HEIGHT = 56
"""As ``.versions a`` in the style sheet."""
_LANE_WIDTH = 18
_MARGIN = 14


class Dot(msgspec.Struct, frozen=True):
    row: Row
    x: int
    y: int
    edge: str
    """A path down to the parent's dot."""


class Drawing(msgspec.Struct, frozen=True):
    width: int
    height: int
    dots: list[Dot]


def draw(rows: list[Row]) -> Drawing:
    dots = [Dot(row, *_centre(row), _edge(row)) for row in rows]
    return Drawing(max(dot.x for dot in dots) + _MARGIN, len(rows) * ROW_HEIGHT, dots)


def _centre(row: Row) -> tuple[int, int]:
    return _MARGIN + row.lane * _LANE_WIDTH, row.number * ROW_HEIGHT + ROW_HEIGHT // 2


def _edge(row: Row) -> str:
    if row.parent is None:
        return ""
    (x, y), (to_x, to_y) = _centre(row), _centre(row.parent)
    bend = ROW_HEIGHT * 3 // 4
    middle = to_y - bend // 2
    return f"M{x} {y}V{to_y - bend}C{x} {middle} {to_x} {middle} {to_x} {to_y}"
