"""Replacing the file references of a model request with the files' content."""

import base64
from collections.abc import Sequence

import trio
from msgspec.structs import replace

from zupflow import logs
from zupflow.core.agents.content import (
    IMAGE_TOKENS,
    ContentPart,
    InlineMedia,
    describe_file,
)
from zupflow.core.agents.models import get_input_types
from zupflow.core.agents.records import Agent
from zupflow.core.agents.turns import Message, ToolMessage, Turn
from zupflow.core.errors import UnavailableError, ZupflowError
from zupflow.core.files import media_types
from zupflow.core.files.records import File, FileReference
from zupflow.core.parsing.attachments import ConvertedFile, EncodedImage
from zupflow.core.runs.context.token_estimates import get_context_tokens
from zupflow.core.scope import Scope
from zupflow.ports.models import ProviderError
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services
from zupflow.services.files import conversions, storage
from zupflow.services.files.transcription import transcribe_file
from zupflow.services.runs.configuration import ModelTarget

# The limits of one request, each within the lowest limit among the providers.
MAX_MEDIA_BYTES = 20 * 1024 * 1024  # as base64
MAX_IMAGES = 50
MAX_PDF_PAGES = 100
MAX_TEXT_CHARACTERS = 1_000_000

_CHARACTERS_PER_CONTEXT_TOKEN = 2  # Files may fill about half of the context window.
_BASE64_CHUNK_BYTES = 3 * 256 * 1024
_NO_IMAGE_INPUT = "[The image is not shown, because this model does not accept images.]"
_OVER_LIMIT = "[The content is not shown, because the request has too many files.]"


def list_file_references(messages: Sequence[Message]) -> list[FileReference]:
    """Return the file references in `messages`, in order."""
    return [part for message in messages for part in message.parts if type(part) is FileReference]


def estimate_loaded_bytes(messages: Sequence[Message]) -> int:
    """Return the approximate memory that one copy of the files of `messages` takes."""
    references = list_file_references(messages)
    return min(sum(file.size for file in references), MAX_MEDIA_BYTES) if references else 0


async def load_files(
    services: Services,
    scope: Scope,
    turn: Turn,
    target: ModelTarget,
    *,
    agent: Agent | None,
    is_chat: bool = False,
) -> Turn:
    """Return `turn` with text or `InlineMedia` for `target` in place of each file reference.

    The newest files have priority within the request's limits. The model is told of each file that
    is deleted, unreadable or left out. With `is_chat`, it is also told how to send a tool's files.
    Audio is transcribed if `agent` has a transcription model.
    """
    file_ids = sorted({reference.id for reference in list_file_references(turn.messages)})
    files = await services.stores.files.find_files(scope, file_ids)
    loader = _FileLoader(services, scope, target, agent)
    loaded_messages = []
    for message in reversed(turn.messages):
        parts: list[ContentPart] = []
        for part in message.parts:
            if not isinstance(part, FileReference):
                parts.append(part)
            elif file := files.get(part.id):
                can_send = is_chat and isinstance(message, ToolMessage)
                hint = f" To send it to the user, write ![]({file.id}) in your answer."
                parts += [describe_file(part) + hint * can_send, *await loader.load_parts(file)]
            else:
                parts.append(f"{describe_file(part)} [The file has been deleted.]")
        loaded_messages.append(replace(message, parts=tuple(parts)))
    return replace(turn, messages=loaded_messages[::-1])


class _FileLoader:
    """Loads the files of one request, and tracks what remains of its limits."""

    def __init__(
        self, services: Services, scope: Scope, target: ModelTarget, agent: Agent | None
    ) -> None:
        self._services, self._scope, self._agent = services, scope, agent
        self._input_types = get_input_types(target.model, target.access.provider)
        self._remaining_bytes = MAX_MEDIA_BYTES
        self._remaining_images = MAX_IMAGES
        self._remaining_pages = MAX_PDF_PAGES
        self._remaining_characters = min(
            MAX_TEXT_CHARACTERS, _CHARACTERS_PER_CONTEXT_TOKEN * get_context_tokens(target.model)
        )

    async def load_parts(self, file: File) -> list[ContentPart]:
        """Return the parts that represent the content of `file`."""
        is_image = media_types.is_image_type(file.content_type)
        if is_image and "image" not in self._input_types:
            return [_NO_IMAGE_INPUT]
        if not (self._remaining_images if is_image else self._remaining_characters):
            return [_OVER_LIMIT]
        try:
            conversion = await self._get_conversion(file)
            if pdf := await self._load_pdf(file, conversion):
                return [pdf]
        except StorageError:
            return ["[The file cannot be read. Its content is not available on this server.]"]
        if not (conversion.images and "image" in self._input_types):
            return [self._take_text(conversion)]
        parts = [self._take_image(file, image) for image in conversion.images]
        if conversion.page_count > len(parts):
            parts.append(f"[Cut here: {len(parts)} of {conversion.page_count} pages are shown.]")
        return parts

    async def _get_conversion(self, file: File) -> ConvertedFile:
        services, scope, agent = self._services, self._scope, self._agent
        if not (agent and agent.transcription_model_id and file.content_type.startswith("audio/")):
            return await conversions.get_conversion(services, scope, file)
        try:
            text = await transcribe_file(
                services, scope, file, agent.transcription_model_id, agent.id
            )
        except UnavailableError:
            raise
        except (ProviderError, ZupflowError) as error:
            logs.warning("transcription.failed", file_id=file.id, error=error.code)
            return ConvertedFile(error="It could not be transcribed.")
        error_text = "" if text else "It has no speech."
        return ConvertedFile(text=text, character_count=len(text), error=error_text)

    async def _load_pdf(self, file: File, conversion: ConvertedFile) -> InlineMedia | None:
        """Return `file` itself if it is a readable PDF that the model and the limits allow."""
        base64_length, page_count = -(-file.size // 3) * 4, conversion.page_count
        if not (
            file.content_type == media_types.PDF
            and "pdf" in self._input_types
            and 0 < page_count <= self._remaining_pages
            and base64_length <= self._remaining_bytes
        ):
            return None
        self._remaining_pages -= page_count
        self._remaining_bytes -= base64_length
        content = await storage.read_object(self._services, self._scope, file.id)
        chunks = []
        for start in range(0, len(content), _BASE64_CHUNK_BYTES):
            chunks.append(base64.b64encode(content[start : start + _BASE64_CHUNK_BYTES]).decode())
            await trio.lowlevel.checkpoint()
        text, page_tokens = self._take_text(conversion), page_count * IMAGE_TOKENS
        return InlineMedia(file.name, media_types.PDF, "".join(chunks), page_tokens, text)

    def _take_image(self, file: File, image: EncodedImage) -> ContentPart:
        if not self._remaining_images or len(image.base64_data) > self._remaining_bytes:
            self._remaining_images = 0
            return _OVER_LIMIT
        self._remaining_images -= 1
        self._remaining_bytes -= len(image.base64_data)
        return InlineMedia(
            file.name, image.media_type, image.base64_data, IMAGE_TOKENS, _NO_IMAGE_INPUT
        )

    def _take_text(self, conversion: ConvertedFile) -> str:
        if conversion.error:
            return f"[The file cannot be read. {conversion.error}]"
        text = conversion.text[: self._remaining_characters]
        total_count = conversion.character_count
        self._remaining_characters -= len(text)
        if len(text) < total_count:
            return f"{text}\n[Cut here: {len(text)} of {total_count} characters are shown.]"
        return f"{text}\n[End of file]"
