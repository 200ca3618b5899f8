"""Connection records: one bot at one channel provider, with its agents and access rules."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.chat.channels import Bot
from zupflow.core.chat.message_templates import MessageTemplate
from zupflow.core.chat.providers import WEB_CHAT_PROVIDER, Credentials, ProviderName
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AgentId, ModelId
from zupflow.core.origins import validate_origin
from zupflow.core.records import ApiInput, Json, Name, Url
from zupflow.core.scope import Scope

ConnectionId = NewType("ConnectionId", str)
ids.register_prefix(ConnectionId, "conn")

SENDER_JOB = "connection"
"""The kind of job that sends a connection's replies."""
LISTENER_JOB = "listener"
"""The kind of job that registers a connection's webhook, or else polls."""

Status = Literal["active", "failing", "revoked"]
Notice = Literal[
    "busy",
    "delayed",
    "failed",
    "no_answer",
    "cancelled",
    "nothing_to_cancel",
    "reset",
    "slow_down",
    "too_long",
    "file_failed",
    "voice_failed",
    "voice_not_supported",
    "needs_approval",
    "needs_confirmation",
    "stale_button",
    "opted_out",
    "opted_in",
]

DEFAULT_NOTICES: dict[Notice, str] = {
    "busy": "I am still busy with your earlier message, and will get to this one next. "
    "Send /cancel to stop that.",
    "delayed": "This is taking longer than usual. I will answer as soon as I can. "
    "Send /cancel to stop.",
    "failed": "Something went wrong, and I could not answer. Please try again.",
    "no_answer": "I have no answer to that.",
    "cancelled": "Cancelled.",
    "nothing_to_cancel": "There is nothing to cancel.",
    "reset": "Let's start over.",
    "slow_down": "You have sent more messages than I can take for now, so I have skipped this "
    "one. Please try again later.",
    "too_long": "That message is too long for me. Please send a shorter one.",
    "file_failed": "I could not receive that file. It may be too large.",
    "voice_failed": "I could not transcribe that recording. Please type your message.",
    "voice_not_supported": "I cannot listen to voice messages. Please type your message.",
    "stale_button": "That button is no longer active, or is for somebody else.",
    "opted_out": "You will receive no more broadcasts. Send /start to receive them again.",
    "opted_in": "You will receive broadcasts again. Send /stop to end them.",
    "needs_approval": "A person must approve the next step before I go on. "
    "Send /cancel to withdraw it.",
    "needs_confirmation": "Please approve or deny the next step before I go on. "
    "Send /cancel to withdraw it.",
}

Senders = Annotated[list[Name | int], Meta(max_length=1000)]
"""Users, by provider ID or by `@username`."""
AgentIds = Annotated[list[AgentId], Meta(max_length=20)]
FlowIds = Annotated[list[Name], Meta(max_length=50)]
AgentSenders = Annotated[dict[str, Senders], Meta(max_length=20)]
Notices = dict[Notice, Annotated[str, Meta(max_length=2000)]]
Origins = Annotated[list[Url], Meta(max_length=50)]
Rate = Annotated[int, Meta(ge=1, le=10**9)]
Greeting = Annotated[str, Meta(max_length=2000)]
SuggestedPrompts = Annotated[
    list[Annotated[str, Meta(max_length=200, pattern=json_codec.NOT_BLANK)]],
    Meta(max_length=10, extra={"one_per_line": True}),
]
ToolLabels = Annotated[dict[Name, Annotated[str, Meta(max_length=200)]], Meta(max_length=500)]
AccountId = Annotated[
    str, Meta(pattern=json_codec.register_pattern(r"^[0-9]{1,30}$(?!\n)", "Use digits only."))
]

_AUDITED_FIELDS = (
    "agent_ids",
    "approvers",
    "approvers_decide_shared",
    "allow_external",
    "allow_bots",
    "allowed_origins",
    "allow_anonymous",
    "allow_client_tools",
)


class NewConnection(ApiInput):
    audit = ("provider", *_AUDITED_FIELDS)

    provider: ProviderName
    credentials: Credentials | None = None
    name: Name | None = None
    enabled: bool = True
    agent_ids: AgentIds = []
    default_flow_id: Name | None = None
    flow_ids: FlowIds = []
    allowed_senders: Senders | None = None
    blocked_senders: Senders = []
    agent_senders: AgentSenders = {}
    approvers: Annotated[Senders, Meta(description="Ids only.")] = []
    approvers_decide_shared: bool = True
    allow_external: bool = False
    allow_bots: bool = False
    messages_per_minute: Rate = 60
    messages_per_day: Rate = 1000
    notices: Notices = {}
    transcription_model_id: ModelId | None = None
    allowed_origins: Origins = []
    allow_anonymous: bool = False
    anonymous_messages_per_day: Rate = 500
    anonymous_messages_per_address: Rate = 100
    greeting: Greeting = ""
    opening_flow_id: Name | None = None
    suggested_prompts: SuggestedPrompts = []
    allow_threads: bool = True
    allow_uploads: bool = True
    allow_client_tools: bool = False
    show_tool_activity: bool = True
    show_progress_messages: bool = False
    tool_labels: ToolLabels = {}
    reopen_template: MessageTemplate | None = None
    business_account_id: AccountId | None = None


