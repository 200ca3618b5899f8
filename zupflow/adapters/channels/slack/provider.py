"""The Slack channel provider. An app's manifest sets its request URL, and there is no polling."""

import unicodedata
from collections.abc import AsyncIterable, Mapping
from contextlib import AbstractAsyncContextManager

from msgspec import Struct, field

from zupflow.adapters.channels.slack import inbound, rendering, signing
from zupflow.adapters.channels.slack.client import (
    SlackClient,
    SlackError,
    SlackResponse,
    suppress_slack_errors,
)
from zupflow.adapters.channels.slack.files import SlackFiles
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Bot,
    ButtonPress,
    ChannelError,
    ChannelLimits,
    InboundDelivery,
    OutgoingMessage,
    Part,
    Unsupported,
)
from zupflow.core.files.records import FileReference
from zupflow.core.records import Json
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.outbound import OutboundHttp

_METADATA_EVENT_TYPE = "zupflow_post"  # Slack discards metadata whose type has a dot.
_INVALID_CONTENT_ERRORS = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long")
_PAGE_SIZE, _MAX_PAGES = 200, 5
_CLOCK_SKEW_SECONDS = 300
_EMOJI_NAMES = {  # emoji whose Slack names differ from their Unicode names
    "👍": "+1",
    "👎": "-1",
    "✅": "white_check_mark",
    "❌": "x",
    "❤": "heart",
    "🎉": "tada",
    "🙏": "pray",
    "👌": "ok_hand",
    "⚠": "warning",
}


class _AuthTestResponse(Struct):
    user_id: str
    team_id: str
    user: str = ""
    bot_id: str = ""


class _PostMessageResponse(Struct):
    ts: str = ""  # optional, because `ok` already confirms the post


class _SlackUserProfile(Struct):
    id: str
    name: str = ""
    real_name: str = ""
    team_id: str = ""
    is_bot: bool = False
    locale: str = ""


class _UserInfoResponse(Struct):
    user: _SlackUserProfile


class _SlackChannel(Struct):
    id: str


class _OpenConversationResponse(Struct):
    channel: _SlackChannel


class _SlackMetadata(Struct):
    event_type: str = ""
    event_payload: Json = {}


class _SlackHistoryEntry(Struct):
    ts: str = ""
    metadata: _SlackMetadata | None = None


class _SlackPagination(Struct):
    next_cursor: str = ""


class _SlackHistoryResponse(Struct):
    messages: list[_SlackHistoryEntry] = []
    response_metadata: _SlackPagination = field(default_factory=_SlackPagination)


