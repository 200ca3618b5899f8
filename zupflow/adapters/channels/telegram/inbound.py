"""Parsing Telegram's updates."""

import re

from msgspec import Struct, field

from zupflow.adapters.channels.common.splitting import count_utf16_units
from zupflow.adapters.channels.telegram import content
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Blocked,
    Bot,
    ButtonPress,
    Ignored,
    InboundDelivery,
    Message,
    Migrated,
    Reaction,
)
from zupflow.core.errors import ValidationError
from zupflow.core.feedback import RATINGS_BY_EMOJI
from zupflow.core.formats import json_codec
from zupflow.core.records import Json

UPDATE_TYPES = ("message", "callback_query", "my_chat_member", "message_reaction")
_COMMAND_PATTERN = re.compile(r"(/\w+)(?:@(\w+))?(?!\S)")
_IS_BLOCKED_BY_STATUS = {"kicked": True, "left": True, "member": False, "administrator": False}
_MAX_TEXT_LENGTH = 4096  # in UTF-16 units
# A client splits longer text at the limit, or at a break as early as halfway to it.
_MIN_SPLIT_LENGTH = _MAX_TEXT_LENGTH // 2


class TelegramUser(Struct):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str = ""
    language_code: str = ""

    @property
    def author(self) -> Author:
        """The user as a provider-neutral `Author`."""
        name = f"{self.first_name} {self.last_name}".strip()
        return Author(str(self.id), name, self.username, "", self.is_bot, self.language_code)


class _TelegramChat(Struct):
    id: int
    type: str = "private"
    title: str = ""
    username: str = ""


class _TelegramEntity(Struct):
    offset: int
    length: int
    url: str = ""


class _TelegramQuotedMessage(Struct):
    sender: TelegramUser | None = field(default=None, name="from")
    forum_topic_created: Json | None = None


class _TelegramContent(Struct, kw_only=True):
    sender: TelegramUser | None = field(default=None, name="from")
    sender_chat: _TelegramChat | None = None
    text: str = ""
    caption: str = ""
    entities: list[_TelegramEntity] = []
    caption_entities: list[_TelegramEntity] = []

    @property
    def author(self) -> Author | None:
        # For an anonymous admin or a channel, `from` is a placeholder bot that all of them share.
        if chat := self.sender_chat:
            return Author(str(chat.id), chat.title, chat.username)
        return self.sender.author if self.sender else None


class _TelegramReplyFields(Struct):
    reply_to_message: Json | None = None
    external_reply: Json | None = None  # to a message in another chat
    quote: _TelegramContent | None = None


class _TelegramMessage(_TelegramContent, kw_only=True):
    message_id: int
    chat: _TelegramChat
    message_thread_id: int = 0
    is_topic_message: bool = False
    is_automatic_forward: bool = False
    reply_to_message: _TelegramQuotedMessage | None = None
    media_group_id: str = ""
    migrate_to_chat_id: int = 0
    migrate_from_chat_id: int = 0

    @property
    def address(self) -> Address:
        # A chain of replies has a thread id too, but only a topic can be posted to.
        thread_id = str(self.message_thread_id) if self.is_topic_message else ""
        return Address(str(self.chat.id), thread_id)


class _CallbackQuery(Struct):
    id: str
    message: _TelegramMessage
    sender: TelegramUser = field(name="from")
    data: str = ""


class _TelegramChatMember(Struct):
    status: str


class _ChatMemberUpdate(Struct):
    chat: _TelegramChat
    new_chat_member: _TelegramChatMember
    sender: TelegramUser = field(name="from")


class _ReactionType(Struct):
    emoji: str = ""


class _ReactionUpdate(Struct):
    chat: _TelegramChat
    message_id: int
    old_reaction: list[_ReactionType] = []
    new_reaction: list[_ReactionType] = []
    user: TelegramUser | None = None  # absent for an anonymous admin


class _TelegramUpdate(Struct):
    update_id: int
    message: _TelegramMessage | None = None
    callback_query: _CallbackQuery | None = None
    my_chat_member: _ChatMemberUpdate | None = None
    message_reaction: _ReactionUpdate | None = None


def parse_update(fields: Json, bot: Bot) -> InboundDelivery:
    """Convert the update `fields` for `bot`. Invalid or unsupported input becomes `Ignored`."""
    try:
        update = json_codec.convert(fields, _TelegramUpdate)
    except ValidationError:
        return Ignored("unreadable")
    if update.message_reaction:
        return _parse_reaction(update.update_id, update.message_reaction)
    key = f"{bot.id}:{update.update_id}"
    if update.message:
        try:
            return _parse_message(key, update.message, fields["message"], bot)
        except RecursionError:  # Telegram nests rich text far less deeply.
            return Ignored("unreadable")
    if press := update.callback_query:
        return ButtonPress(
            key=key,
            id=press.id,
            address=press.message.address,
            author=press.sender.author,
            value=press.data,
            message_id=str(press.message.message_id),
            direct=press.message.chat.type == "private",
        )
    if (
        member_update := update.my_chat_member
    ) and member_update.new_chat_member.status in _IS_BLOCKED_BY_STATUS:
        return Blocked(
            key=key,
            address=Address(str(member_update.chat.id)),
            author=member_update.sender.author,
            blocked=_IS_BLOCKED_BY_STATUS[member_update.new_chat_member.status],
        )
    return Ignored("another kind of update")


