"""Reading the non-text content of a Telegram message."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from zupflow.core.chat.channels import Attachment, Location
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.json_codec import as_list, as_object
from zupflow.core.records import Json

# Each kind of content, and the fields that describe it. A message that repeats its content under
# a second key for older clients, such as a venue as a location, takes the first kind listed.
_DESCRIPTION_FIELDS = {
    "live_photo": (),
    "photo": (),
    "animation": ("file_name",),
    "document": ("file_name",),
    "video": ("file_name",),
    "video_note": (),
    "audio": ("title", "file_name"),
    "voice": (),
    "voice_note": (),
    "sticker": ("emoji",),
    "story": (),
    "paid_media": (),
    "contact": ("first_name", "last_name", "phone_number"),
    "venue": ("title", "address", "location"),
    "location": ("latitude", "longitude"),
    "poll": ("question", "options"),
    "checklist": ("title", "tasks"),
    "dice": ("emoji", "value"),
    "game": ("title", "description"),
    "invoice": ("title", "description"),
    "giveaway": ("prize_description",),
    "giveaway_winners": ("prize_description",),
    "web_app_data": ("data",),
    "users_shared": (),
    "chat_shared": ("title",),
    "successful_payment": (),
    "refunded_payment": (),
    "passport_data": (),
    "gift": ("text",),
    "unique_gift": (),
}
# The keys of service messages, which report a change to a chat and have no author's content.
_SERVICE_KEY_PREFIXES = (
    *("new_chat_", "left_chat_", "delete_chat_", "chat_owner_", "chat_background_"),
    *("group_chat_", "supergroup_chat_", "channel_chat_", "community_chat_", "video_chat_"),
    *("forum_topic_", "general_forum_topic_", "checklist_tasks_", "poll_option_"),
    *("pinned_message", "message_auto_delete_", "proximity_alert_", "boost_added"),
    *("connected_website", "write_access_", "managed_bot_", "gift_upgrade_"),
    *("giveaway_created", "giveaway_completed", "direct_message_price_", "paid_message"),
    *("suggested_post_approv", "suggested_post_declined", "suggested_post_paid"),
    "suggested_post_refunded",
)
# The kinds that are downloaded. Stickers and animations are reactions, so a description suffices.
_DEFAULT_MEDIA_TYPES = {
    "photo": "image/jpeg",
    "document": "",
    "video": "video/mp4",
    "video_note": "video/mp4",
    "audio": "audio/mpeg",
    "voice": "audio/ogg",
    "voice_note": "audio/ogg",
}


class _TelegramFile(Struct):
    file_id: str
    file_name: str = ""
    mime_type: str = ""
    file_size: int = 0
    width: int = 0


def read_attachments(message: Json) -> tuple[Attachment, ...]:
    """Return the attachment of a message or of a rich block. It has at most one."""
    for kind, field_names in _DESCRIPTION_FIELDS.items():
        if kind in message:
            details = as_object(message[kind])
            values = (_describe_value(details[name]) for name in field_names if name in details)
            phone_number = _read_phone_number(message) if kind == "contact" else ""
            attachment = Attachment(kind.replace("_", " "), " ".join(values), phone_number)
            with suppress(ValidationError):  # Malformed details leave only the description.
                attachment = _add_details(attachment, kind, message)
            return (attachment,)
    return ()


def _add_details(attachment: Attachment, kind: str, message: Json) -> Attachment:
    if kind in ("location", "venue"):
        fields = as_object(message[kind]).get("location") or message[kind]
        return replace(attachment, location=json_codec.convert(fields, Location))
    if kind == "live_photo":  # It repeats its still image for older clients.
        kind = "photo"
    if kind not in _DEFAULT_MEDIA_TYPES:
        return attachment
    # A photo is a list of sizes.
    sizes = json_codec.convert(
        as_list(message.get(kind)) or [message.get(kind)], list[_TelegramFile]
    )
    file = max(sizes, key=lambda size: size.width)
    return replace(
        attachment,
        download_key=file.file_id,
        file_name=file.file_name,
        content_type=file.mime_type or _DEFAULT_MEDIA_TYPES[kind],
        size=file.file_size,
    )


def is_service_message(message: Json) -> bool:
    """Whether `message` reports a change to its chat, such as a new member or a pinned message."""
    return any(key.startswith(_SERVICE_KEY_PREFIXES) for key in message)


def flatten_rich_message(message: Json) -> str:
    """Return the `rich_message` of `message` as lines of text, or "" if it has none."""
    rich_message = message.get("rich_message")
    return _flatten_block(rich_message).strip() if rich_message else ""


def _describe_value(value: Any) -> str:
    if isinstance(value, list):  # a poll's options or a checklist's tasks
        return f"({'; '.join(map(_flatten_text, value))})"
    if isinstance(value, dict):  # a venue's location
        return f"({value.get('latitude')} {value.get('longitude')})"
    return str(value)


def _read_phone_number(message: Json) -> str:
    """Telegram may omit the + of an account's own number, which is always international."""
    contact = as_object(message["contact"])
    number = str(contact.get("phone_number", ""))
    is_own = "user_id" in contact and contact["user_id"] == as_object(message.get("from")).get("id")
    return f"+{number}" if is_own and number.isdecimal() and number[0] != "0" else number


def _flatten_block(value: Any) -> str:
    """Read blocks by their fields and not by `type`, so that a new type keeps its text too."""
    block = as_object(value)
    lines = [_flatten_text(block.get(name)) for name in ("summary", "text", "expression")]
    lines += map(_flatten_block, as_list(block.get("blocks")))
    lines += (_flatten_list_item(as_object(item)) for item in as_list(block.get("items")))
    lines += (" | ".join(map(_flatten_text, as_list(row))) for row in as_list(block.get("cells")))
    lines += map(_flatten_text, as_list(block.get("buttons")))
    lines += (attachment.note for attachment in read_attachments(block))
    lines += (_flatten_text(block.get(name)) for name in ("caption", "credit"))
    return "\n".join(filter(None, lines))


def _flatten_list_item(item: Json) -> str:
    checkbox = ("[x]" if item.get("is_checked") else "[ ]") if item.get("has_checkbox") else ""
    body = _flatten_block(item).replace("\n", "\n  ")
    return " ".join(filter(None, (_flatten_text(item.get("label")), checkbox, body)))


def _flatten_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join(map(_flatten_text, value))
    if not isinstance(value, dict):
        return ""
    names = ("text", "alternative_text", "expression", "button", "credit")
    text = " ".join(_flatten_text(value[name]) for name in names if name in value)
    target = value.get("url") or value.get("email_address")
    return f"{text} ({target})" if isinstance(target, str) and target != text else text
