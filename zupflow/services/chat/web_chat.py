"""Web chat: authenticating visitors, receiving their messages and rendering their transcripts."""

import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import msgspec

from zupflow.core.chat import approvals, web_tokens
from zupflow.core.chat.channels import Address, ButtonPress, Message, OutgoingMessage, Part
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.contacts import ContactId, derive_contact_id
from zupflow.core.chat.conversations import (
    ChatMessage,
    ConversationId,
    TranscriptQuery,
    derive_conversation_id,
)
from zupflow.core.chat.web_chat import (
    ADDRESS_HOLDER_PREFIX,
    ANONYMOUS_PREFIX,
    ANONYMOUS_TOKEN_SECONDS,
    MAX_ANONYMOUS_CHARACTERS,
    OPENING_PREFIX,
    PRESS_PREFIX,
    ChatToken,
    MessageQuota,
    NewChatToken,
    NewVisitor,
    ShownMessage,
    Visitor,
    VisitorDelivery,
    VisitorOpening,
    build_live_topic,
)
from zupflow.core.errors import Forbidden, NotFound, Unauthenticated, ValidationError
from zupflow.core.feedback import VisitorFeedback
from zupflow.core.files.records import FileReference
from zupflow.core.flows import dispatching
from zupflow.core.formats.cron import validate_timezone
from zupflow.core.records import Page
from zupflow.core.runs.records import Run
from zupflow.ports.channels import ChannelProvider
from zupflow.services.chat import connections, providers, web_files
from zupflow.services.chat.connection_cache import ResolvedConnection
from zupflow.services.context import Services
from zupflow.services.vault import Vault


@dataclass(frozen=True)
class VisitorSession:
    """An authenticated visitor. `thread` selects one of the conversations of the token's user."""

    resolved: ResolvedConnection
    visitor: Visitor
    ip_address: str
    thread: str = ""

    @cached_property
    def conversation_id(self) -> ConversationId:
        """The ID of the selected conversation."""
        address = Address(self.visitor.user, self.thread)
        return derive_conversation_id(self.resolved.connection.id, address)

    @cached_property
    def contact_id(self) -> ContactId:
        """The ID of the visitor's contact."""
        return derive_contact_id(self.resolved.connection.id, self.visitor.user)

    @property
    def rate_limit_key(self) -> str:
        """The key for quotas: an anonymous visitor's network, since new identities are free."""
        return (
            f"net/{_get_network_prefix(self.ip_address)}"
            if self.visitor.is_anonymous
            else self.contact_id
        )

    def derive_quota_holder(self, vault: Vault) -> str:
        """Return a keyed hash of `rate_limit_key`, so that no network address is stored."""
        return vault.compute_digest("web visitor", self.rate_limit_key.encode())[:32]


async def resolve_web_connection(services: Services, public_hash: str) -> ResolvedConnection:
    """Return the web chat connection that has `public_hash`, or raise `NotFound`."""
    resolved = await services.connection_cache.get_by_hash(public_hash)
    if not resolved or resolved.connection.posts_replies:
        raise NotFound("chat")
    return resolved


def check_chat_access(
    connection: Connection, origin: str | None, *, anonymous: bool = False
) -> None:
    """Raise `Forbidden` if `connection` is disabled, or disallows `origin` or `anonymous`.

    An `origin` of None is allowed: only browsers send one, and only they need the check.
    """
    if origin is not None and origin not in connection.allowed_origins:
        raise Forbidden(
            "Add this page's origin to the connection's allowed_origins.", code="origin_not_allowed"
        )
    if not connection.enabled:
        raise Forbidden("This chat is turned off.", code="chat_disabled")
    if anonymous and not connection.allow_anonymous:
        raise Forbidden("Sign in to use this chat.", code="sign_in_required")


def create_user_token(
    services: Services, connection: Connection, request: NewChatToken, base_url: str
) -> ChatToken:
    """Return a token for the signed-in user in `request`, with a chat URL under `base_url`.

    Raises `ValidationError` if `request` is invalid or `connection` is not a web chat.
    """
    request.validate_fields()
    if connection.posts_replies:
        raise ValidationError(
            f"Connection {connection.id!r} is a {connection.provider} connection. Only a web "
            "connection has chat tokens.",
            code="not_a_web_connection",
        )
    expires_at = services.clock.now() + request.expires_in
    visitor = Visitor(
        str(request.user),
        expires_at,
        request.name or "",
        request.language or "",
        validate_timezone(request.timezone) if request.timezone else "",
        request.context or None,
    )
    return _issue_token(services, connection, visitor, base_url)


