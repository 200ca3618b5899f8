"""The text and attachments of an inbound WhatsApp message."""

from typing import Any

from zupflow.core.chat.channels import Attachment, Location
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

_MEDIA_KINDS = {
    "image": "photo",
    "video": "video",
    "audio": "audio",
    "document": "file",
    "sticker": "sticker",
}


def get_text(value: Any, *path: str) -> str:
    """Return the string at `path` in the nested objects of `value`, or "" if there is none."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def read_button_value(message: Json) -> str:
    """Return the value of the reply button or list row that `message` selects, or ""."""
    return get_text(message, "interactive", "button_reply", "id") or get_text(
        message, "interactive", "list_reply", "id"
    )


def read_content(message_type: str, message: Json) -> tuple[str, tuple[Attachment, ...]]:
    """Return the text and the attachments of `message`. Unknown content becomes an attachment."""
    member = message.get(message_type)
    if message_type == "text":
        return get_text(member, "body"), ()
    if message_type == "button":  # a template's quick reply, which no flow is waiting for
        return get_text(member, "text") or get_text(member, "payload"), ()
    if message_type in _MEDIA_KINDS and isinstance(member, dict):
        return get_text(member, "caption"), (_read_media(message_type, member),)
    if message_type == "location":
        return "", (_read_location(member),)
    if message_type == "contacts" and isinstance(member, list):
        return "", tuple(map(_read_contact_card, member))
    kind = "order" if message_type == "order" else "unsupported content"
    return get_text(member, "text"), (Attachment(kind),)


def _read_media(message_type: str, media: Json) -> Attachment:
    file_name = get_text(media, "filename")
    return Attachment(
        "voice message" if media.get("voice") else _MEDIA_KINDS[message_type],
        file_name,
        download_key=get_text(media, "id"),
        file_name=file_name,
        content_type=get_text(media, "mime_type").partition(";")[0].strip(),
    )


def _read_location(member: Any) -> Attachment:
    try:
        coordinates = {name: float(member[name]) for name in ("latitude", "longitude")}
        location = json_codec.convert(coordinates, Location)
    except (KeyError, TypeError, ValueError, OverflowError, ValidationError):
        return Attachment("location")
    labels = get_text(member, "name"), get_text(member, "address")
    description = ", ".join(filter(None, (*labels, f"{location.latitude} {location.longitude}")))
    return Attachment("location", description, location=location)


def _read_contact_card(card: Any) -> Attachment:
    phones = card.get("phones") if isinstance(card, dict) else None
    # `phone` is as its owner saved it, and `wa_id` always has the country code.
    numbers = [
        f"+{wa_id}" if (wa_id := get_text(phone, "wa_id")).isdecimal() else get_text(phone, "phone")
        for phone in (phones if isinstance(phones, list) else ())
    ]
    description = ", ".join(filter(None, (get_text(card, "name", "formatted_name"), *numbers)))
    return Attachment("contact", description, phone_number=next(filter(None, numbers), ""))
