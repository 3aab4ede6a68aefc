"""Rewrite the listed fields of compact JSON, without reading the tokens of other members.

msgspec splits an object into members and leaves their values as bytes. If joining them again gives
the same text, as it does for all that the CLI writes, one can be swapped without harm to the rest.
"""

from collections.abc import Callable

import msgspec
from msgspec import Raw

from sessync.remap.fields import Layout, Role, Step

_split = msgspec.json.Decoder(dict[str, Raw]).decode
_encode = msgspec.json.encode
_MOST_ROWS_KEPT = 10_000


class MemberRewriter:
    """``move`` gives the JSON string that takes the place of a listed one."""

    def __init__(self, move: Callable[[bytes, Role], bytes]) -> None:
        self._move = move
        self._rows: dict[tuple[str, bytes], bytes] = {}

    def rewrite(self, text: bytes, layout: Layout) -> bytes:
        """Raises ``ValueError`` or ``RecursionError`` unless the text is an object, sound and
        compact wherever a listed field could be."""
        members = _split(text)
        listed, is_table = members.keys() & layout.keys(), Step.ANY_KEY in layout
        if not listed and not is_table:
            return text
        compact = _encode(members)
        if not text.startswith(compact):
            raise ValueError("The object has a space, a repeated key or an escaped key.")
        ending = text[len(compact) :]
        if is_table:
            return self._table(members, layout) + ending
        for key in listed:
            members[key] = Raw(self._value(bytes(members[key]), layout[key]))
        return _encode(members) + ending

    def _value(self, text: bytes, inside: Role | Layout) -> bytes:
        if isinstance(inside, Role):
            return self._move(text, inside) if text.startswith(b'"') else text
        may_hold_fields = text.startswith(b"{") or Step.ANY_KEY in inside
        return self.rewrite(text, inside) if may_hold_fields else text

    def _table(self, members: dict[str, Raw], layout: Layout) -> bytes:
        """A snapshot's files. Most rows are those of the snapshot before, so results are kept."""
        if len(self._rows) > _MOST_ROWS_KEPT:
            self._rows.clear()
        rows = zip(members, map(bytes, members.values()), strict=True)
        return b"{%b}" % b",".join([self._rows.get(row) or self._row(row, layout) for row in rows])

    def _row(self, row: tuple[str, bytes], layout: Layout) -> bytes:
        key, value = row
        new_key = self._value(_encode(key), layout[Step.THE_KEY_ITSELF])
        self._rows[row] = new_key + b":" + self._value(value, layout[Step.ANY_KEY])
        return self._rows[row]