def create_anonymous_token(
    services: Services,
    resolved: ResolvedConnection,
    authorization: str,
    request: NewVisitor,
    base_url: str,
) -> ChatToken:
    """Return an anonymous token, for the same visitor if `authorization` has a valid one.

    Raises `Forbidden` if the chat is disabled or requires sign-in.
    """
    check_chat_access(resolved.connection, None, anonymous=True)
    existing_visitor = _verify_token(services, resolved.connection, authorization)
    user = (
        existing_visitor.user
        if existing_visitor and existing_visitor.is_anonymous
        else ANONYMOUS_PREFIX + secrets.token_hex(16)
    )
    timezone = ""
    with suppress(ValidationError):  # A browser's unknown zone must not lock its visitor out.
        timezone = request.timezone and validate_timezone(request.timezone)
    expires_at = services.clock.now() + ANONYMOUS_TOKEN_SECONDS
    visitor = Visitor(user, expires_at, language=request.language, timezone=timezone)
    return _issue_token(services, resolved.connection, visitor, base_url)


def authenticate_visitor(
    services: Services,
    resolved: ResolvedConnection,
    authorization: str,
    ip_address: str,
    thread: str | None = None,
) -> VisitorSession:
    """Return the session for the token in `authorization`, in the conversation `thread`.

    Raises:
        Unauthenticated: The token is missing, invalid or expired.
        Forbidden: `check_chat_access` fails, or `thread` is set without `allow_threads`.
    """
    visitor = _verify_token(services, resolved.connection, authorization)
    if not visitor:
        raise Unauthenticated("The chat token is missing, wrong or expired. Get a new one.")
    check_chat_access(resolved.connection, None, anonymous=visitor.is_anonymous)
    if thread and not resolved.connection.allow_threads:
        raise Forbidden("This chat has one conversation per user.", code="threads_not_allowed")
    return VisitorSession(resolved, visitor, ip_address, thread or "")


async def receive_feedback(
    services: Services, session: VisitorSession, new: VisitorFeedback
) -> None:
    """Store the visitor's rating `new`. Raises `RateLimited` past a quota like that of messages."""
    scope, stores = session.resolved.scope, services.stores
    quotas = [
        MessageQuota(f"feedback:{quota.holder}", quota.messages)
        for quota in _build_quotas(services, session)
    ]
    await stores.web_chat.consume_quotas(scope, session.resolved.connection.id, "", quotas)
    await stores.feedback.save_visitor_feedback(scope, session.conversation_id, new)


async def receive_delivery(
    services: Services, session: VisitorSession, delivery: VisitorDelivery
) -> None:
    """Charge `delivery` to the visitor's quotas and store it.

    Raises:
        ValidationError: An anonymous message exceeds `MAX_ANONYMOUS_CHARACTERS`.
        RateLimited: A daily quota is exhausted.
    """
    resolved, connection = session.resolved, session.resolved.connection
    if (
        session.visitor.is_anonymous
        and delivery.text
        and len(delivery.text.text) > MAX_ANONYMOUS_CHARACTERS
    ):
        raise ValidationError.from_field(
            "text", f"Keep a message within {MAX_ANONYMOUS_CHARACTERS} characters."
        )
    if delivery.text:
        delivery.text.validate_fields()
        if file_ids := delivery.text.file_ids:
            files = await web_files.get_attached_files(services, session, file_ids)
            delivery = msgspec.structs.replace(delivery, files=files)
    inbound = services.channels[connection.provider].read(
        msgspec.json.encode(msgspec.structs.replace(delivery, thread=session.thread)),
        connection.bot,
    )
    assert isinstance(inbound, Message | ButtonPress)
    quotas = _build_quotas(services, session)
    if delivery.opening:  # Visitors who only open the chat must not use up the message quotas.
        quotas = [MessageQuota(OPENING_PREFIX + quota.holder, quota.messages) for quota in quotas]
    await services.stores.web_chat.consume_quotas(
        resolved.scope, connection.id, inbound.key, quotas
    )
    await connections.receive_deliveries(services, resolved, [inbound])


async def receive_opening(
    services: Services, session: VisitorSession, opening: VisitorOpening
) -> None:
    """Store `opening` as `receive_delivery` does, if it could start the opening flow."""
    if not session.resolved.connection.opening_flow_id:
        return
    if not (await get_transcript(services, session, TranscriptQuery(limit=1))).data:
        await receive_delivery(services, session, VisitorDelivery(session.visitor, opening=opening))


async def get_transcript(
    services: Services, session: VisitorSession, query: TranscriptQuery
) -> Page[ChatMessage]:
    """Return a page of the visitor's transcript, which is empty before the first message."""
    with suppress(NotFound):  # A conversation begins with its first message.
        store = services.stores.conversations
        return await store.list_messages(session.resolved.scope, session.conversation_id, query)
    return Page([])


async def list_history(
    services: Services, session: VisitorSession, query: TranscriptQuery
) -> Page[ShownMessage]:
    """Return what the visitor may see of a page of the transcript, with their own ratings."""
    page = await get_transcript(services, session, query)
    messages = render_messages(services, session, page.data)
    answers = [(item, item.run_id) for item in messages if item.role == "agent" and item.run_id]
    if answers:
        ratings = await services.stores.feedback.find_ratings(
            session.resolved.scope, session.visitor.user, {run_id for _, run_id in answers}
        )
        for answer, run_id in answers:
            answer.rating = ratings.get(run_id)
    return Page(messages, page.next_cursor)


