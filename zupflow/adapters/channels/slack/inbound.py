"""Parsing Slack's deliveries: events as JSON, and button presses and commands as forms."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct
from msgspec.structs import replace

from zupflow.adapters.channels.slack.markup import decode_text, iterate_elements
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Bot,
    ButtonPress,
    Challenge,
    Ignored,
    InboundDelivery,
    Message,
    Reaction,
    Revoked,
)
from zupflow.core.errors import ValidationError
from zupflow.core.feedback import Rating
from zupflow.core.formats import json_codec

# Other subtypes are edits, unfurls, joins and the like.
_MESSAGE_SUBTYPES = {None, "file_share", "thread_broadcast", "me_message", "bot_message"}
_SLACKBOT_USER_ID = "USLACKBOT"
_RATINGS_BY_REACTION: dict[str, Rating] = {
    "+1": "up",
    "thumbsup": "up",
    "-1": "down",
    "thumbsdown": "down",
}


class SlackFile(Struct):
    id: str = ""
    name: str | None = None
    mimetype: str | None = None
    size: int | None = None
    is_external: bool = False
    url_private: str | None = None
    url_private_download: str | None = None

    @property
    def download_url(self) -> str:
        """The URL of the content. In a shared channel, an event may have only the `id`."""
        return self.url_private_download or self.url_private or ""

    @property
    def attachment(self) -> Attachment:
        """The attachment for this file. A link to another service is only described."""
        return Attachment(
            "file",
            self.name or "",
            download_key="" if self.is_external else self.download_url or self.id,
            file_name=self.name or "",
            content_type=self.mimetype or "",
            size=self.size or 0,
        )


class _SlackAttachment(Struct):
    is_share: bool = False
    is_msg_unfurl: bool = False
    author_name: str | None = None
    pretext: str | None = None
    title: str | None = None
    text: str | None = None
    fallback: str | None = None
    blocks: Any = None
    message_blocks: Any = None
    files: list[SlackFile] = []


class _SlackAuthorization(Struct):
    team_id: str | None = None
    enterprise_id: str | None = None
    user_id: str | None = None


class _SlackRevokedTokens(Struct):
    bot: list[str] = []


class _SlackItem(Struct):
    channel: str = ""
    ts: str = ""


class _SlackEvent(Struct):
    type: str = "message"
    subtype: str | None = None
    channel: str = ""
    channel_type: str = ""
    ts: str = ""
    thread_ts: str | None = None
    text: str | None = None
    user: str | None = None
    bot_id: str | None = None
    team: str | None = None
    user_team: str | None = None
    files: list[SlackFile] = []
    blocks: Any = None
    attachments: list[Any] = []
    tokens: _SlackRevokedTokens | None = None
    reaction: str = ""
    item: _SlackItem | None = None


class _SlackEnvelope(Struct):
    type: str
    challenge: str = ""
    team_id: str = ""
    event_id: str = ""
    is_ext_shared_channel: bool | None = None
    enterprise_id: str | None = None
    context_team_id: str | None = None
    context_enterprise_id: str | None = None
    authorizations: list[_SlackAuthorization] = []
    event: _SlackEvent | None = None


class _SlackUser(Struct):
    id: str
    name: str = ""
    username: str = ""
    team_id: str = ""


class _SlackAction(Struct):
    action_ts: str
    value: str = ""


class _SlackContainer(Struct):
    channel_id: str
    message_ts: str
    thread_ts: str | None = None


class _SlackInteraction(Struct):
    type: str
    user: _SlackUser
    container: _SlackContainer
    actions: list[_SlackAction]
    message: _SlackEvent | None = None


class _SlackCommand(Struct):
    command: str
    trigger_id: str
    channel_id: str
    user_id: str
    team_id: str
    text: str = ""


def parse_delivery(body: bytes, bot: Bot) -> InboundDelivery:
    """Parse a webhook's `body` for `bot`. Invalid input becomes `Ignored`."""
    try:
        if body.lstrip().startswith(b"{"):
            return _parse_event(json_codec.decode(body, _SlackEnvelope), bot)
        form = {
            name: json_codec.sanitize_text(value)
            for name, value in parse_qsl(body.decode(errors="replace"))
        }
        if "payload" in form:
            return _parse_button_press(
                json_codec.decode(form["payload"].encode(), _SlackInteraction)
            )
        return _parse_command(json_codec.convert(form, _SlackCommand), bot)
    except ValidationError:
        return Ignored("unreadable")


def _parse_message(event: _SlackEvent, bot: Bot, default_team_id: str) -> Message | Ignored:
    """Convert a message `event`. The author is in `default_team_id` unless it names a team."""
    author_id = bot.id if event.bot_id and event.bot_id == bot.alias else event.user or event.bot_id
    if event.subtype not in _MESSAGE_SUBTYPES or not (author_id and event.channel and event.ts):
        return Ignored(event.subtype or "unreadable")
    text, is_direct = event.text or "", event.channel_type == "im" or _is_direct(event.channel)
    mention_pattern = re.compile(rf"<@{re.escape(bot.id)}(?:\|[^<>]*)?>")
    leading_mention = mention_pattern.match(text := text.strip())
    message_text = text[leading_mention.end() :].lstrip(" ,:\xa0") if leading_mention else text
    return Message(
        # A mention arrives as two events with different ids, so the key is the message's own.
        key=f"{event.channel}:{event.ts}",
        id=event.ts,
        address=Address(event.channel, event.thread_ts or ("" if is_direct else event.ts)),
        author=Author(
            author_id,
            team_id=event.user_team or event.team or default_team_id,
            is_bot=bool(event.bot_id) or author_id in (bot.id, _SLACKBOT_USER_ID),
        ),
        text=decode_text(message_text, bot, event.blocks).strip(),
        direct=is_direct,
        mentioned=event.type == "app_mention" or bool(mention_pattern.search(text)),
        follow_up=event.thread_ts not in (None, event.ts),
        attachments=tuple(_read_attachments(event, bot)),
    )


