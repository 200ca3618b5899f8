"""Apps (MCP servers and REST APIs), their installations and their tools."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId, InstallationId, WorkspaceId
from zupflow.core.records import ApiInput, Json, Key, Name, Token, Url, apply_patch
from zupflow.core.scope import Scope

Auth = Literal["none", "token", "oauth2", "mcp_oauth"]
Level = Literal["allow", "approve", "deny"]
ToolStatus = Literal["active", "changed"]
CallSeconds = Annotated[float, Meta(gt=0, le=3600)]
Concurrency = Annotated[int, Meta(ge=1, le=10_000)]
TokenHelp = Annotated[str, Meta(max_length=1000)]
TokenScheme = Literal["bearer", "basic"]
HEADER_NAME = json_codec.register_pattern(
    r"^[A-Za-z0-9_.-]{1,100}$(?!\n)", "Use up to 100 letters, digits, ., _ or -."
)
HeaderName = Annotated[str, Meta(pattern=HEADER_NAME)]
OperationPatterns = Annotated[list[Name], Meta(max_length=limits.MAX_TOOLS_PER_APP)]
_RUN_VALUE = json_codec.register_pattern(
    r"^(user|workspace_id|external_id|run_id|call_id|context(\.[^.\s]+)*)$(?!\n)",
    "Use user, workspace_id, external_id, run_id, call_id, or a path such as context.account_id.",
)
BoundArguments = Annotated[
    dict[Name, Annotated[str, Meta(pattern=_RUN_VALUE, max_length=200)] | None],
    Meta(max_length=limits.MAX_BOUND_ARGUMENTS),
]
_OPENAPI_FIELDS = (
    "base_url",
    "token_scheme",
    "token_header",
    "include_operations",
    "allow_path_slashes",
)
_TRANSPORT_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
    | {"content-length", "content-type", "content-encoding", "accept-encoding", "forwarded"}
    | {"x-original-url", "x-rewrite-url", "x-method-override"}
)


def is_transport_header(name: str) -> bool:
    """Return whether the header `name` affects the framing or the routing of a request."""
    name = name.lower()
    return name in _TRANSPORT_HEADERS or name.startswith(("proxy-", "x-forwarded", "x-http-method"))


class NewApp(ApiInput):
    audit = ("key", "auth", "shared")

    key: Key
    name: Name
    mcp_url: Url | None = None
    auth: Auth = "none"
    shared: bool = False
    token: Token | None = None  # a shared app's one credential
    token_help: TokenHelp | None = None  # shown on the Connect page: where to get a token
    timeout_seconds: CallSeconds = 300
    max_concurrency: Concurrency = 128
    openapi_url: Url | None = None
    openapi: str | Json | None = None  # the document, parsed or as JSON or YAML text
    base_url: Url | None = None  # takes the place of the document's `servers`
    token_scheme: TokenScheme | None = None  # without either, the document's `security` decides
    token_header: HeaderName | None = None
    include_operations: OperationPatterns = []
    allow_path_slashes: bool = False  # whether a path argument may contain `/`, sent as `%2F`
    bound_arguments: BoundArguments = {}


class AppChange(ApiInput):
    name: Name | UnsetType = UNSET
    mcp_url: Url | UnsetType = UNSET
    token: Token | UnsetType = UNSET
    token_help: TokenHelp | UnsetType | None = UNSET
    timeout_seconds: CallSeconds | UnsetType = UNSET
    max_concurrency: Concurrency | UnsetType = UNSET
    openapi_url: Url | UnsetType | None = UNSET
    openapi: str | Json | UnsetType | None = UNSET
    base_url: Url | UnsetType = UNSET
    token_scheme: TokenScheme | UnsetType | None = UNSET
    token_header: HeaderName | UnsetType | None = UNSET
    include_operations: OperationPatterns | UnsetType = UNSET
    allow_path_slashes: bool | UnsetType = UNSET
    bound_arguments: BoundArguments | UnsetType = UNSET


class App(Struct, kw_only=True):
    id: AppId
    key: str
    name: str
    mcp_url: str | None  # null for an OpenAPI app
    openapi_url: str | None = None
    openapi_hash: str | None = None  # of an uploaded document
    base_url: str | None = None
    auth: Auth
    shared: bool
    timeout_seconds: float
    max_concurrency: int  # calls in flight for each installation, on each node
    installation_id: InstallationId | None = None  # a shared app's only installation
    token_help: str | None = None
    token_scheme: TokenScheme | None = None
    token_header: str | None = None
    include_operations: list[str] = []
    allow_path_slashes: bool = False
    bound_arguments: dict[str, str | None] = {}
    created_at: datetime

    @property
    def server_url(self) -> str:
        """The URL to which calls and credentials are sent."""
        return self.mcp_url or self.base_url or ""

    @property
    def session_settings(self) -> tuple[object, ...]:
        """The settings that a `ToolSession` depends on. A change needs a new listing."""
        if self.mcp_url:
            return (self.mcp_url,)
        return (
            *(self.base_url, self.openapi_url, self.openapi_hash),
            *(self.token_scheme, self.token_header, self.allow_path_slashes),
            *(tuple(self.include_operations), frozenset(self.bound_arguments)),
        )

    @property
    def uses_oauth(self) -> bool:
        """Whether installations obtain their credential through OAuth."""
        return self.auth in ("oauth2", "mcp_oauth")


def validate_app(app: App | NewApp) -> None:
    """Raise `ValidationError` unless `app` is a consistent MCP app or OpenAPI app."""
    has_document = app.openapi_hash if isinstance(app, App) else app.openapi is not None
    if sum(map(bool, (app.mcp_url, app.openapi_url, has_document))) != 1:
        raise ValidationError.from_field(
            "mcp_url" if app.mcp_url or not app.base_url else "openapi_url",
            "Give exactly one of mcp_url, openapi_url and openapi.",
        )
    if not app.mcp_url:
        _validate_openapi_app(app)
    for field in (*_OPENAPI_FIELDS, "bound_arguments") if app.mcp_url else ():
        if getattr(app, field):
            raise ValidationError.from_field(field, "Only an OpenAPI app has this field.")


def _validate_openapi_app(app: App | NewApp) -> None:
    if not app.base_url:
        raise ValidationError.from_field(
            "base_url", "Give the URL that the document's paths are appended to."
        )
    if "?" in app.base_url or "#" in app.base_url:
        raise ValidationError.from_field("base_url", "Must have no query or fragment.")
    if app.auth == "mcp_oauth":
        raise ValidationError.from_field("auth", "An OpenAPI app takes none, token or oauth2.")
    if app.token_scheme and (app.token_header or app.auth != "token"):
        raise ValidationError.from_field("token_scheme", "Needs auth token, and no token_header.")
    if app.token_header and app.auth == "none":
        raise ValidationError.from_field("token_header", "This app's auth is none.")
    if app.token_header and is_transport_header(app.token_header):
        raise ValidationError.from_field("token_header", "This header cannot carry a credential.")


def encode_document(document: Json | str) -> str:
    """Return the field `openapi` as the text that is stored."""
    return document if isinstance(document, str) else json_codec.encode(document)


def hash_document(document: Json | str) -> str:
    """Return the `openapi_hash` of an app whose field `openapi` is `document`."""
    return hashlib.sha256(encode_document(document).encode()).hexdigest()[:32]


def apply_app_change(app: App, change: AppChange) -> App:
    """Return `app` with `change`, in which a document and its URL replace each other.

    Raises:
        ValidationError: The result is inconsistent.
    """
    changed = apply_patch(app, change)
    if change.openapi:
        changed.openapi_hash = hash_document(change.openapi)
        changed.openapi_url = change.openapi_url or None
    elif change.openapi_url:
        changed.openapi_hash = None
    validate_app(changed)
    return changed


class NewInstallation(ApiInput):
    audit = ("app_id",)

    app_id: AppId
    token: Token | None = None
    name: Name | None = None


class InstallationChange(ApiInput):
    token: Token | UnsetType = UNSET
    name: Name | UnsetType = UNSET


class Installation(Struct, kw_only=True):
    id: InstallationId
    app_id: AppId
    workspace_id: WorkspaceId | None  # null for a shared app
    name: str
    status: Literal["pending", "active", "unreachable", "reconnect_required"] = "pending"
    error: str | None = None
    credential_version: int = 1
    scopes: list[str] = []  # what the customer has consented to
    missing_scopes: list[str] = []  # what the server has since asked for, and reconnecting adds
    discovered_at: datetime | None = None
    created_at: datetime


class Target(Struct, frozen=True):
    """The data required to call one installation, except its credential."""

    scope: Scope
    app: App
    installation: Installation


class ToolDefinition(Struct, frozen=True):
    """A tool as its server lists it."""

    name: str
    description: str = ""
    input_schema: Json = {}
    output_schema: Json | None = None
    annotations: Json = {}

    def digest(self) -> str:
        """Return the hash that identifies this definition, independent of key order."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:32]


class Tool(Struct, kw_only=True):
    """One definition of a tool, with the organization's policy for it."""

    name: str
    hash: str
    status: ToolStatus
    level: Level
    repeatable: bool
    description: str
    input_schema: Json
    output_schema: Json | None
    annotations: Json


class ToolChange(Struct):
    """A definition that an installation lists and that awaits review."""

    tool: Tool
    # The active definition that was last reviewed or in use. There are several if their order was
    # not recorded.
    baselines: list[Tool]


class CurrentTools(Struct):
    """What an app's installations list at present."""

    tools: list[Tool]  # one for each name: its most recent active definition
    changes: list[ToolChange]


class ToolReview(ApiInput):
    hash: Name
