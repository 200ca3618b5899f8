"""Transcribing a stored recording, within the workspace's budget."""

from zupflow.core.errors import ValidationError
from zupflow.core.files.records import File
from zupflow.core.ids import ModelId
from zupflow.core.parsing.attachments import ConvertedFile
from zupflow.core.scope import Scope
from zupflow.services.agents.metering import meter_request
from zupflow.services.agents.models import load_provider_access
from zupflow.services.context import Services
from zupflow.services.files import conversions

MAX_AUDIO_BYTES = 25 * 1024 * 1024
_MIN_BYTES_PER_TOKEN = 25  # of compressed speech, for the input and the transcript together


async def transcribe_file(
    services: Services, scope: Scope, file: File, model_id: ModelId, subject_id: str
) -> str:
    """Return the transcript of `file`, which is cached. Usage is recorded under `subject_id`.

    Raises:
        ProviderError: The request failed.
        ZupflowError: The file is too large, the model is deleted, or the budget is exhausted.
    """
    if file.size > MAX_AUDIO_BYTES:
        raise ValidationError(f"The recording exceeds the limit of {MAX_AUDIO_BYTES} bytes.")

    async def transcribe_content(audio: bytes) -> ConvertedFile:
        model = await services.stores.models.get_model(scope, model_id)
        connection = await services.stores.models.get_connection(scope, model.connection_id)
        access = await load_provider_access(services, scope, connection)
        input_tokens = len(audio) // _MIN_BYTES_PER_TOKEN
        async with meter_request(
            services, scope, model, subject_id, file.user, input_tokens=input_tokens
        ) as request:
            result = await services.transcriber.transcribe(
                access, model.name, audio, file.content_type
            )
            request.record(result.usage, len(result.text.encode()))
        return ConvertedFile(text=result.text, character_count=len(result.text))

    return (await conversions.get_or_convert(services, scope, file, transcribe_content)).text
