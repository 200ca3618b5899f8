"""Splitting outgoing messages into parts in WhatsApp's markup."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from zupflow.adapters.channels.common import markdown, splitting
from zupflow.adapters.channels.common.markdown import STYLE_DELIMITERS, Mark, Span
from zupflow.adapters.channels.common.splitting import count_utf16_units
from zupflow.core.chat.channels import Button, OutgoingMessage, Part, is_numbered_choice

MAX_TEXT_LENGTH = 4096
MAX_BODY_LENGTH = 1024  # of a caption, or of a message with buttons or a list
MAX_BUTTON_LABEL_LENGTH = 20
MAX_LIST_ROWS = 10
_MARKDOWN_ASTERISKS = {"bold": "**", "italic": "*"}
_OPERAND_PATTERN = re.compile(r"[A-Za-z0-9]{2}")


def render_message(message: OutgoingMessage) -> list[Part]:
    """Split `message` into parts. Buttons that WhatsApp cannot show become lines of its text."""
    if message.template:
        return [Part(f"{message.id}.0", "", "", template=message.template)]
    buttons, lines = _select_buttons(message.buttons)
    spans = _restore_intraword_asterisks(markdown.parse_spans(message))
    if lines:
        spans.append(Span("\n\n" + "\n".join(lines)))
    chunks = list(markdown.split_spans(spans, MAX_TEXT_LENGTH, _measure_size))
    if buttons and chunks:
        chunks[-1:] = _split_button_body(chunks[-1])
    texts = [(_render_markup(chunk), markdown.render_plain_text(chunk)) for chunk in chunks]
    if buttons and not texts:
        texts = [("…", "…")]
    if message.media and texts:
        is_caption = count_utf16_units(texts[0][0]) <= MAX_BODY_LENGTH
        if not is_caption or message.media.kind == "audio" or (buttons and len(texts) == 1):
            texts.insert(0, ("", ""))
    return splitting.build_parts(replace(message, buttons=buttons), texts)


def _restore_intraword_asterisks(spans: list[Span]) -> list[Span]:
    """Keep the asterisks of text such as `2*3*4`, since WhatsApp has no styles inside a word."""
    restored = list(spans)
    for index in range(1, len(spans) - 1):
        previous, span, following = spans[index - 1 : index + 2]
        asterisks = span.marks and _MARKDOWN_ASTERISKS.get(span.marks[-1].kind)
        is_intraword = _OPERAND_PATTERN.fullmatch(previous.text[-1:] + following.text[:1])
        if asterisks and is_intraword and previous.marks == following.marks == span.marks[:-1]:
            restored[index] = Span(f"{asterisks}{span.text}{asterisks}", previous.marks)
    return restored


def _select_buttons(buttons: tuple[Button, ...]) -> tuple[tuple[Button, ...], list[str]]:
    """Return the `buttons` that one post can have, and a line of text for each of the others."""
    choices = tuple(button for button in buttons if not button.url)
    if len(buttons) == 1 and count_utf16_units(buttons[0].label) <= MAX_BUTTON_LABEL_LENGTH:
        return buttons, []
    link_lines = [f"{button.label}: {button.url}" for button in buttons if button.url]
    if len(choices) <= MAX_LIST_ROWS:
        return choices, link_lines
    is_numbered = is_numbered_choice([choice.label for choice in choices], MAX_LIST_ROWS)
    choice_lines = [
        f"{number}. {choice.label}" if is_numbered else f"- {choice.label}"
        for number, choice in enumerate(choices, 1)
    ]
    return (), choice_lines + link_lines


def _split_button_body(chunk: list[Span]) -> list[list[Span]]:
    """Return `chunk` as at most two chunks, the last of which is within `MAX_BODY_LENGTH`."""
    *leading_chunks, body = markdown.split_spans(chunk, MAX_BODY_LENGTH, _measure_size)
    if not leading_chunks:
        return [body]
    text, body_text = ("".join(span.text for span in spans) for spans in (chunk, body))
    remaining_length, head = len(text[: text.rfind(body_text)].rstrip()), []
    for span in chunk:
        if remaining_length > 0:
            head.append(Span(span.text[:remaining_length], span.marks))
            remaining_length -= len(span.text)
    return [head, body]


def _measure_size(spans: Sequence[Span]) -> int:
    return count_utf16_units(_render_markup(spans))


def _render_markup(spans: Sequence[Span]) -> str:
    return markdown.render_spans(spans, str, _wrap_mark)


def _wrap_mark(mark: Mark, text: str) -> str:
    if mark.kind == "link":
        target = mark.value.removeprefix("mailto:")
        return text if target == text else f"{text} ({target})"
    if mark.kind == "pre":
        return f"```{text}```"
    if mark.kind == "quote":
        return markdown.wrap_lines(text, "> ")
    delimiter = STYLE_DELIMITERS[mark.kind]
    return markdown.wrap_lines(text, delimiter, delimiter)
