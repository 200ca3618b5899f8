"""The port for channel providers, such as Slack and Telegram."""

from collections.abc import AsyncIterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from zupflow.core.chat.channels import (
    Address,
    Attachment,
    Author,
    Bot,
    ButtonPress,
    ChannelLimits,
    InboundDelivery,
    OutgoingMessage,
    Part,
    Polled,
    Unsupported,
)
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.files.records import FileReference


class ChannelProvider(Protocol):
    """The adapter for one chat service. It keeps no state about any bot.

    Synchronous methods do no I/O. Async methods raise `ChannelError`, and never wait for a rate
    limit or retry a request that may have taken effect. Subclass this class to inherit the default
    declarations and the optional methods, which raise `Unsupported`. Header names are in lower
    case.
    """

    name: str
    limits: ChannelLimits
    signature_headers: tuple[str, ...]  # the headers that `is_fresh` and `verify` read
    issues_secret: bool  # if false, Zupflow generates the secret for `register_webhook`
    finds_posts: bool = False  # whether it implements `find_post`, so attempts are recorded

    label: str = ""  # its name in the Console; by default `name`, capitalized
    webhook_help: str = ""  # tells a Console user where to enter the connection's webhook URL
    # The credentials of a connection. Methods receive `token_credentials` as `token`, and
    # `secret_credentials` as `secret`: a single one as it is, several as a JSON object by name.
    token_credentials: tuple[str, ...] = ("bot_token",)
    secret_credentials: tuple[str, ...] = ("signing_secret",)  # used only with `issues_secret`
    # If false, connections take no credentials, and clients use the web chat routes.
    posts_replies: bool = True
    has_handshake: bool = False  # whether it implements `answer_handshake`

    def is_fresh(self, headers: Mapping[str, str], now: float) -> bool:
        """Return whether the timestamp in `headers`, if any, is close enough to `now`."""
        return True

    def verify(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        """Return whether `headers` prove that the raw `body` comes from the holder of `secret`.

        An empty `secret` never matches.
        """

    def answer_handshake(self, query: Mapping[str, str], secret: str) -> str | None:
        """Return the plain-text response to a GET of the webhook URL, or None to reject it."""
        raise Unsupported

    def read(self, body: bytes, bot: Bot) -> InboundDelivery | tuple[InboundDelivery, ...]:
        """Parse a webhook's `body` for `bot` into a delivery, or a tuple of them for a batch.

        It never raises: unusable input becomes `Ignored`. The result's text has no NUL characters
        or lone surrogates.
        """

    def render(self, message: OutgoingMessage) -> list[Part]:
        """Split `message` into the parts to post, in order. The result is deterministic.

        Each part is within `limits.text_length` and mentions no channel. The last part has the
        buttons. A message without content has no parts.
        """

    async def identify(self, token: str) -> Bot:
        """Return the bot that `token` belongs to. An invalid token fails as `revoked`."""

    async def post(self, token: str, address: Address, part: Part) -> str:
        """Post `part` to `address`, and return the provider's ID for the new message."""
        raise Unsupported

    async def post_file(
        self, token: str, address: Address, file: FileReference, content: bytes
    ) -> str:
        """Post `content` to `address` as `file`, and return the provider's ID for it."""
        raise Unsupported

    async def upload_file(self, token: str, file: FileReference, content: bytes) -> str:
        """Upload `content` without posting it, and return an ID for `share_file`.

        If the service allows it, implement these two instead of `post_file`, which a lost response
        can duplicate. With `limits.reports_delivery`, `post` receives the ID in `Part.upload`
        instead.
        """
        raise Unsupported

    async def share_file(
        self, token: str, address: Address, file: FileReference, upload_id: str
    ) -> None:
        """Post the upload `upload_id` to `address`. A repeated call succeeds, and posts nothing."""
        raise Unsupported

    def open_attachment(
        self, token: str, attachment: Attachment
    ) -> AbstractAsyncContextManager[AsyncIterable[bytes]]:
        """Return a context that yields the content of `attachment`, by its `download_key`.

        Entering it and reading the content raise `ChannelError`.
        """
        raise Unsupported

    async def find_post(self, token: str, address: Address, part: Part, since: float) -> str | None:
        """Return the message ID of `part` at `address`, or None if it was not posted.

        It is called after a `post` whose response was lost. `since` is the Unix time of the first
        attempt. It also raises `Unsupported` if `token` may not read the history.
        """
        raise Unsupported

    async def edit(self, token: str, address: Address, message_id: str, part: Part) -> None:
        """Replace the text and buttons of `message_id` with `part`. An unchanged post succeeds."""
        raise Unsupported

    async def react(self, token: str, address: Address, message_id: str, emoji: str) -> None:
        """Add `emoji`, a character such as 👀, to `message_id`. A repeated call succeeds."""
        raise Unsupported

    async def look_up_person(self, token: str, person_id: str) -> Author:
        """Return the profile of the user whose provider ID is `person_id`."""
        raise Unsupported

    async def open_dm(self, token: str, person_id: str) -> Address:
        """Return the address of the bot's private chat with the user `person_id`."""
        raise Unsupported

    async def show_working(self, token: str, address: Address, working: bool = True) -> None:
        """Show a typing indicator at `address`, or clear it if `working` is false.

        It lasts until the next post or for `limits.working_seconds`. It may raise `Unsupported` for
        some addresses only, and the caller then uses a reaction.
        """
        raise Unsupported

    async def show_working_on(self, token: str, message_id: str) -> None:
        """Mark the inbound `message_id` as read, and show a typing indicator in its chat."""
        raise Unsupported

    async def list_templates(self, token: str, account_id: str) -> list[TemplateDefinition]:
        """Return the message templates of `account_id` or, if it is empty, of the bot's account."""
        raise Unsupported

    async def answer_press(self, token: str, press: ButtonPress, text: str = "") -> None:
        """Acknowledge `press`, and show `text` only to its author. Call it for every press."""
        raise Unsupported

    async def register_webhook(self, token: str, url: str, secret: str) -> None:
        """Make the provider send the bot's deliveries to `url`, authenticated with `secret`."""
        raise Unsupported

    async def remove_webhook(self, token: str) -> None:
        """Unregister the bot's webhook. Pending updates remain for `poll` or the next webhook."""
        raise Unsupported

    async def poll(self, token: str, bot: Bot, cursor: str, seconds: float) -> Polled:
        """Wait at most `seconds` for deliveries after `cursor`, which is empty at first.

        It fails as `conflict` if a webhook is registered or another client is polling.
        """
        raise Unsupported
