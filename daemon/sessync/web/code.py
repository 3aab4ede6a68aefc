"""Code as HTML, coloured by Pygments. Its text is exactly what was given."""

import functools
import re
from collections.abc import Iterable

from markupsafe import Markup, escape
from pygments import lexers, token
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

_CLASSES = {
    token.Comment: "comment",
    token.Keyword: "keyword",
    token.Operator.Word: "keyword",
    token.String: "string",
    token.Number: "number",
    token.Name.Function: "name",
    token.Name.Class: "name",
    token.Name.Decorator: "name",
    token.Name.Tag: "name",
    token.Name.Builtin: "builtin",
    token.Name.Attribute: "builtin",
    token.Generic.Inserted: "added",
    token.Generic.Deleted: "removed",
    token.Generic.Subheading: "comment",
}
# Some lexers take quadratic time or worse on what isn't ordinary code.
_MAX_COLOURED_CHARS = 20_000
_MAX_COLOURED_LINE = 500
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")


def coloured(code: str, language: str = "", *, file: str = "") -> Markup:
    return Markup("\n").join(coloured_lines(code, language, file=file))


def coloured_lines(code: str, language: str = "", *, file: str = "") -> list[Markup]:
    """One for each of ``code.split("\\n")``. A file's name may stand for the language."""
    lines: list[list[str]] = [[]]
    for name, text in _runs(code, _lexer(language[:40], re.split(r"[/\\]", file)[-1][-100:])):
        for number, piece in enumerate(text.split("\n")):
            if number:
                lines.append([])
            html = _escaped(piece)
            lines[-1].append(f'<span class="{name}">{html}</span>' if name and piece else html)
    return [Markup("".join(pieces)) for pieces in lines]


def _runs(code: str, lexer: Lexer | None) -> Iterable[tuple[str, str]]:
    is_ordinary = len(code) <= _MAX_COLOURED_CHARS and (
        max(map(len, code.split("\n"))) <= _MAX_COLOURED_LINE
    )
    if lexer and is_ordinary:
        # Unlike `get_tokens`, this changes no newline or tab. Lexers expect a last newline.
        runs = [
            (_class_of(kind), text) for _, kind, text in lexer.get_tokens_unprocessed(code + "\n")
        ]
        if "".join(text for _, text in runs) == code + "\n":
            *most, (name, last) = (run for run in runs if run[1])
            return [*most, (name, last[:-1])]
    return [("", code)]


def _escaped(text: str) -> str:
    """A character that reorders text is kept, but boxed in so that it can't disguise the code."""
    html = str(escape(text.encode(errors="replace").decode())).replace("\r", "&#13;")
    return _REORDERING.sub(r'<span class="control">\g<0></span>', html)


@functools.cache
def _class_of(kind: token._TokenType) -> str:
    return next((name for family, name in _CLASSES.items() if kind[: len(family)] == family), "")


@functools.lru_cache(256)
def _lexer(language: str, file: str) -> Lexer | None:
    try:
        if language:
            return lexers.get_lexer_by_name(language)
        return lexers.get_lexer_for_filename(file) if file else None
    except ClassNotFound:
        return None
