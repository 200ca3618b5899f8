"""Decoding the markup of Slack's message text: escapes, references, links and emoji names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from zupflow.core.chat.channels import Bot
from zupflow.core.formats import json_codec

_TOKEN_PATTERN = re.compile(
    r"<(?P<target>[^<>|]*)(?:\|(?P<label>[^<>]*))?>"
    r"|:(?P<emoji>[a-z0-9_+-]{1,100}):(?::skin-tone-(?P<tone>[2-6])(?:-[2-6])?:)?"
)
_CODE_PATTERN = re.compile(r"(```.*?```|`[^`\n]*`)", re.DOTALL)
_SKIN_TONES = dict(zip("23456", "🏻🏼🏽🏾🏿", strict=True))


def decode_text(text: str, bot: Bot, blocks: Any = None) -> str:
    """Return `text` as its author saw it.

    `blocks` is the message's field of that name. It has the code points of each standard emoji,
    for which `text` has only a name. A custom emoji keeps its name.
    """
    emoji_by_name = dict(_find_emoji(blocks))
    # Rich text lists every emoji, so any other name, as in `std::thread::id`, is literal text.
    has_rich_text = any(element.get("type") == "rich_text" for element in iterate_elements(blocks))
    chunks = []
    for index, chunk in enumerate(_CODE_PATTERN.split(text)):
        is_code = index % 2 == 1
        emoji = {} if is_code else emoji_by_name
        chunks.append(_decode_tokens(chunk, bot, emoji, look_up=not (is_code or has_rich_text)))
    return "".join(chunks).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def iterate_elements(blocks: Any) -> Iterator[dict[str, Any]]:
    """Yield every object within `blocks`, at any depth, in document order."""
    stack = [blocks]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack += reversed(value.values())
        elif isinstance(value, list):
            stack += reversed(value)


def _decode_tokens(
    text: str, bot: Bot, emoji_by_name: Mapping[tuple[str, str], str], *, look_up: bool
) -> str:
    """A name that is not in `emoji_by_name` stays as it is, unless `look_up` is set."""

    def decode_token(match: re.Match[str]) -> str:
        if not match["emoji"]:
            return _decode_reference(match["target"], match["label"] or "", bot)
        name, tone = match["emoji"], match["tone"] or ""
        if emoji := emoji_by_name.get((name, tone)):
            return emoji
        adjacent_characters = (
            text[match.start() - 1 : match.start()] + text[match.end() : match.end() + 1]
        )
        is_inside_word = (
            len(adjacent_characters) == 2
            and adjacent_characters.isascii()
            and adjacent_characters.isalnum()
        )
        emoji = _look_up_emoji(name) if look_up and not is_inside_word else None  # not 1:100:5
        return emoji + _SKIN_TONES.get(tone, "") if emoji else match[0]

    return _TOKEN_PATTERN.sub(decode_token, text)


def _decode_reference(target: str, label: str, bot: Bot) -> str:
    if target[:1] in ("@", "#"):
        return target[0] + (bot.name if target[1:] == bot.id else label or target[1:])
    if target[:1] == "!":
        return label or "@" + target[1:]
    # Slack links a typed address by itself, and keeps what was typed as the label.
    address = target.removeprefix("mailto:").removeprefix("tel:")
    label_digits = re.sub(r"\D", "", label)
    if target.startswith("tel:") and label_digits and address.endswith(label_digits):
        return label
    if label and not address.rstrip("/").casefold().endswith(label.rstrip("/").casefold()):
        return f"{label} ({address})"
    return label or address


def _find_emoji(blocks: Any) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield the name and skin tone of each standard emoji in `blocks`, with its characters."""
    for element in iterate_elements(blocks):
        if element.get("type") != "emoji":
            continue
        name, tone = str(element.get("name")), str(element.get("skin_tone") or "")
        if isinstance(element.get("unicode"), str):
            with suppress(ValueError, OverflowError):
                emoji = "".join(chr(int(code, 16)) for code in element["unicode"].split("-"))
                yield (name, tone), json_codec.sanitize_text(emoji)
        elif standard_emoji := _look_up_emoji(name):
            yield (name, tone), standard_emoji + _SKIN_TONES.get(tone, "")


def _look_up_emoji(name: str) -> str | None:
    """Resolve a common name, for text that comes without blocks, such as a slash command's."""
    from rich.emoji import Emoji, NoEmoji  # Its table is large, and few messages need it.

    try:
        return str(Emoji(name))
    except NoEmoji:
        return None
