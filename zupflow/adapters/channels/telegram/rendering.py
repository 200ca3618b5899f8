"""Rendering outgoing messages as Telegram's HTML."""

import html
from collections.abc import Sequence
from urllib.parse import unquote

from zupflow.adapters.channels.common import markdown, splitting
from zupflow.adapters.channels.common.markdown import Mark, Span
from zupflow.core.chat.channels import Button, OutgoingMessage, Part
from zupflow.core.records import Json

MAX_TEXT_LENGTH = 4096
MAX_CAPTION_LENGTH = 1024
_MAX_MARKUP_BYTES = 32_768  # Telegram's limit on the text before it removes the tags
_MAX_ROW_LENGTH = 30  # labels that fit side by side on a phone
_TAGS = {"bold": "b", "italic": "i", "strike": "s", "quote": "blockquote"}


def render_message(message: OutgoingMessage) -> list[Part]:
    """Split `message` into parts in HTML. Media gets its own part if the caption is too long."""
    chunks = markdown.split_spans(markdown.parse_spans(message), MAX_TEXT_LENGTH, _measure_size)
    texts = [(_render_html(chunk), markdown.render_plain_text(chunk)) for chunk in chunks]
    if message.media and texts and splitting.count_utf16_units(texts[0][1]) > MAX_CAPTION_LENGTH:
        texts.insert(0, ("", ""))
    return splitting.build_parts(message, texts)


def build_keyboard(buttons: Sequence[Button]) -> Json | None:
    """Return the inline keyboard for `buttons`, or None if there are none."""
    inline_buttons = [
        {"text": button.label, "url": button.url}
        if button.url
        else {"text": button.label, "callback_data": button.value}
        for button in buttons
    ]
    fits_one_row = (
        len(inline_buttons) <= 3 and sum(len(button.label) for button in buttons) <= _MAX_ROW_LENGTH
    )
    rows = [inline_buttons] if fits_one_row else [[button] for button in inline_buttons]
    return {"inline_keyboard": rows} if buttons else None


def _measure_size(spans: Sequence[Span]) -> int:
    scaled_markup_size = (
        len(_render_html(spans).encode()) * MAX_TEXT_LENGTH // _MAX_MARKUP_BYTES + 1
    )
    return max(scaled_markup_size, splitting.count_utf16_units(markdown.render_plain_text(spans)))


def _render_html(spans: Sequence[Span]) -> str:
    return markdown.render_spans(spans, lambda text: html.escape(text, quote=False), _wrap_mark)


def _wrap_mark(mark: Mark, inner_html: str) -> str:
    value = html.escape(mark.value)
    if mark.kind == "link" and mark.value.lower().startswith("mailto:"):
        # Telegram reads such a target as an HTTP URL. It links an address in the text by itself.
        address = html.escape(unquote(mark.value[len("mailto:") :].partition("?")[0]), quote=False)
        return inner_html if address in inner_html else f"{inner_html} ({address})"
    if mark.kind == "link":
        return f'<a href="{value}">{inner_html}</a>'
    if mark.kind == "pre" and value:
        return f'<pre><code class="language-{value}">{inner_html}</code></pre>'
    tag = _TAGS.get(mark.kind, mark.kind)
    return f"<{tag}>{inner_html}</{tag}>"
