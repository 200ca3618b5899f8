"""The Telegram channel provider. The Bot API cannot find a sent message or read history."""

import hmac
import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct, field

from zupflow.adapters.channels.common import exchange
from zupflow.adapters.channels.common.splitting import truncate_utf16
from zupflow.adapters.channels.telegram import inbound, rendering
from zupflow.adapters.multipart import encode_multipart
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Bot,
    ButtonPress,
    ChannelError,
    ChannelLimits,
    Ignored,
    InboundDelivery,
    OutgoingMessage,
    Part,
    Polled,
)
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.outbound import Credential, OutboundHttp, Request, Response

T = TypeVar("T")

_SECRET_HEADER = "x-telegram-bot-api-secret-token"
_TOKEN_PATTERN = re.compile(r"(?:bot(?=[0-9]+:))?([A-Za-z0-9:_-]+)")  # It becomes part of a path.
_INVALID_TOKEN_MESSAGE = "Telegram does not accept this bot token. Copy it again from @BotFather."
_BLOCKED_DESCRIPTIONS = (
    "chat not found",
    "rights to send",
    "chat_write_forbidden",
    "user is deactivated",
)
_MEDIA_FIELDS = {"image": "photo", "video": "video", "audio": "audio", "file": "document"}
_NO_PREVIEW = {"is_disabled": True}  # A preview would fetch any URL that the model wrote.
_MAX_CALLBACK_ANSWER_LENGTH = 200
_PHOTO_TYPES = ("image/jpeg", "image/png", "image/webp")
_MAX_PHOTO_BYTES = 10_000_000


class _TelegramResponseParameters(Struct):
    retry_after: float | None = None
    migrate_to_chat_id: int | None = None


class _TelegramResponse(Struct):
    ok: bool
    result: Any = None
    error_code: int = 0
    description: str = ""
    parameters: _TelegramResponseParameters = field(default_factory=_TelegramResponseParameters)


class _TelegramFilePath(Struct):
    file_path: str


class _UpdateWithId(Struct):
    update_id: int


