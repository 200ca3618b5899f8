"""Rendering a model's Markdown as HTML that can run no script and load no resource."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

from zupflow.core.formats.markdown import is_link_allowed, parse_markdown

_LINK = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">')
_RENDER_OPTIONS = MarkdownIt("js-default", {"breaks": True}).options
_MAX_EXPANSION_FACTOR = 20  # Link definitions and sparse tables can multiply a text.


class _SafeRenderer(RendererHTML):
    """Emits no attribute but a checked link target and a list's start. The parser emits no HTML."""

    def link_open(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        url = str(tokens[index].attrs["href"])
        return str(_LINK.format(url)) if is_link_allowed(url) else "<a>"

    def image(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        """Link to the image, because loading it would send its URL to a third party."""
        url = str(tokens[index].attrs["src"])
        label = escape(tokens[index].content or "Image")
        return f"{_LINK.format(url)}{label}</a>" if is_link_allowed(url) else str(label)

    def fence(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        return f'<pre tabindex="0">{escape(tokens[index].content)}</pre>'

    def code_block(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        return self.fence(tokens, index, options, env)

    @staticmethod
    def renderAttrs(token: Token) -> str:
        start = token.attrs.get("start")
        return f' start="{start}"' if isinstance(start, int) else ""


def render_markdown(text: str) -> Markup:
    """Return `text` as HTML. Text over the parser's limits is shown unformatted."""
    tokens = parse_markdown(text)
    for token in tokens or ():
        if re.fullmatch(r"h\d", token.tag):
            token.tag = "h4"  # below the page's own headings
    html = tokens and _SafeRenderer().render(tokens, _RENDER_OPTIONS, {})
    if not html or len(html) > _MAX_EXPANSION_FACTOR * len(text) + 10_000:
        return Markup('<p class="plain">{}</p>').format(text)
    return Markup(html)