class ConnectionChange(ApiInput):
    audit = ("enabled", *_AUDITED_FIELDS)

    credentials: Credentials | None = None
    name: Name | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    agent_ids: AgentIds | UnsetType = UNSET
    default_flow_id: Name | UnsetType | None = UNSET
    flow_ids: FlowIds | UnsetType = UNSET
    allowed_senders: Senders | UnsetType | None = UNSET
    blocked_senders: Senders | UnsetType = UNSET
    agent_senders: AgentSenders | UnsetType = UNSET
    approvers: Senders | UnsetType = UNSET
    approvers_decide_shared: bool | UnsetType = UNSET
    allow_external: bool | UnsetType = UNSET
    allow_bots: bool | UnsetType = UNSET
    messages_per_minute: Rate | UnsetType = UNSET
    messages_per_day: Rate | UnsetType = UNSET
    notices: Notices | UnsetType = UNSET
    transcription_model_id: ModelId | UnsetType | None = UNSET
    allowed_origins: Origins | UnsetType = UNSET
    allow_anonymous: bool | UnsetType = UNSET
    anonymous_messages_per_day: Rate | UnsetType = UNSET
    anonymous_messages_per_address: Rate | UnsetType = UNSET
    greeting: Greeting | UnsetType = UNSET
    opening_flow_id: Name | UnsetType | None = UNSET
    suggested_prompts: SuggestedPrompts | UnsetType = UNSET
    allow_threads: bool | UnsetType = UNSET
    allow_uploads: bool | UnsetType = UNSET
    allow_client_tools: bool | UnsetType = UNSET
    show_tool_activity: bool | UnsetType = UNSET
    show_progress_messages: bool | UnsetType = UNSET
    tool_labels: ToolLabels | UnsetType = UNSET
    reopen_template: MessageTemplate | UnsetType | None = UNSET
    business_account_id: AccountId | UnsetType | None = UNSET


class Connection(Struct, kw_only=True):
    id: ConnectionId
    workspace_id: str
    provider: ProviderName
    posts_replies: bool = True  # if false, a client reads the replies from the transcript
    name: str
    bot: Bot
    public_hash: str
    webhook_url: str | None = None  # set on read, because the server's URL may change
    chat_url: str | None = None  # for web chat, where `webhook_url` takes visitors' messages
    receives_by: Literal["webhook", "polling"] = "webhook"
    status: Status = "active"
    error: str | None = None
    enabled: bool = True
    agent_ids: list[AgentId] = []
    default_flow_id: str | None = None
    flow_ids: list[str] = []  # more flows whose keywords and commands work here
    allowed_senders: list[str] | None = None  # null allows every sender
    blocked_senders: list[str] = []
    agent_senders: dict[str, list[str]] = {}  # agents that are limited to these senders
    approvers: list[str] = []
    approvers_decide_shared: bool = True  # calls to the organization's shared apps too
    allow_external: bool = False
    allow_bots: bool = False
    messages_per_minute: int = 60
    messages_per_day: int = 1000
    notices: dict[Notice, str] = {}
    transcription_model_id: ModelId | None = None
    allowed_origins: list[str] = []  # the origins that may embed the web chat
    allow_anonymous: bool = False
    anonymous_messages_per_day: int = 500  # from all anonymous visitors together
    anonymous_messages_per_address: int = 100  # per day and network address
    greeting: str = ""  # Markdown that is shown above each conversation
    opening_flow_id: str | None = None  # starts when a visitor opens an empty conversation
    suggested_prompts: list[str] = []
    allow_threads: bool = True  # whether a visitor may have several conversations
    allow_client_tools: bool = False  # whether a visitor's page may declare tools
    allow_uploads: bool = False  # for records of release 0.1, whose web chat took no files
    show_tool_activity: bool = False  # for records of release 0.1, which showed no tool names
    show_progress_messages: bool = False  # a tool server's text may quote arguments or results
    tool_labels: dict[str, str] = {}  # by tool name; an empty label hides the tool's activity
    reply_window_seconds: float = 0  # as the provider declares. If set, it has message templates.
    reopen_template: MessageTemplate | None = None  # invites a contact whose reply is held
    business_account_id: str | None = None  # owns the templates; by default it is looked up
    created_at: datetime

    def __post_init__(self) -> None:
        if self.provider == WEB_CHAT_PROVIDER:  # Records of release 0.1 lack `posts_replies`.
            self.posts_replies = False

    @property
    def webhook_path(self) -> str:
        """The URL path at which the provider's deliveries are received."""
        return f"/webhook/{self.provider}/{self.public_hash}"

    @property
    def chat_path(self) -> str:
        """The base URL path of the web chat routes."""
        return f"/chat/{self.public_hash}"

    @property
    def referenced_flow_ids(self) -> list[str]:
        """The IDs in `default_flow_id`, `opening_flow_id` and `flow_ids`, without duplicates."""
        flow_ids = [self.default_flow_id, self.opening_flow_id, *self.flow_ids]
        return list(dict.fromkeys(filter(None, flow_ids)))

    def select_user(self, contact_id: str, external_id: str) -> str:
        """Return the `user` of the new contact `contact_id`, whose provider ID is `external_id`."""
        # A provider's ID could collide with a product user's ID. A web ID is such an ID.
        return contact_id if self.posts_replies else external_id

    def get_notice_text(self, kind: Notice) -> str:
        """Return the configured text of the notice `kind`, or else its default."""
        return self.notices.get(kind, DEFAULT_NOTICES[kind])


