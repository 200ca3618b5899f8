"""The channel provider for the WhatsApp Cloud API, which cannot edit, delete or find a message."""

import hmac
import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar
from urllib.parse import quote, urlencode, urlsplit

from msgspec import Struct, field

from zupflow.adapters.channels.common import exchange
from zupflow.adapters.channels.common.splitting import truncate_utf16
from zupflow.adapters.channels.whatsapp import inbound, payloads, rendering
from zupflow.adapters.channels.whatsapp.errors import RECIPIENT_RATE_LIMIT_CODE, GraphError
from zupflow.adapters.channels.whatsapp.template_list import TemplatePage
from zupflow.adapters.multipart import encode_multipart
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Bot,
    ButtonPress,
    ChannelError,
    ChannelLimits,
    Ignored,
    InboundDelivery,
    OutgoingMessage,
    Part,
)
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.retry_after import parse_retry_after
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.outbound import Credential, OutboundHttp, Request, Response

T = TypeVar("T")

_SIGNATURE_HEADER = "x-hub-signature-256"
_JSON_HEADERS = {"content-type": "application/json"}
_PHONE_NUMBER_PATTERN = re.compile(r"\+?[0-9]+")
_DAY_SECONDS = 24 * 3600
_MISSING_ENDPOINT_STATUSES = (404, 405, 501)
_TEMPLATE_PAGE_SIZE, _MAX_TEMPLATE_PAGES = 200, 100  # An account has at most 6,000 templates.


class _MissingEndpointError(ChannelError):
    """The server has no such endpoint. Meta answers an unknown object ID with a `GraphError`."""


class _TokenCredentials(Struct):
    access_token: str
    phone_number_id: str


class _SecretCredentials(Struct):
    app_secret: str = ""
    verify_token: str = ""


class _ErrorResponse(Struct):
    error: GraphError


class _GraphObject(Struct):
    id: str


class _PhoneNumber(Struct):
    display_phone_number: str = ""
    verified_name: str = ""


class _SendResponse(Struct):
    messages: list[_GraphObject]


class _MediaLocation(Struct):
    url: str


class _HealthEntity(_GraphObject):
    entity_type: str


class _HealthStatus(Struct):
    entities: list[_HealthEntity] = []


class _HealthResponse(Struct):
    health_status: _HealthStatus = field(default_factory=_HealthStatus)