class TelegramChannelProvider(ChannelProvider):
    name = "telegram"
    limits = ChannelLimits(
        text_length=rendering.MAX_TEXT_LENGTH,
        chat_interval=1,
        group_interval=3,
        posts_per_second=30,
        working_seconds=5,
    )
    signature_headers = (_SECRET_HEADER,)
    issues_secret = False

    def __init__(self, outbound: OutboundHttp, api_url: str) -> None:
        self._outbound = outbound
        self._url = api_url.rstrip("/")

    def verify(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        provided_secret = headers.get(_SECRET_HEADER, "")
        return bool(secret) and hmac.compare_digest(provided_secret.encode(), secret.encode())

    def read(self, body: bytes, bot: Bot) -> InboundDelivery:
        try:
            return inbound.parse_update(json_codec.decode(body, dict), bot)
        except ValidationError:
            return Ignored("unreadable")

    def render(self, message: OutgoingMessage) -> list[Part]:
        return rendering.render_message(message)

    async def identify(self, token: str) -> Bot:
        bot_user = _convert_result(await self._call_api(token, "getMe"), inbound.TelegramUser)
        return Bot(str(bot_user.id), bot_user.username)

    async def post(self, token: str, address: Address, part: Part) -> str:
        fields = _build_address_fields(address) | {
            "reply_markup": rendering.build_keyboard(part.buttons)
        }
        if part.media:
            name = _MEDIA_FIELDS[part.media.kind]
            method, content = f"send{name.title()}", {name: part.media.url, "caption": part.markup}
        else:
            method, content = "sendMessage", _build_text_fields(part.markup)
        try:
            sent_message = await self._call_api(
                token, method, **fields, **content, parse_mode="HTML"
            )
        except ChannelError as error:
            if error.failure != "rejected":
                raise
            # Fall back to plain text if Telegram cannot parse the markup or fetch the media.
            text = f"{part.plain}\n{part.media.url}".strip() if part.media else part.plain
            sent_message = await self._call_api(
                token, "sendMessage", **fields, **_build_text_fields(text)
            )
        return _get_message_id(sent_message)

    async def post_file(
        self, token: str, address: Address, file: FileReference, content: bytes
    ) -> str:
        async def send_as(kind: str) -> str:
            form = encode_multipart(
                _build_address_fields(address), kind, file.name, file.content_type, content
            )
            timeout = exchange.TRANSFER_TIMEOUT_SECONDS
            return _get_message_id(await self._send(token, f"send{kind.title()}", *form, timeout))

        if file.content_type in _PHOTO_TYPES and len(content) <= _MAX_PHOTO_BYTES:
            try:
                return await send_as("photo")
            except ChannelError as error:
                if error.failure != "rejected":  # A photo's dimensions are limited too.
                    raise
        return await send_as("document")

    @asynccontextmanager
    async def open_attachment(
        self, token: str, attachment: Attachment
    ) -> AsyncIterator[AsyncIterable[bytes]]:
        result = await self._call_api(token, "getFile", file_id=attachment.download_key)
        path = quote(_convert_result(result, _TelegramFilePath).file_path)
        url = f"{self._url}/file/bot{{credential}}/{path}"
        async with exchange.open_download(self._outbound, url, _parse_token(token)) as response:
            exchange.check_download_status(response)
            yield response

    async def edit(self, token: str, address: Address, message_id: str, part: Part) -> None:
        await self._call_api(
            token,
            "editMessageCaption" if part.media else "editMessageText",
            "message is not modified",
            **_build_message_fields(address, message_id),
            **({"caption": part.markup} if part.media else _build_text_fields(part.markup)),
            parse_mode="HTML",
            reply_markup=rendering.build_keyboard(part.buttons),
        )

    async def react(self, token: str, address: Address, message_id: str, emoji: str) -> None:
        fields = _build_message_fields(address, message_id) | {
            "reaction": [{"type": "emoji", "emoji": emoji}]
        }
        await self._call_api(token, "setMessageReaction", **fields)

    async def look_up_person(self, token: str, person_id: str) -> Author:
        chat = await self._call_api(token, "getChat", chat_id=_encode_id(person_id))
        return _convert_result(chat, inbound.TelegramUser).author

    async def open_dm(self, token: str, person_id: str) -> Address:
        return Address(person_id)  # Posting there is `blocked` until they have written to the bot.

    async def show_working(self, token: str, address: Address, working: bool = True) -> None:
        if working:
            await self._call_api(
                token, "sendChatAction", **_build_address_fields(address), action="typing"
            )

    async def answer_press(self, token: str, press: ButtonPress, text: str = "") -> None:
        fields = {
            "callback_query_id": press.id,
            "text": truncate_utf16(text, _MAX_CALLBACK_ANSWER_LENGTH) or None,
        }
        await self._call_api(token, "answerCallbackQuery", "query is too old", **fields)

    async def register_webhook(self, token: str, url: str, secret: str) -> None:
        await self._call_api(
            token, "setWebhook", url=url, secret_token=secret, allowed_updates=inbound.UPDATE_TYPES
        )

    async def remove_webhook(self, token: str) -> None:
        await self._call_api(token, "deleteWebhook")

    async def poll(self, token: str, bot: Bot, cursor: str, seconds: float) -> Polled:
        updates = await self._call_api(
            token,
            "getUpdates",
            offset=int(cursor) if cursor else None,
            timeout=int(seconds),
            allowed_updates=inbound.UPDATE_TYPES,
        )
        parsed_updates = _convert_result(updates, list[_UpdateWithId])
        # An empty result needs no cursor. After an idle week, update IDs restart at random.
        next_cursor = str(parsed_updates[-1].update_id + 1) if parsed_updates else ""
        return Polled(tuple(inbound.parse_update(update, bot) for update in updates), next_cursor)

    async def _call_api(
        self, token: str, method: str, ignored_error: str = "", /, **fields: Any
    ) -> Any:
        """Call `method`. An error whose description contains `ignored_error` counts as success."""
        body = json_codec.encode(
            {name: value for name, value in fields.items() if value is not None}
        ).encode()
        timeout = exchange.REQUEST_TIMEOUT_SECONDS + fields.get("timeout", 0)
        headers = {"content-type": "application/json"}
        return await self._send(token, method, headers, body, timeout, ignored_error)

    async def _send(
        self,
        token: str,
        method: str,
        headers: Mapping[str, str],
        body: bytes,
        timeout: float,
        ignored_error: str = "",
    ) -> Any:
        request = Request(
            "POST",
            f"{self._url}/bot{{credential}}/{method}",
            headers,
            body,
            _parse_token(token),
            timeout=timeout,
            repeatable=not method.startswith("send"),
        )
        response = await exchange.send_request(self._outbound, request)
        api_response = exchange.parse_response(response, _TelegramResponse)
        if not api_response.ok and not (
            ignored_error and ignored_error in api_response.description
        ):
            raise _classify_error(method, response, api_response)
        return api_response.result


def _parse_token(token: str) -> Credential:
    if not (token_match := _TOKEN_PATTERN.fullmatch(token)):
        raise ChannelError("revoked", _INVALID_TOKEN_MESSAGE)
    return Credential(token_match[1], header=None, prefix="")


def _get_message_id(sent_message: object) -> str:
    """`ok` has confirmed the post. Raising for a missing ID would send it again."""
    return str(sent_message.get("message_id", "")) if isinstance(sent_message, dict) else ""


def _classify_error(
    method: str, response: Response, api_response: _TelegramResponse
) -> ChannelError:
    code, error_message = (
        api_response.error_code or response.status,
        f"Telegram says: {api_response.description[:200]}",
    )
    if code == 429:
        return exchange.build_rate_limit_error(response, api_response.parameters.retry_after)
    if code == 401 or (code == 404 and method == "getMe"):
        return ChannelError("revoked", _INVALID_TOKEN_MESSAGE)
    if new_id := api_response.parameters.migrate_to_chat_id:
        return ChannelError("migrated", error_message, new_chat_id=str(new_id))
    if code == 403 or any(
        description in error_message.lower() for description in _BLOCKED_DESCRIPTIONS
    ):
        return ChannelError("blocked", error_message)
    return ChannelError("conflict" if code == 409 else "rejected", error_message)


def _convert_result(result: object, model_type: type[T]) -> T:
    try:
        return json_codec.convert(result, model_type)
    except ValidationError:
        raise ChannelError("lost", "Telegram's response could not be parsed.") from None


def _encode_id(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text


def _build_address_fields(address: Address) -> Json:
    thread_id = _encode_id(address.thread_id) or None
    return {"chat_id": _encode_id(address.chat_id), "message_thread_id": thread_id}


def _build_message_fields(address: Address, message_id: str) -> Json:
    return {"chat_id": _encode_id(address.chat_id), "message_id": _encode_id(message_id)}


def _build_text_fields(text: str) -> Json:
    return {"text": text, "link_preview_options": _NO_PREVIEW}
