"""Parsing the body of a WhatsApp webhook into deliveries."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct, field

from zupflow.adapters.channels.whatsapp import content
from zupflow.adapters.channels.whatsapp.errors import GraphError
from zupflow.core.chat.channels import (
    Address,
    Author,
    AuthorChanged,
    Bot,
    ButtonPress,
    DeliveryReport,
    InboundDelivery,
    Message,
    OptOut,
    OtherBot,
    Reaction,
)
from zupflow.core.errors import ValidationError
from zupflow.core.feedback import RATINGS_BY_EMOJI
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

_PHONE_NUMBER_PATTERN = re.compile(r"\+?([0-9]{1,20})")
_MAX_ID_LENGTH = 600  # of a value that is stored as a key
_ID_CHANGE_TYPES = ("user_changed_number", "customer_changed_number", "user_changed_user_id")


class _Profile(Struct):
    name: str | None = None
    username: str | None = None


class _Sender(Struct):
    wa_id: str | None = None
    user_id: str | None = None
    profile: _Profile = field(default_factory=_Profile)


class _Metadata(Struct):
    phone_number_id: str


class _Value(Struct):
    """The items stay untyped, so that an unreadable one does not discard the others."""

    metadata: _Metadata
    contacts: list[Any] = []
    messages: list[Any] = []
    statuses: list[Any] = []
    user_preferences: list[Any] = []


class _Change(Struct):
    field: str = "messages"
    value: Any = None


class _Entry(Struct):
    changes: list[_Change] = []


class _Envelope(Struct):
    entry: list[_Entry]


class _SystemNotice(Struct):
    type: str = ""
    wa_id: str | None = None
    new_wa_id: str | int | None = None
    user_id: str | None = None
    previous_user_id: str | None = None


class _MessageHeader(Struct):
    id: str
    type: str = "unsupported"
    timestamp: str | int = ""
    sender: str | None = field(default=None, name="from")
    from_user_id: str | None = None
    group_id: str | None = None
    system: _SystemNotice = field(default_factory=_SystemNotice)


class _Status(Struct):
    id: str
    status: str
    biz_opaque_callback_data: str | None = None
    errors: list[GraphError] = []


class _Preference(_Sender, kw_only=True):
    value: str
    category: str = "marketing_messages"
    timestamp: str | int = ""


def parse_webhook(body: bytes, bot: Bot) -> list[InboundDelivery]:
    """Return the deliveries in `body` for `bot`, and an `OtherBot` for each other phone number."""
    deliveries: list[InboundDelivery] = []
    other_bot_ids: dict[str, None] = {}
    for value in _list_values(body):
        if value.metadata.phone_number_id != bot.id:
            other_bot_ids[value.metadata.phone_number_id] = None
            continue
        senders = _index_senders(value.contacts)
        deliveries += _parse_items(value.messages, partial(_parse_message, senders))
        deliveries += _parse_items(value.statuses, _parse_status)
        deliveries += _parse_items(value.user_preferences, partial(_parse_preference, senders))
    return [*deliveries, *map(OtherBot, other_bot_ids)]


def _list_values(body: bytes) -> Iterator[_Value]:
    try:
        envelope = json_codec.decode(body, _Envelope)
    except ValidationError:
        return
    for entry in envelope.entry:
        for change in entry.changes:
            try:
                if change.field in ("messages", "user_preferences"):
                    yield json_codec.convert(change.value, _Value)
            except ValidationError:
                continue


def _parse_items(
    items: list[Any], parse_item: Callable[[Any], list[InboundDelivery]]
) -> Iterator[InboundDelivery]:
    for item in items:
        try:
            yield from parse_item(item)
        except ValidationError:
            continue


def _index_senders(contacts: list[Any]) -> dict[str, _Sender]:
    """Return the readable `contacts` by user ID and phone number, and a single one under ""."""
    senders: dict[str, _Sender] = {}
    for contact in contacts:
        try:
            sender = json_codec.convert(contact, _Sender)
        except ValidationError:
            continue
        senders |= dict.fromkeys(filter(None, (sender.user_id, sender.wa_id)), sender)
        if len(contacts) == 1:
            senders[""] = sender
    return senders


def _build_author(
    user_id: str | None, wa_id: str | None, senders: dict[str, _Sender]
) -> Author | None:
    """Return the author with these IDs, or None without one. `wa_id` may also hold a user ID."""
    sender = senders.get(user_id or wa_id or "") or (wa_id and senders.get(wa_id)) or _Sender()
    user_id, wa_id = user_id or sender.user_id, wa_id or sender.wa_id
    phone_match = _PHONE_NUMBER_PATTERN.fullmatch(wa_id or "")
    phone_number = phone_match[1] if phone_match else ""
    author_id = user_id or phone_number or wa_id
    if not author_id or len(author_id) > _MAX_ID_LENGTH:
        return None
    username = (sender.profile.username or "").removeprefix("@")
    return Author(author_id, sender.profile.name or username, username, phone_number=phone_number)


def _parse_message(senders: dict[str, _Sender], fields: Json) -> list[InboundDelivery]:
    header = json_codec.convert(fields, _MessageHeader)
    if header.group_id or not 0 < len(header.id) <= _MAX_ID_LENGTH:
        return []
    if header.type == "system":
        return _parse_id_change(header)
    author = _build_author(header.from_user_id, header.sender, senders)
    if not author or header.type == "request_welcome":
        return []
    if header.type == "reaction":
        return _parse_reaction(header, fields, author)
    timestamp = str(header.timestamp)
    common_fields: Json = {
        "key": header.id,
        "id": header.id,
        "address": Address(author.id),
        "author": author,
        "direct": True,
        "sent_at": int(timestamp) if re.fullmatch(r"[0-9]{1,11}", timestamp) else 0,
    }
    if value := content.read_button_value(fields):
        message_id = content.get_text(fields, "context", "id")
        return [ButtonPress(value=value, message_id=message_id, **common_fields)]
    text, attachments = content.read_content(header.type, fields)
    return [Message(text=text, attachments=attachments, **common_fields)]


def _parse_id_change(header: _MessageHeader) -> list[InboundDelivery]:
    notice = header.system
    from_user_id = header.from_user_id if header.from_user_id != notice.user_id else None
    previous = _build_author(notice.previous_user_id or from_user_id, header.sender, {})
    current = _build_author(notice.user_id, notice.wa_id or str(notice.new_wa_id or ""), {})
    if notice.type not in _ID_CHANGE_TYPES or not previous or not current:
        return []
    return [AuthorChanged(key=header.id, previous=previous, current=current)]


def _parse_reaction(header: _MessageHeader, fields: Json, author: Author) -> list[InboundDelivery]:
    """A user has one reaction per message, so any other emoji, or none, removes their rating."""
    rating = RATINGS_BY_EMOJI.get(content.get_text(fields, "reaction", "emoji")[:1])
    return [
        Reaction(
            key=f"{header.id}/{candidate}",
            chat_id=author.phone_number or author.id,
            message_id=content.get_text(fields, "reaction", "message_id"),
            author=author,
            rating=candidate,
            removed=not rating,
        )
        for candidate in ([rating] if rating else RATINGS_BY_EMOJI.values())
    ]


def _parse_status(fields: Json) -> list[InboundDelivery]:
    status = json_codec.convert(fields, _Status)
    if not 0 < len(status.id) <= _MAX_ID_LENGTH:
        return []
    build_report = partial(
        DeliveryReport, post_id=status.id, callback_id=status.biz_opaque_callback_data or ""
    )
    match status.status:
        case "sent":
            return [build_report(status="sent")]
        case "delivered":
            return [build_report(status="delivered")]
        case "read" | "played":
            return [build_report(status="read")]
        case "failed" if status.errors:
            error = status.errors[0]
            return [build_report(status="failed", failure=error.failure, error=error.description)]
        case "failed":
            error_text = "WhatsApp could not deliver the message."
            return [build_report(status="failed", failure="rejected", error=error_text)]
    return []


def _parse_preference(senders: dict[str, _Sender], fields: Json) -> list[InboundDelivery]:
    preference = json_codec.convert(fields, _Preference)
    author = _build_author(preference.user_id, preference.wa_id, senders)
    value = preference.value.lower()
    if not author or preference.category != "marketing_messages":
        return []
    if value not in ("stop", "resume", "signup"):
        return []
    key = f"preference/{author.id}/{str(preference.timestamp)[:20]}/{value}"
    return [OptOut(key=key, address=Address(author.id), author=author, opted_out=value == "stop")]