def find_live_topic(services: Services, run: Run) -> str | None:
    """Return the topic on which a web chat visitor sees the drafts of `run`, or None.

    A run that a flow or another run started has none, because its output may not be sent.
    """
    context = run.context or {}
    if not run.conversation_id or run.parent_run_id or "flow_session_id" in context:
        return None
    name = context.get("channel", "")
    provider = services.channels.get(name)
    if not provider or providers.build_provider_spec(name, provider).posts_replies:
        return None
    return build_live_topic(run.conversation_id)


def render_messages(
    services: Services, session: VisitorSession, chat_messages: list[ChatMessage]
) -> list[ShownMessage]:
    """Return what the visitor may see of `chat_messages`.

    Fields are copied explicitly, so that a new transcript field is not exposed by accident.
    """
    provider = services.channels[session.resolved.connection.provider]
    rendered = (
        _render_visitor_message(chat_message)
        if chat_message.role == "contact"
        else _render_reply(provider, chat_message, _sign_files(services, session, chat_message))
        for chat_message in chat_messages
    )
    return [message for message in rendered if message]


def _sign_files(
    services: Services, session: VisitorSession, chat_message: ChatMessage
) -> tuple[FileReference, ...]:
    return tuple(web_files.sign_reference(services, session, file) for file in chat_message.files)


def _render_visitor_message(chat_message: ChatMessage) -> ShownMessage | None:
    key, text, skipped = (
        chat_message.external_id or "",
        chat_message.text,
        chat_message.status != "accepted",
    )
    if key.startswith(OPENING_PREFIX):
        return None
    if key.startswith(PRESS_PREFIX):
        if skipped or dispatching.is_flow_button(text):  # There is no label to display.
            return None
        if approvals.parse_call_id(text):
            text = "Approve" if text.startswith("approved") else "Deny"
    if chat_message.files:  # The text ends with one line for each file.
        text = "\n".join(text.split("\n")[: -len(chat_message.files)])
    return ShownMessage(
        id=chat_message.id,
        role="visitor",
        files=chat_message.files,
        text=text,
        created_at=chat_message.created_at,
        key=key.removeprefix(PRESS_PREFIX),
        skipped=skipped,
    )


def _render_reply(
    provider: ChannelProvider, chat_message: ChatMessage, files: tuple[FileReference, ...]
) -> ShownMessage | None:
    message = OutgoingMessage(
        chat_message.id, chat_message.text, buttons=chat_message.buttons, media=chat_message.media
    )
    parts = provider.render(message) or ([Part(message.id, "", "")] if files else [])
    if chat_message.approver or not parts:
        return None
    return ShownMessage(
        id=chat_message.id,
        role=chat_message.role if chat_message.role in ("person", "system") else "agent",
        text=parts[0].markup,
        format=chat_message.format or "markdown",
        created_at=chat_message.created_at,
        buttons=parts[0].buttons,
        media=parts[0].media,
        files=files,
        run_id=chat_message.run_id,
        input_kind=chat_message.input_kind,
        approval=approvals.parse_call_id(chat_message.buttons[0].value)
        if chat_message.buttons
        else None,
    )


def _build_quotas(services: Services, session: VisitorSession) -> list[MessageQuota]:
    connection = session.resolved.connection
    holder = session.derive_quota_holder(services.vault)
    if not session.visitor.is_anonymous:
        # Over `messages_per_day`, a user gets a notice. This higher limit bounds storage.
        return [MessageQuota(holder, 2 * connection.messages_per_day)]
    return [
        MessageQuota(ADDRESS_HOLDER_PREFIX + holder, connection.anonymous_messages_per_address),
        MessageQuota(ANONYMOUS_PREFIX, connection.anonymous_messages_per_day),
    ]


def _get_network_prefix(ip_address: str) -> str:
    """Return the /64 of an IPv6 `ip_address`, which one subscriber holds, or the IPv4 address."""
    with suppress(ValueError):
        ipv6_address = ipaddress.IPv6Address(ip_address)
        return str(
            ipv6_address.ipv4_mapped or ipaddress.IPv6Network((int(ipv6_address), 64), strict=False)
        )
    return ip_address


def _verify_token(services: Services, connection: Connection, authorization: str) -> Visitor | None:
    provider, headers = services.channels[connection.provider], {"authorization": authorization}
    is_authentic = provider.verify(headers, b"", _derive_signing_secret(services, connection))
    if is_authentic and provider.is_fresh(headers, services.clock.now()):
        return web_tokens.decode_token(authorization, None)
    return None


def _issue_token(
    services: Services, connection: Connection, visitor: Visitor, base_url: str
) -> ChatToken:
    token = web_tokens.encode_token(visitor, _derive_signing_secret(services, connection))
    expires_at = datetime.fromtimestamp(visitor.until, UTC)
    return ChatToken(token, visitor.user, base_url + connection.chat_path, expires_at)


def _derive_signing_secret(services: Services, connection: Connection) -> str:
    """Derive the secret from `public_hash`, so rotating a connection invalidates its tokens."""
    return services.vault.compute_digest("web chat", connection.public_hash.encode())