class BotCredentials(Struct, frozen=True, kw_only=True):
    """Verified and encrypted credentials. A `token` or `secret` of None keeps the stored one."""

    bot: Bot
    token: EncryptedSecret | None = None
    secret: EncryptedSecret | None = None
    token_digest: str | None = None  # set if Zupflow registers the bot's only webhook
    polled: bool = False
    posts_replies: bool = True  # as the provider declares
    reply_window_seconds: float = 0  # likewise


class EncryptedConnection(Struct, frozen=True):
    """A connection with its encrypted secrets, which is safe to cache."""

    scope: Scope
    connection: Connection
    token: EncryptedSecret | None
    secret: EncryptedSecret | None


def validate_sender_lists(fields: Json) -> Json:
    """Return the normalized agent and sender lists from a connection's `fields`.

    Raises:
        ValidationError: An approver is a username, or `agent_senders` names another agent.
    """
    allowed, approvers = fields["allowed_senders"], _normalize_senders(fields["approvers"])
    if any(approver.startswith("@") for approver in approvers):
        raise ValidationError.from_field(
            "approvers", "Use user ids, because a username can pass to another user."
        )
    if {*fields["agent_senders"]} - {*fields["agent_ids"]}:
        raise ValidationError.from_field(
            "agent_senders", "Each key must be in the connection's agent_ids."
        )
    return {
        "agent_ids": list(dict.fromkeys(fields["agent_ids"])),
        "allowed_senders": allowed and _normalize_senders(allowed),
        "blocked_senders": _normalize_senders(fields["blocked_senders"]),
        "agent_senders": {
            agent_id: _normalize_senders(senders)
            for agent_id, senders in fields["agent_senders"].items()
        },
        "approvers": approvers,
    }


def _normalize_senders(senders: Iterable[object]) -> list[str]:
    """Deduplicate `senders` as strings. Telegram displays IDs as numbers."""
    return list(dict.fromkeys(str(sender).strip() for sender in senders))


def validate_origins(fields: Json, *, posts_replies: bool) -> Json:
    """Return the normalized `allowed_origins` from a connection's `fields`.

    Raises:
        ValidationError: An origin is invalid, or a web chat field is set with `posts_replies`.
    """
    for name in (
        "greeting",
        "opening_flow_id",
        "suggested_prompts",
        "allowed_origins",
        "allow_anonymous",
    ):
        if posts_replies and fields[name]:
            raise ValidationError.from_field(name, "Only a web connection takes this.")
    origins = (
        validate_origin("allowed_origins", raw_origin) for raw_origin in fields["allowed_origins"]
    )
    return {"allowed_origins": list(dict.fromkeys(origins))}


def validate_template_fields(connection: Connection) -> None:
    """Raise `ValidationError` if `connection` has a template field but its provider has none."""
    for name in ("reopen_template", "business_account_id"):
        if getattr(connection, name) and not connection.reply_window_seconds:
            raise ValidationError.from_field(name, "Only a WhatsApp connection takes this.")


def build_token_secret_name(connection_id: str) -> str:
    """Return the name of the secret that stores the token of `connection_id`."""
    return f"{connection_id}/token"


def build_signing_secret_name(connection_id: str) -> str:
    """Return the name of the secret that stores the signing secret of `connection_id`."""
    return f"{connection_id}/secret"


def build_cache_key(id_or_hash: str) -> str:
    """Return the cache key for a connection ID (workspace scope) or public hash (system scope)."""
    return f"line/{id_or_hash}"
