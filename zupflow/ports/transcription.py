"""The speech-to-text port."""

from typing import Protocol

from msgspec import Struct

from zupflow.core.agents.turns import Usage
from zupflow.ports.models import ProviderAccess


class Transcription(Struct, frozen=True):
    text: str
    usage: Usage = Usage()  # zero if the provider reports no tokens


class Transcriber(Protocol):
    """Converts speech to text. It does not retry."""

    async def transcribe(
        self, access: ProviderAccess, model: str, audio: bytes, media_type: str
    ) -> Transcription:
        """Return the text of `audio` according to `model`. Raises `ProviderError`."""
