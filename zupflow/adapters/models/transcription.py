"""Transcribers: OpenAI's `/audio/transcriptions` API, and one for a server without providers."""

from msgspec import Struct

from zupflow.adapters.models import endpoints, failures
from zupflow.adapters.models.requests import fetch_response_body
from zupflow.adapters.multipart import encode_multipart
from zupflow.core.agents.turns import Usage
from zupflow.core.errors import ValidationError
from zupflow.core.files.media_types import get_extension
from zupflow.core.formats import json_codec
from zupflow.ports.clock import Clock
from zupflow.ports.models import ProviderAccess, ProviderError
from zupflow.ports.outbound import OutboundHttp, Request
from zupflow.ports.transcription import Transcription

_TIMEOUT_SECONDS = 120


class _TranscriptionUsage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _TranscriptionResponse(Struct):
    text: str
    usage: _TranscriptionUsage | None = None


class HttpTranscriber:
    """Implements `Transcriber` for any provider with an OpenAI-compatible API."""

    def __init__(self, outbound: OutboundHttp, clock: Clock) -> None:
        self._outbound = outbound
        self._clock = clock

    async def transcribe(
        self, access: ProviderAccess, model: str, audio: bytes, media_type: str
    ) -> Transcription:
        name = f"audio.{get_extension(media_type)}"  # Providers read the format from the extension.
        fields = {"model": model, "response_format": "json"}
        headers, form = encode_multipart(fields, "file", name, media_type, audio)
        url = endpoints.build_url(access, "/audio/transcriptions")
        credential = endpoints.build_credential(access)
        request = Request("POST", url, headers, form, credential, _TIMEOUT_SECONDS)
        body = await fetch_response_body(self._outbound, self._clock, request)
        try:
            result = json_codec.decode(body, _TranscriptionResponse)
        except ValidationError:
            raise failures.build_invalid_response_error(
                "It has no text.", transient=False
            ) from None
        usage = result.usage or _TranscriptionUsage()
        return Transcription(result.text.strip(), Usage(usage.input_tokens, usage.output_tokens))


class NoTranscriber:
    """Fails every request, since `ZUPFLOW_MODEL_PROVIDER` allows none to a provider."""

    async def transcribe(
        self, access: ProviderAccess, model: str, audio: bytes, media_type: str
    ) -> Transcription:
        message = "Transcription needs ZUPFLOW_MODEL_PROVIDER=providers."
        raise ProviderError("model_unavailable", message)
