"""The model's Markdown as HTML. Raw HTML stays text, and nothing is loaded from anywhere."""

from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup, escape

from sessync.text import plain
from sessync.web.code import coloured

_FOLLOWED = ("http://", "https://", "mailto:")
_HEADINGS_ABOVE = 3
"""The page's own."""


class _Renderer(RendererHTML):
    """Each public method renders the token of its name."""

    def text(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return str(escape(plain(tokens[idx].content, lines=True)))

    def code_inline(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        return f"<code>{coloured(tokens[idx].content)}</code>"

    def fence(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        language = next(iter(tokens[idx].info.split()), "")
        code = coloured(tokens[idx].content.removesuffix("\n"), language)
        return f'<div class="code"><pre tabindex="0"><code>{code}</code></pre></div>\n'

    code_block = fence  # type: ignore[assignment]

    def link_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        return _link(str(tokens[idx].attrs["href"]))

    def image(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        description = escape(plain(tokens[idx].content))
        return f"{_link(str(tokens[idx].attrs['src']))}[image: {description}]</a>"

    def table_open(self, *_: object) -> str:
        return '<div class="table" tabindex="0"><table>\n'

    def table_close(self, *_: object) -> str:
        return "</table></div>\n"


_markdown = MarkdownIt("js-default", {"breaks": True}, renderer_cls=_Renderer)
_code_spans = MarkdownIt("zero", renderer_cls=_Renderer).enable("backticks")


def rendered(text: str) -> Markup:
    env: EnvType = {}
    tokens = _markdown.parse(text, env)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(6, int(token.tag[1]) + _HEADINGS_ABOVE)}"
        elif token.type == "paragraph_open":
            token.attrSet("dir", "auto")
        elif style := token.attrs.pop("style", None):  # The page's policy forbids inline styles.
            token.attrSet("class", str(style).removeprefix("text-align:"))
    return Markup(_markdown.renderer.render(tokens, _markdown.options, env))


def with_code_spans(message: str) -> Markup:
    """For sessync's own messages, which quote commands in backticks and have no other markup."""
    return Markup(_code_spans.renderInline(message))


def _link(address: str) -> str:
    """Any other address, such as a file's path, would mean nothing here, so it is only named."""
    if not address.lower().startswith(_FOLLOWED):
        return f'<a title="{escape(address[:500])}">'
    address = escape(address)
    return f'<a href="{address}" title="{address}" target="_blank" rel="noopener noreferrer">'
