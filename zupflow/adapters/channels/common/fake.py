"""An in-memory channel provider for tests and development."""

from collections import defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import trio
from msgspec import Struct
from msgspec.structs import replace

from zupflow.adapters.channels.common import splitting
from zupflow.adapters.channels.slack import inbound, signing
from zupflow.adapters.channels.whatsapp.provider import WhatsAppChannelProvider
from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Bot,
    ButtonPress,
    ChannelError,
    ChannelLimits,
    InboundDelivery,
    Message,
    OutgoingMessage,
    Part,
    Polled,
    Unsupported,
)
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.ports.channels import ChannelProvider
from zupflow.ports.clock import Clock

BOT = Bot("UBOT", "zupbot", "T1")


class _WrappedDelivery(Struct):
    delivery: InboundDelivery


@dataclass
class FakePost:
    id: str
    token: str
    address: Address
    part: Part
    at: float
    reactions: set[str] = field(default_factory=set)

    @property
    def text(self) -> str:
        return self.part.plain


class FakeChannelProvider(ChannelProvider):
    """Parses Slack's wire format and the deliveries that `request` wraps. It renders no Markdown.

    With the name "telegram", it supports webhook registration and polling, but not `find_post`.
    With the name "whatsapp", it has WhatsApp's credentials, reply window and templates.
    """

    signature_headers = signing.HEADERS

    def __init__(self, clock: Clock, name: str = "slack") -> None:
        self.name, self.issues_secret = name, name != "telegram"
        self.finds_posts = self.issues_secret
        self.limits = ChannelLimits(text_length=4000)
        self.direct_prefix = "D"  # before a user's ID, in the ID of their private chat
        self.templates: list[TemplateDefinition] = []
        if name == "whatsapp":
            self.token_credentials = WhatsAppChannelProvider.token_credentials
            self.secret_credentials = WhatsAppChannelProvider.secret_credentials
            window_seconds = WhatsAppChannelProvider.limits.reply_window_seconds
            self.limits = replace(self.limits, reply_window_seconds=window_seconds)
            self.label, self.direct_prefix = WhatsAppChannelProvider.label, ""
        self.bot = BOT if self.issues_secret else Bot(BOT.id, BOT.name)
        self.posts: list[FakePost] = []
        self.posted_files: list[tuple[Address, str, bytes]] = []  # with name and content
        self._attachment_contents: dict[str, bytes] = {}
        self.working: list[tuple[Address, bool]] = []
        self.answers: list[tuple[ButtonPress, str]] = []
        self.people: dict[str, Author] = {}
        self.webhooks: dict[str, tuple[str, str]] = {}  # URL and secret, by token
        self.revoked: set[str] = set()  # tokens
        self.blocked: set[str] = set()  # chat ids
        self._clock, self._id_counter = clock, count(1)
        self._failures: deque[tuple[ChannelError, bool]] = deque()
        self._pending_deliveries: dict[str, list[tuple[int, InboundDelivery]]] = defaultdict(list)
        self._delivery_queued = trio.Event()

    # Test helpers

    def message(self, text: str, author: str | Author = "U1", **fields: Any) -> Message:
        """Return a direct message with a new key. `fields` override those of `Message`."""
        resolved_author, number = self._resolve_author(author), str(next(self._id_counter))
        defaults: dict[str, Any] = {
            "key": number,
            "id": number,
            "address": Address(self.direct_prefix + resolved_author.id),
            "direct": True,
        }
        return Message(text=text, author=resolved_author, **defaults | fields)

    def create_attachment(self, name: str, content: bytes) -> Attachment:
        """Return a downloadable file, for the `attachments` of `message`."""
        key = str(next(self._id_counter))
        self._attachment_contents[key] = content
        return Attachment("file", name, download_key=key, file_name=name)

    def press(self, post: FakePost, label: str, author: str | Author = "U1") -> ButtonPress:
        """Return a press by `author` of the button with `label` in `post`."""
        number = str(next(self._id_counter))
        return ButtonPress(
            key=number,
            id=number,
            address=post.address,
            author=self._resolve_author(author),
            value={button.label: button.value for button in post.part.buttons}[label],
            message_id=post.id,
            direct=post.address.chat_id.startswith(self.direct_prefix),
        )

    def request(self, delivery: InboundDelivery, secret: str) -> dict[str, Any]:
        """Return the `content` and `headers` that POST `delivery` to a webhook with `secret`."""
        body, now = (
            json_codec.encode(_WrappedDelivery(delivery)).encode(),
            str(int(self._clock.now())),
        )
        headers = {
            signing.TIMESTAMP_HEADER: now,
            signing.SIGNATURE_HEADER: signing.compute_signature(now, body, secret),
        }
        return {"content": body, "headers": headers}

    def queue(self, token: str, delivery: InboundDelivery) -> None:
        """Queue `delivery` for the next `poll` with `token`."""
        self._pending_deliveries[token].append((next(self._id_counter), delivery))
        self._delivery_queued.set()
        self._delivery_queued = trio.Event()

    def fail(self, error: ChannelError, *, posted: bool = False) -> None:
        """Make one later `post` raise `error`. With `posted`, the post still takes effect."""
        self._failures.append((error, posted))

    def texts(self, chat_id: str | None = None) -> list[str]:
        """Return the plain text of each post, or only of those in `chat_id`."""
        return [post.text for post in self.posts if chat_id in (None, post.address.chat_id)]

    # Port methods

    def is_fresh(self, headers: Mapping[str, str], now: float) -> bool:
        return signing.is_fresh(headers, now)

    def verify(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        return signing.verify_signature(headers, body, secret)

    def read(self, body: bytes, bot: Bot) -> InboundDelivery:
        try:
            return json_codec.decode(body, _WrappedDelivery).delivery
        except ValidationError:
            return inbound.parse_delivery(body, bot)

    def render(self, message: OutgoingMessage) -> list[Part]:
        chunks = splitting.split_text(
            json_codec.sanitize_text(message.text), self.limits.text_length
        )
        parts = splitting.build_parts(message, [(chunk, chunk) for chunk in chunks])
        return [replace(parts[0], template=message.template)] if message.template else parts

    async def identify(self, token: str) -> Bot:
        await self._simulate_call(token)
        return self.bot

    async def post(self, token: str, address: Address, part: Part) -> str:
        await self._simulate_call(token, address)
        error, posted = self._failures.popleft() if self._failures else (None, True)
        post = FakePost(str(next(self._id_counter)), token, address, part, self._clock.now())
        if posted:
            self.posts.append(post)
        if error:
            raise error
        return post.id

    async def post_file(
        self, token: str, address: Address, file: FileReference, content: bytes
    ) -> str:
        await self._simulate_call(token, address)
        self.posted_files.append((address, file.name, content))
        return str(next(self._id_counter))

    @asynccontextmanager
    async def open_attachment(
        self, token: str, attachment: Attachment
    ) -> AsyncIterator[AsyncIterable[bytes]]:
        async def iterate_chunks() -> AsyncIterator[bytes]:
            yield self._attachment_contents[attachment.download_key]

        await self._simulate_call(token)
        if attachment.download_key not in self._attachment_contents:
            raise ChannelError("rejected", "The file was not found.")
        yield iterate_chunks()

    async def find_post(self, token: str, address: Address, part: Part, since: float) -> str | None:
        await self._simulate_call(token, address, is_supported=self.issues_secret)
        return next(
            (post.id for post in self._find_posts(address) if post.part.id == part.id), None
        )

    async def edit(self, token: str, address: Address, message_id: str, part: Part) -> None:
        await self._simulate_call(token, address)
        for post in self._find_posts(address, message_id):
            post.part = part

    async def react(self, token: str, address: Address, message_id: str, emoji: str) -> None:
        await self._simulate_call(token, address)
        for post in self._find_posts(address, message_id):
            post.reactions.add(emoji)

    async def look_up_person(self, token: str, person_id: str) -> Author:
        await self._simulate_call(token)
        return self._resolve_author(person_id)

    async def open_dm(self, token: str, person_id: str) -> Address:
        await self._simulate_call(token)
        return Address(self.direct_prefix + person_id)

    async def show_working(self, token: str, address: Address, working: bool = True) -> None:
        await self._simulate_call(token, address)
        self.working.append((address, working))

    async def list_templates(self, token: str, account_id: str) -> list[TemplateDefinition]:
        await self._simulate_call(token)
        return self.templates

    async def answer_press(self, token: str, press: ButtonPress, text: str = "") -> None:
        await self._simulate_call(token)
        self.answers.append((press, text))

    async def register_webhook(self, token: str, url: str, secret: str) -> None:
        await self._simulate_call(token, is_supported=not self.issues_secret)
        self.webhooks[token] = (url, secret)

    async def remove_webhook(self, token: str) -> None:
        await self._simulate_call(token, is_supported=not self.issues_secret)
        self.webhooks.pop(token, None)

    async def poll(self, token: str, bot: Bot, cursor: str, seconds: float) -> Polled:
        await self._simulate_call(token, is_supported=not self.issues_secret)
        if token in self.webhooks:
            raise ChannelError("conflict", "A webhook is registered.")
        pending = self._pending_deliveries[token]
        pending[:] = [entry for entry in pending if entry[0] > int(cursor or 0)]
        with trio.move_on_after(seconds):
            while not pending:
                await self._delivery_queued.wait()
        return Polled(
            tuple(entry[1] for entry in pending), str(pending[-1][0]) if pending else cursor
        )

    async def _simulate_call(
        self, token: str, address: Address | None = None, *, is_supported: bool = True
    ) -> None:
        await trio.lowlevel.checkpoint()
        if not is_supported:
            raise Unsupported
        if token in self.revoked:
            raise ChannelError("revoked", "The token was revoked.")
        if address and address.chat_id in self.blocked:
            raise ChannelError("blocked", "The bot is blocked in this chat.")

    def _find_posts(self, address: Address, message_id: str | None = None) -> list[FakePost]:
        return [
            post for post in self.posts if post.address == address and message_id in (None, post.id)
        ]

    def _resolve_author(self, author: str | Author) -> Author:
        if isinstance(author, Author):
            return author
        return self.people.get(author) or Author(author, f"Person {author}", "", self.bot.team_id)