def _parse_message(key: str, message: _TelegramMessage, fields: Json, bot: Bot) -> InboundDelivery:
    old_id, new_id = message.migrate_from_chat_id, message.migrate_to_chat_id
    if old_id or new_id:  # Both chats get an update, and the new one's messages may come first.
        chat_id = message.chat.id
        return Migrated(key=key, chat_id=str(old_id or chat_id), new_chat_id=str(new_id or chat_id))
    text, attachments = _read_text(message, fields), content.read_attachments(fields)
    is_empty = not (text or attachments)
    is_service_message = is_empty and content.is_service_message(fields)
    if not message.author or message.is_automatic_forward or is_service_message:
        return Ignored("not written by anyone")
    if is_empty:
        attachments = (Attachment("content of an unsupported kind"),)
    mention_pattern = re.compile(rf"(?<![\w@])@{re.escape(bot.name)}\b[\s,:]*", re.IGNORECASE)
    message_text = (
        text[leading_mention.end() :] if (leading_mention := mention_pattern.match(text)) else text
    )
    if command := _COMMAND_PATTERN.match(message_text):
        if (command[2] or bot.name).lower() != bot.name.lower():
            return Ignored("a command for another bot")
        message_text = command[1] + message_text[command.end() :]
    return Message(
        key=key,
        id=str(message.message_id),
        address=message.address,
        author=message.author,
        text=message_text,
        direct=message.chat.type == "private",
        chat_title=message.chat.title,
        mentioned=bool(command or mention_pattern.search(text)) or _is_reply_to_bot(message, bot),
        attachments=attachments + _read_quote(fields),
        album=message.media_group_id,
        split_separator=_get_split_separator(message.text),
    )


def _is_reply_to_bot(message: _TelegramMessage, bot: Bot) -> bool:
    quoted = message.reply_to_message
    # Everything in a topic counts as a reply to the notice of the topic's creation.
    if not quoted or not quoted.sender or quoted.forum_topic_created is not None:
        return False
    return str(quoted.sender.id) == bot.id


def _expand_links(text: str, entities: list[_TelegramEntity]) -> str:
    """Insert the URL of each text link after its label. Offsets count UTF-16 units."""
    encoded_text = text.encode("utf-16-le")
    link_offsets = [
        (2 * (entity.offset + entity.length), entity.url) for entity in entities if entity.url
    ]
    for end, url in sorted(link_offsets, reverse=True)[:100]:
        encoded_text = encoded_text[:end] + f" ({url})".encode("utf-16-le") + encoded_text[end:]
    return encoded_text.decode("utf-16-le", "replace").strip()


def _read_quote(fields: Json) -> tuple[Attachment, ...]:
    """Return the message that this one replies to, or the part of it that the author selected."""
    try:
        reply = json_codec.convert(fields, _TelegramReplyFields)
        original_fields = reply.reply_to_message or reply.external_reply or {}
        if not (original_fields or reply.quote):
            return ()
        original = json_codec.convert(original_fields, _TelegramContent)
    except ValidationError:
        return ()
    notes = (attachment.note for attachment in content.read_attachments(original_fields))
    full_text = "\n".join(filter(None, (_read_text(original, original_fields), *notes)))
    text = reply.quote.text if reply.quote else full_text
    author_name = original.author.name if original.author else ""
    return (Attachment.from_quote(author_name, text),) if text else ()


def _read_text(message: _TelegramContent, fields: Json) -> str:
    text, entities = message.text or message.caption, message.entities or message.caption_entities
    return content.flatten_rich_message(fields) or _expand_links(text, entities)


def _get_split_separator(text: str) -> str | None:
    length = count_utf16_units(text)
    if length < _MIN_SPLIT_LENGTH:
        return None
    return "" if _MAX_TEXT_LENGTH in (length, len(text)) else "\n"


def _parse_reaction(update_id: int, update: _ReactionUpdate) -> Reaction | Ignored:
    old_emoji, new_emoji = (
        {item.emoji for item in items} & RATINGS_BY_EMOJI.keys()
        for items in (update.old_reaction, update.new_reaction)
    )
    if not update.user or old_emoji == new_emoji:
        return Ignored("reaction")
    return Reaction(
        key=f"reaction:{update_id}",
        chat_id=str(update.chat.id),
        message_id=str(update.message_id),
        author=update.user.author,
        rating=RATINGS_BY_EMOJI[min(new_emoji - old_emoji or new_emoji or old_emoji)],
        removed=not new_emoji,
    )
