"""The fallback to text for a request whose PDFs or images the provider rejects."""

import re

from msgspec.structs import replace

from zupflow.core.agents.content import ContentPart, InlineMedia
from zupflow.core.agents.turns import Turn
from zupflow.ports.models import ProviderError

# Servers report unsupported media with 400, 404 (OpenRouter) and 500 (llama.cpp, Ollama).
_REJECTION_CODES = ("invalid_turn", "unknown_model", "provider_error")
_PDF_REJECTION = re.compile(r"pdf|file|document|content", re.IGNORECASE)
_IMAGE_REJECTION = re.compile(
    r"image|vision|multi-?modal|content.{0,40}must be a string", re.IGNORECASE
)


def build_text_fallback(turn: Turn, error: ProviderError) -> Turn | None:
    """Return `turn` with text in place of the media that may have caused `error`, or None.

    PDFs are replaced first, also if the request is too long, since their text is shorter. Without
    this fallback, one rejected file would fail every later run of its session.
    """
    media = [
        part for message in turn.messages for part in message.parts if type(part) is InlineMedia
    ]
    is_rejection = error.code in _REJECTION_CODES and not error.generation_failed
    if any(part.is_pdf for part in media) and (
        error.code in ("invalid_turn", "context_too_long")
        or (is_rejection and _PDF_REJECTION.search(error.message))
    ):
        return _replace_media(turn, include_images=False)
    if media and is_rejection and _IMAGE_REJECTION.search(error.message):
        return _replace_media(turn, include_images=True)
    return None


def _replace_media(turn: Turn, *, include_images: bool) -> Turn:
    def convert_part(part: ContentPart) -> ContentPart:
        if isinstance(part, InlineMedia) and (include_images or part.is_pdf):
            return part.fallback_text
        return part

    messages = [
        replace(message, parts=tuple(map(convert_part, message.parts))) for message in turn.messages
    ]
    return replace(turn, messages=messages)
