"""The content parts of a message, and every operation that depends on the type of a part.

A transcript has text and file references. Before a request is sent, `services.files.model_input`
replaces each reference with text or `InlineMedia`, which the model adapters encode.
"""

from collections.abc import Sequence

from msgspec import Struct

from zupflow.core.files import media_types
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec

IMAGE_TOKENS = 1600
"""The typical cost of a downscaled image, or of the image of a PDF's page."""

_CHARACTERS_PER_TOKEN = 4
# A file's size says little about its text. A low estimate keeps the file in the history, and an
# overflow of the model's context is still detected.
_MAX_ESTIMATED_FILE_CHARACTERS = 16_000
_PART_SEPARATOR = "\n\n"


class InlineMedia(Struct, frozen=True):
    """An image or a PDF with its content. `fallback_text` replaces it if a provider rejects it."""

    name: str
    media_type: str
    base64_data: str
    image_tokens: int
    fallback_text: str

    @property
    def is_pdf(self) -> bool:
        return self.media_type == media_types.PDF

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64_data}"


ContentPart = str | FileReference | InlineMedia
"""One element of a message. A text part is a plain string, so it costs no allocation."""

Content = Sequence[ContentPart]


def describe_file(file: FileReference) -> str:
    """Return the text that introduces `file` to a model."""
    return f"[File {json_codec.encode(file.name)}, {file.content_type}, id {file.id}]"


def join_text(parts: Content) -> str:
    """Return the text of `parts`, with a blank line between them. Media has no text."""
    return _PART_SEPARATOR.join(
        [
            describe_file(part) if isinstance(part, FileReference) else part
            for part in parts
            if not isinstance(part, InlineMedia)
        ]
    )


def has_media(parts: Content) -> bool:
    """Return whether `parts` has an `InlineMedia`."""
    return InlineMedia in map(type, parts)


def count_characters(parts: Content) -> int:
    """Return the size of `parts` as counted against the history and context limits."""
    total = 0
    for part in parts:
        total += len(part) if type(part) is str else _estimate_characters(part)
    return total


def _estimate_characters(part: ContentPart) -> int:
    if isinstance(part, InlineMedia):
        return part.image_tokens * _CHARACTERS_PER_TOKEN + len(part.fallback_text)
    if isinstance(part, str):
        return len(part)
    if media_types.is_image_type(part.content_type):
        return IMAGE_TOKENS * _CHARACTERS_PER_TOKEN
    return min(part.size, _MAX_ESTIMATED_FILE_CHARACTERS)


def prepend_text(prefix: str, parts: Content) -> Content:
    """Return `parts` with `prefix` at the start of its text."""
    if parts and isinstance(parts[0], str):
        return (prefix + parts[0], *parts[1:])
    return (prefix, *parts)


def truncate_content(parts: Content, max_characters: int) -> Content:
    """Return the first `max_characters` of the text of `parts`, followed by a truncation notice."""
    text = join_text(parts)
    notice = f"[Truncated to {max_characters} of {len(text)} characters to fit the context.]"
    return (f"{text[:max_characters]}\n{notice}",)
