"""The channel provider for web chat. Visitors read their transcript, so it posts nothing."""

from collections.abc import Mapping, Sequence

from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Bot,
    ButtonPress,
    ChannelLimits,
    Ignored,
    InboundDelivery,
    Location,
    Message,
    OutgoingMessage,
    Part,
)
from zupflow.core.chat.conversations import MAX_MESSAGE_CHARACTERS
from zupflow.core.chat.providers import WEB_CHAT_PROVIDER
from zupflow.core.chat.web_chat import OPENING_NOTE, OPENING_PREFIX, PRESS_PREFIX, VisitorDelivery
from zupflow.core.chat.web_tokens import decode_token
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.ports.channels import ChannelProvider


class WebChannelProvider(ChannelProvider):
    name = WEB_CHAT_PROVIDER
    limits = ChannelLimits(text_length=MAX_MESSAGE_CHARACTERS)
    signature_headers = ("authorization",)
    issues_secret = False
    label = "Web chat"
    posts_replies = False

    def is_fresh(self, headers: Mapping[str, str], now: float) -> bool:
        visitor = decode_token(headers.get("authorization", ""), None)
        return visitor is not None and now < visitor.until

    def verify(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        return bool(secret and decode_token(headers.get("authorization", ""), secret))

    def read(self, body: bytes, bot: Bot) -> InboundDelivery:
        try:
            delivery = json_codec.decode(body, VisitorDelivery)
        except ValidationError:
            return Ignored("unreadable")
        visitor, address = delivery.visitor, Address(delivery.visitor.user, delivery.thread)
        author = Author(
            visitor.user,
            visitor.name,
            language=visitor.language,
            timezone=visitor.timezone,
            context=visitor.context,
        )
        if text_message := delivery.text:
            return Message(
                key=visitor.derive_deduplication_key(text_message.key),
                id=text_message.key,
                address=address,
                author=author,
                text=text_message.text.strip(),
                attachments=_build_attachments(text_message.location, delivery.files),
                direct=True,
                client_tools=tuple(text_message.client_tools),
            )
        if press := delivery.press:
            return ButtonPress(
                key=visitor.derive_deduplication_key(press.key),
                id=PRESS_PREFIX + press.key,
                address=address,
                author=author,
                value=press.value,
                message_id=press.message_id,
                direct=True,
            )
        if opening := delivery.opening:
            return ButtonPress(
                key=visitor.derive_deduplication_key(opening.key),
                id=OPENING_PREFIX + opening.key,
                address=address,
                author=author,
                value=OPENING_NOTE,
                message_id="",
                direct=True,
            )
        return Ignored("empty")

    def render(self, message: OutgoingMessage) -> list[Part]:
        """Return at most one part of any length, without links that are not HTTP or HTTPS."""
        buttons = tuple(
            button for button in message.buttons if not button.url or _is_http_url(button.url)
        )
        media = message.media if message.media and _is_http_url(message.media.url) else None
        if not (message.text.strip() or buttons or media):
            return []
        return [Part(message.id, message.text, message.text, buttons, media)]

    async def identify(self, token: str) -> Bot:
        return Bot("", "")


def _build_attachments(
    location: Location | None, files: Sequence[FileReference]
) -> tuple[Attachment, ...]:
    """Return the attachments with the files last, so that their notes end the message's text."""
    attachments = [Attachment("file", file.name, download_key=file.id, file=file) for file in files]
    if location:
        description = f"{location.latitude} {location.longitude}"
        attachments.insert(0, Attachment("location", description, location=location))
    return tuple(attachments)


def _is_http_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))