def _parse_event(envelope: _SlackEnvelope, bot: Bot) -> InboundDelivery:
    if envelope.type == "url_verification":
        return Challenge(envelope.challenge)
    event = envelope.event
    if envelope.type != "event_callback" or not event:
        return Ignored(envelope.type)
    if event.type in ("reaction_added", "reaction_removed"):
        return _parse_reaction(envelope.event_id, event)
    if event.type in ("message", "app_mention"):
        # In an externally shared channel, an author without a team counts as external.
        delivery = _parse_message(
            event, bot, "?" if envelope.is_ext_shared_channel else envelope.team_id
        )
        if isinstance(delivery, Message) and _is_from_own_enterprise(
            envelope, delivery.author, bot
        ):
            return replace(delivery, author=replace(delivery.author, team_id=bot.team_id))
        return delivery
    is_uninstalled = event.type == "app_uninstalled" and envelope.team_id == bot.team_id
    if is_uninstalled or (event.tokens and bot.id in event.tokens.bot):
        return Revoked(key=envelope.event_id)
    return Ignored(event.type)


def _parse_button_press(interaction: _SlackInteraction) -> InboundDelivery:
    action = next(iter(interaction.actions), None)
    if interaction.type != "block_actions" or not (action and action.value):
        return Ignored(interaction.type)  # Slack also reports clicks on link buttons.
    user, container, source_message = interaction.user, interaction.container, interaction.message
    thread_ts = container.thread_ts or (source_message.thread_ts if source_message else None)
    return ButtonPress(
        key=f"press:{user.id}:{action.action_ts}",
        id=action.action_ts,
        address=Address(container.channel_id, thread_ts or ""),
        author=Author(user.id, user.name, user.username, user.team_id),
        value=action.value,
        message_id=container.message_ts,
        direct=_is_direct(container.channel_id),
    )


def _parse_command(command: _SlackCommand, bot: Bot) -> Message:
    return Message(
        key=f"command:{command.trigger_id}",
        id=command.trigger_id,
        address=Address(command.channel_id),
        author=Author(command.user_id, team_id=command.team_id),
        text=f"{command.command} {decode_text(command.text, bot)}".strip(),
        direct=_is_direct(command.channel_id),
        mentioned=True,
    )


def _is_direct(channel_id: str) -> bool:
    return channel_id.startswith("D")


def _read_attachments(event: _SlackEvent, bot: Bot) -> Iterator[Attachment]:
    """Yield files, then forwarded messages and whatever else Slack puts in `attachments`."""
    yield from (file.attachment for file in event.files)
    for fields in event.attachments:
        try:
            attachment = json_codec.convert(fields, _SlackAttachment)
        except ValidationError:
            yield Attachment("content of an unsupported kind")
            continue
        block_texts = (element.get("text") for element in iterate_elements(attachment.blocks))
        body = attachment.text or " ".join(text for text in block_texts if isinstance(text, str))
        lines = filter(None, (attachment.pretext, attachment.title, body))
        text = "\n".join(lines) or attachment.fallback or ""
        text = decode_text(text, bot, attachment.message_blocks)
        if attachment.is_share or attachment.is_msg_unfurl:
            yield Attachment.from_quote(attachment.author_name or "", text)
        else:
            yield Attachment("content", text)
        yield from (file.attachment for file in attachment.files)


def _is_from_own_enterprise(envelope: _SlackEnvelope, author: Author, bot: Bot) -> bool:
    """Whether `author` belongs to the Enterprise Grid organization of the bot's team."""
    # Only Slack Connect has other organizations. An absent flag does not rule it out.
    is_internal = envelope.is_ext_shared_channel is False
    installations = list(envelope.authorizations)
    if is_internal:  # Otherwise these fields may describe the other organization.
        installations += (
            _SlackAuthorization(envelope.team_id, envelope.enterprise_id),
            _SlackAuthorization(envelope.context_team_id, envelope.context_enterprise_id),
        )
    enterprise_ids = {
        installation.enterprise_id
        for installation in installations
        if installation.enterprise_id
        and (installation.team_id == bot.team_id or installation.user_id == bot.id)
    }
    return bool(enterprise_ids) if is_internal else author.team_id in enterprise_ids


def _parse_reaction(event_id: str, event: _SlackEvent) -> Reaction | Ignored:
    rating = _RATINGS_BY_REACTION.get(event.reaction.partition("::")[0])  # without a skin tone
    if not (rating and event.item and event.user):
        return Ignored("reaction")
    return Reaction(
        key=f"reaction:{event_id}",
        chat_id=event.item.channel,
        message_id=event.item.ts,
        author=Author(event.user),
        rating=rating,
        removed=event.type == "reaction_removed",
    )
