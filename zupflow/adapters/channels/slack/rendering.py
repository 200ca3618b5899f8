"""Rendering outgoing messages as Slack's mrkdwn and blocks."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from zupflow.adapters.channels.common import markdown, splitting
from zupflow.adapters.channels.common.markdown import STYLE_DELIMITERS, Mark, Span
from zupflow.core.chat.channels import Button, OutgoingMessage, Part
from zupflow.core.formats.markdown import is_wide
from zupflow.core.records import Json

MAX_TEXT_LENGTH = 3000  # the limit of a section block, so any part can have buttons
_MAX_LABEL_LENGTH = 75
_MAX_BUTTONS_PER_BLOCK = 25


def escape_text(text: str) -> str:
    """Escape `text` for Slack. Every mention starts with `<`, so the result mentions nobody."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def render_message(message: OutgoingMessage) -> list[Part]:
    """Split `message` into parts in mrkdwn, each within `MAX_TEXT_LENGTH`."""
    chunks = markdown.split_spans(markdown.parse_spans(message), MAX_TEXT_LENGTH, _measure_size)
    return splitting.build_parts(
        message, [(_render_mrkdwn(chunk), markdown.render_plain_text(chunk)) for chunk in chunks]
    )


def build_content_fields(part: Part, *, plain_only: bool = False) -> Json:
    """Return the API fields for `part`. `plain_only` omits markup and images, which can fail."""
    plain_text = escape_text(part.plain)
    has_markup = not plain_only and part.markup != plain_text
    text = part.markup if has_markup else plain_text
    blocks: list[Json] = []
    if part.media and part.media.kind == "image" and not plain_only:
        blocks.append({"type": "image", "image_url": part.media.url, "alt_text": "Image"})
    elif part.media:
        blocks.append(_build_section(escape_text(part.media.url), has_markup=True))
    if text and (blocks or part.buttons):
        blocks.append(_build_section(text, has_markup=has_markup))
    button_elements = [_build_button(index, button) for index, button in enumerate(part.buttons)]
    for start in range(0, len(button_elements), _MAX_BUTTONS_PER_BLOCK):
        blocks.append(
            {"type": "actions", "elements": button_elements[start : start + _MAX_BUTTONS_PER_BLOCK]}
        )
    return {
        "text": text or (escape_text(part.media.url) if part.media else ""),
        "mrkdwn": has_markup,
        "blocks": blocks,
        "parse": "none",
        "link_names": False,
    }


def _build_section(text: str, *, has_markup: bool) -> Json:
    # Unless it is verbatim, Slack turns a bare @channel in a block into a mention.
    style = {"type": "mrkdwn", "verbatim": True} if has_markup else {"type": "plain_text"}
    return {"type": "section", "text": {**style, "text": text}}


def _build_button(index: int, button: Button) -> Json:
    label = {
        "type": "plain_text",
        "text": splitting.truncate_utf16(button.label, _MAX_LABEL_LENGTH),
    }
    target = {"url": button.url} if button.url else {"value": button.value}
    style = {"style": button.style} if button.style else {}
    return {"type": "button", "action_id": f"button_{index}", "text": label, **target, **style}


def _measure_size(spans: Sequence[Span]) -> int:
    return max(
        map(
            splitting.count_utf16_units,
            (_render_mrkdwn(spans), escape_text(markdown.render_plain_text(spans))),
        )
    )


def _render_mrkdwn(spans: Sequence[Span]) -> str:
    return markdown.render_spans(list(_separate_cjk_spans(spans)), escape_text, _wrap_mark)


def _separate_cjk_spans(spans: Sequence[Span]) -> Iterator[Span]:
    """Insert zero-width spaces in CJK text, as Slack parses delimiters only at word boundaries."""
    yield from spans[:1]
    for previous, span in pairwise(spans):
        boundary = previous.text[-1:] + span.text[:1]
        has_delimiter = any(
            mark.kind in STYLE_DELIMITERS for mark in {*previous.marks} ^ {*span.marks}
        )
        if has_delimiter and any(map(is_wide, boundary)) and boundary == boundary.strip():
            yield Span("\u200b", tuple(mark for mark in previous.marks if mark in span.marks))
        yield span


def _wrap_mark(mark: Mark, inner_text: str) -> str:
    if mark.kind == "link":
        return f"<{escape_text(mark.value)}|{' '.join(inner_text.splitlines())}>"
    if mark.kind == "quote":
        return "> " + inner_text.replace("\n", "\n> ")
    if mark.kind == "pre":
        # mrkdwn has no escapes, so a fence in the code is broken up with zero-width spaces.
        return "```\n" + re.sub("`(?=``)", "`\u200b", inner_text) + "\n```"
    if mark.kind == "code" and "`" in inner_text:
        return inner_text
    delimiter = STYLE_DELIMITERS[mark.kind]
    return markdown.wrap_lines(inner_text, delimiter, delimiter)