class WhatsAppChannelProvider(ChannelProvider):
    name, label = "whatsapp", "WhatsApp"
    limits = ChannelLimits(
        text_length=rendering.MAX_TEXT_LENGTH,
        chat_interval=6,
        chat_burst=45,
        posts_per_second=80,
        max_choice_buttons=rendering.MAX_LIST_ROWS,
        working_seconds=25,
        deduplication_seconds=8 * _DAY_SECONDS,  # Meta retries a delivery for 7 days.
        reply_window_seconds=_DAY_SECONDS,
        reports_delivery=True,
        has_aliases=True,
        types_on_message=True,
    )
    signature_headers = (_SIGNATURE_HEADER,)
    issues_secret = True
    has_handshake = True
    token_credentials = ("access_token", "phone_number_id")
    secret_credentials = ("app_secret", "verify_token")
    webhook_help = (
        "In your Meta app, under WhatsApp > Configuration, enter it as the callback URL with your "
        "verify token. Then subscribe to the fields messages and user_preferences."
    )

    def __init__(self, outbound: OutboundHttp, api_url: str) -> None:
        self._outbound = outbound
        self._url = api_url.rstrip("/")

    def verify(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        app_secret = _parse_secret(secret).app_secret
        expected = "sha256=" + hmac.new(app_secret.encode(), body, "sha256").hexdigest()
        provided = headers.get(_SIGNATURE_HEADER, "")
        return bool(app_secret) and hmac.compare_digest(provided.encode(), expected.encode())

    def answer_handshake(self, query: Mapping[str, str], secret: str) -> str | None:
        expected, provided = _parse_secret(secret).verify_token, query.get("hub.verify_token", "")
        is_valid = expected and hmac.compare_digest(provided.encode(), expected.encode())
        is_subscription = query.get("hub.mode", "subscribe") == "subscribe"
        return query.get("hub.challenge") if is_valid and is_subscription else None

    def read(self, body: bytes, bot: Bot) -> InboundDelivery | tuple[InboundDelivery, ...]:
        deliveries = inbound.parse_webhook(body, bot) or [Ignored("no_content")]
        return deliveries[0] if len(deliveries) == 1 else tuple(deliveries)

    def render(self, message: OutgoingMessage) -> list[Part]:
        return rendering.render_message(message)

    async def identify(self, token: str) -> Bot:
        number_id = _parse_token(token).phone_number_id
        query = {"fields": "display_phone_number,verified_name"}
        try:
            number = await self._get_object(token, _quote_id(number_id), query, _PhoneNumber)
        except _MissingEndpointError:  # A gateway may offer only the messaging endpoints.
            return Bot(number_id, number_id)
        except ChannelError as error:
            if error.failure != "rejected":
                raise
            hint = "Check phone_number_id, which is not the phone number itself."
            raise ChannelError("rejected", f"{hint} {error.message}") from None
        return Bot(number_id, number.verified_name or number.display_phone_number or number_id)

    async def post(self, token: str, address: Address, part: Part) -> str:
        try:
            return await self._send_message(token, address, payloads.build_content(part), part.id)
        except ChannelError as error:
            if error.failure != "rejected" or not part.media:
                raise
        # WhatsApp cannot use the media, so the contact gets its URL.
        text = truncate_utf16(f"{part.markup}\n{part.media.url}".strip(), self.limits.text_length)
        return await self._send_message(token, address, payloads.build_text(text), part.id)

    async def upload_file(self, token: str, file: FileReference, content: bytes) -> str:
        content_type = payloads.get_upload_type(file)
        fields = {"messaging_product": "whatsapp", "type": content_type}
        headers, body = encode_multipart(fields, "file", file.name, content_type, content)
        timeout = exchange.TRANSFER_TIMEOUT_SECONDS
        return (await self._post_body(token, "media", headers, body, _GraphObject, timeout)).id

    @asynccontextmanager
    async def open_attachment(
        self, token: str, attachment: Attachment
    ) -> AsyncIterator[AsyncIterable[bytes]]:
        credentials = _parse_token(token)
        query = {"phone_number_id": credentials.phone_number_id}
        path = _quote_id(attachment.download_key)
        url = (await self._get_object(token, path, query, _MediaLocation)).url

        def has_media_origin(other_url: str) -> bool:
            return urlsplit(other_url)[:2] == urlsplit(url)[:2]

        async with exchange.open_redirected_download(
            self._outbound, url, credentials.access_token, has_media_origin
        ) as response:
            yield response

    async def open_dm(self, token: str, person_id: str) -> Address:
        return Address(person_id)

    async def show_working_on(self, token: str, message_id: str) -> None:
        fields = {"status": "read", "message_id": message_id, "typing_indicator": {"type": "text"}}
        await self._post_message_fields(token, fields, dict)

    async def answer_press(self, token: str, press: ButtonPress, text: str = "") -> None:
        if text:  # A press needs no acknowledgement, and only a message can show text.
            address = Address(press.author.phone_number or press.author.id)
            await self._send_message(token, address, payloads.build_text(text))

    async def list_templates(self, token: str, account_id: str) -> list[TemplateDefinition]:
        path = f"{_quote_id(account_id or await self._find_account_id(token))}/message_templates"
        query = {"fields": "name,language,status,category,components", "limit": _TEMPLATE_PAGE_SIZE}
        definitions: list[TemplateDefinition] = []
        for _ in range(_MAX_TEMPLATE_PAGES):
            page = await self._get_object(token, path, query, TemplatePage)
            definitions += page.list_definitions()
            if not page.next_cursor:
                break
            query["after"] = page.next_cursor
        return definitions

    async def _find_account_id(self, token: str) -> str:
        """A number's health status names the WhatsApp Business Account that owns it."""
        path, query = _quote_id(_parse_token(token).phone_number_id), {"fields": "health_status"}
        response = await self._get_object(token, path, query, _HealthResponse)
        for entity in response.health_status.entities:
            if entity.entity_type == "WABA":
                return entity.id
        raise ChannelError(
            "rejected",
            "WhatsApp did not name the number's account. Set the connection's business_account_id.",
        )

    async def _send_message(
        self, token: str, address: Address, content: Json, callback_id: str = ""
    ) -> str:
        address_field = "to" if _PHONE_NUMBER_PATTERN.fullmatch(address.chat_id) else "recipient"
        fields = {"recipient_type": "individual", address_field: address.chat_id, **content}
        if callback_id:
            fields["biz_opaque_callback_data"] = callback_id
        response = await self._post_message_fields(token, fields, _SendResponse)
        return response.messages[0].id if response.messages else ""

    async def _post_message_fields(self, token: str, fields: Json, result_type: type[T]) -> T:
        body = json_codec.encode({"messaging_product": "whatsapp", **fields}).encode()
        return await self._post_body(token, "messages", _JSON_HEADERS, body, result_type)

    async def _post_body(
        self,
        token: str,
        edge: str,
        headers: Mapping[str, str],
        body: bytes,
        result_type: type[T],
        timeout: float = exchange.REQUEST_TIMEOUT_SECONDS,
    ) -> T:
        credentials = _parse_token(token)
        url = f"{self._url}/{_quote_id(credentials.phone_number_id)}/{edge}"
        credential = Credential(credentials.access_token)
        request = Request("POST", url, headers, body, credential, timeout, repeatable=False)
        return await self._send_request(request, result_type)

    async def _get_object(self, token: str, path: str, query: Json, result_type: type[T]) -> T:
        request = Request(
            "GET",
            f"{self._url}/{path}?{urlencode(query)}",
            credential=Credential(_parse_token(token).access_token),
            timeout=exchange.REQUEST_TIMEOUT_SECONDS,
        )
        return await self._send_request(request, result_type)

    async def _send_request(self, request: Request, result_type: type[T]) -> T:
        response = await exchange.fetch_response(self._outbound, request)
        if response.status >= 300:
            raise _classify_error(response)
        return exchange.parse_response(response, result_type)


def _parse_token(token: str) -> _TokenCredentials:
    return json_codec.decode(token.encode(), _TokenCredentials)


def _parse_secret(secret: str) -> _SecretCredentials:
    with suppress(ValidationError):
        return json_codec.decode(secret.encode(), _SecretCredentials)
    return _SecretCredentials()


def _quote_id(object_id: str) -> str:
    return quote(object_id, safe="")


def _classify_error(response: Response) -> ChannelError:
    try:
        error = json_codec.decode(response.body, _ErrorResponse).error
    except ValidationError:
        if response.status == 429:
            return exchange.build_rate_limit_error(response)
        message = f"WhatsApp responded with HTTP {response.status}."
        if response.status in _MISSING_ENDPOINT_STATUSES:
            return _MissingEndpointError("unavailable", message)
        return ChannelError("lost" if response.status >= 500 else "unavailable", message)
    if error.failure == "rate_limited" or response.status == 429:
        # Without Retry-After, the caller backs off exponentially.
        default_seconds = 6 if error.code == RECIPIENT_RATE_LIMIT_CODE else 0
        seconds = parse_retry_after(response.headers) or default_seconds
        return ChannelError("rate_limited", error.description, retry_after=seconds)
    is_unknown_outcome = error.failure == "rejected" and response.status >= 500
    return ChannelError("lost" if is_unknown_outcome else error.failure, error.description)