class SlackChannelProvider(ChannelProvider):
    name = "slack"
    limits = ChannelLimits(
        text_length=rendering.MAX_TEXT_LENGTH,
        chat_interval=1,
        group_interval=1,
        posts_per_second=20,
        working_seconds=120,
    )
    signature_headers = signing.HEADERS
    issues_secret = True
    finds_posts = True
    webhook_help = "Give it to Slack for both events and interactivity."

    def __init__(self, outbound: OutboundHttp, api_url: str) -> None:
        self._api = SlackClient(outbound, api_url)
        self._files = SlackFiles(outbound, self._api)

    def is_fresh(self, headers: Mapping[str, str], now: float) -> bool:
        return signing.is_fresh(headers, now)

    def verify(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        return signing.verify_signature(headers, body, secret)

    def read(self, body: bytes, bot: Bot) -> InboundDelivery:
        return inbound.parse_delivery(body, bot)

    def render(self, message: OutgoingMessage) -> list[Part]:
        return rendering.render_message(message)

    async def identify(self, token: str) -> Bot:
        identity = await self._api.post_form(token, "auth.test", {}, _AuthTestResponse)
        if not (identity.bot_id or "xoxb-" in token):
            raise ChannelError("revoked", "This is not a bot token. Use the one that starts xoxb-.")
        return Bot(identity.user_id, identity.user, identity.team_id, identity.bot_id)

    async def post(self, token: str, address: Address, part: Part) -> str:
        fields = _build_address_fields(address) | {
            "metadata": _build_metadata(part),
            # Unfurling would fetch any URL that a prompt injection made the model write.
            "unfurl_links": False,
            "unfurl_media": False,
        }

        async def post_content(content: Json) -> str:
            body = fields | content | {"blocks": content["blocks"] or None}
            return (
                await self._api.post_json(token, "chat.postMessage", body, _PostMessageResponse)
            ).ts

        with suppress_slack_errors(*_INVALID_CONTENT_ERRORS):
            return await post_content(rendering.build_content_fields(part))
        return await post_content(rendering.build_content_fields(part, plain_only=True))

    async def upload_file(self, token: str, file: FileReference, content: bytes) -> str:
        return await self._files.upload_file(token, file, content)

    async def share_file(
        self, token: str, address: Address, file: FileReference, upload_id: str
    ) -> None:
        await self._files.share_file(token, address, file, upload_id)

    def open_attachment(
        self, token: str, attachment: Attachment
    ) -> AbstractAsyncContextManager[AsyncIterable[bytes]]:
        return self._files.open_attachment(token, attachment)

    async def find_post(self, token: str, address: Address, part: Part, since: float) -> str | None:
        entries = await self._fetch_history(token, address, since - _CLOCK_SKEW_SECONDS)
        return next(
            (entry.ts for entry in entries if entry.metadata == _build_metadata(part)), None
        )

    async def edit(self, token: str, address: Address, message_id: str, part: Part) -> None:
        fields = {
            "channel": address.chat_id,
            "ts": message_id,
            **rendering.build_content_fields(part),
        }
        await self._api.post_json(token, "chat.update", fields, SlackResponse)

    async def react(self, token: str, address: Address, message_id: str, emoji: str) -> None:
        name = _EMOJI_NAMES.get(emoji[0]) or unicodedata.name(emoji[0], "").lower().replace(
            " ", "_"
        )
        with suppress_slack_errors("already_reacted"):
            fields = {"channel": address.chat_id, "timestamp": message_id, "name": name}
            await self._api.post_json(token, "reactions.add", fields, SlackResponse)

    async def look_up_person(self, token: str, person_id: str) -> Author:
        fields = {"user": person_id, "include_locale": "true"}
        user = (await self._api.post_form(token, "users.info", fields, _UserInfoResponse)).user
        name = user.real_name or user.name
        return Author(user.id, name, user.name, user.team_id, user.is_bot, user.locale)

    async def open_dm(self, token: str, person_id: str) -> Address:
        response = await self._api.post_form(
            token, "conversations.open", {"users": person_id}, _OpenConversationResponse
        )
        return Address(response.channel.id)

    async def show_working(self, token: str, address: Address, working: bool = True) -> None:
        if not address.thread_id:
            raise Unsupported  # Only a thread has a status.
        fields = {"channel_id": address.chat_id, "thread_ts": address.thread_id}
        fields["status"] = "is working…" if working else ""
        await self._api.post_json(token, "assistant.threads.setStatus", fields, SlackResponse)

    async def answer_press(self, token: str, press: ButtonPress, text: str = "") -> None:
        if text:  # The response to the delivery has already stopped the spinner.
            fields = {"user": press.author.id, "text": rendering.escape_text(text), "parse": "none"}
            await self._api.post_json(
                token,
                "chat.postEphemeral",
                _build_address_fields(press.address) | fields,
                SlackResponse,
            )

    async def _fetch_history(
        self, token: str, address: Address, oldest: float
    ) -> list[_SlackHistoryEntry]:
        method = "conversations.replies" if address.thread_id else "conversations.history"
        fields: Json = {"channel": address.chat_id, "ts": address.thread_id, "limit": _PAGE_SIZE}
        fields |= {"oldest": max(0, int(oldest)), "include_all_metadata": "true"}
        entries: list[_SlackHistoryEntry] = []
        for _ in range(_MAX_PAGES):
            try:
                page = await self._api.post_form(token, method, fields, _SlackHistoryResponse)
            except SlackError as error:
                if error.failure == "rejected":  # for example, a missing history scope
                    raise Unsupported from None
                raise
            entries += page.messages
            fields["cursor"] = page.response_metadata.next_cursor
            if not fields["cursor"]:
                break
        return entries


def _build_address_fields(address: Address) -> Json:
    return {"channel": address.chat_id, "thread_ts": address.thread_id or None}


def _build_metadata(part: Part) -> _SlackMetadata:
    return _SlackMetadata(_METADATA_EVENT_TYPE, {"id": part.id})
