"""Find the strings in JSON, however it is spelled. It is slow, as every token costs a step."""

import json
import re
from collections.abc import Iterator

from sessync.remap.fields import DEPTH, Field, Step

_TOKEN = re.compile(rb'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]', re.DOTALL)


def strings(text: bytes) -> Iterator[tuple[Field, int, int]]:
    """Each string in valid JSON, down to the table's depth, with the keys that lead to it."""
    keys: list[str] = []
    for token in _TOKEN.finditer(text):
        if token.start(1) < 0:
            if token[0] in b"{[":
                keys.append("")
            else:
                keys.pop()
        elif len(keys) > DEPTH:
            continue
        elif token[2]:
            keys[-1] = text_of(token[1])
            yield (*keys[:-1], Step.THE_KEY_ITSELF), *token.span(1)
        else:
            yield tuple(keys), *token.span(1)


def text_of(literal: bytes) -> str:
    """The text of a JSON string, given with its quotes."""
    text = literal.decode(errors="surrogateescape")
    return str(json.loads(text)) if "\\" in text else text[1:-1]
