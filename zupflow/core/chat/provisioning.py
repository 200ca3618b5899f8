"""Records of linked provider teams, and of the app that each agent has in a team."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids
from zupflow.core.chat.channels import Bot
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.formats import json_codec
from zupflow.core.ids import AgentId
from zupflow.core.records import ApiInput, Name, Token

TEAM_JOB, APP_JOB = "channel_team", "channel_app"
CALLBACK_PATH = "/channel-apps/callback"
CONSENT_SECONDS = 24 * 3600  # The link is often forwarded to a user who may install apps.
MAX_NAME_LENGTH = 35
HASH_PREFIX = "app"  # marks a public hash that is issued before its connection exists

ChannelTeamId = NewType("ChannelTeamId", str)
ChannelAppId = NewType("ChannelAppId", str)
ids.register_prefix(ChannelTeamId, "team")
ids.register_prefix(ChannelAppId, "chapp")

AppName = Annotated[
    str, Meta(min_length=1, max_length=MAX_NAME_LENGTH, pattern=json_codec.NOT_BLANK)
]
Description = Annotated[str, Meta(max_length=140)]


class NewChannelTeam(ApiInput):
    audit = ("provider", "name")

    refresh_token: Token  # of a configuration token; linking consumes it
    provider: Literal["slack"] = "slack"
    name: Name | None = None


class ChannelTeamChange(ApiInput):
    audit = ("name",)

    name: Name | UnsetType = UNSET


class ChannelTeam(Struct, kw_only=True):
    id: ChannelTeamId
    provider: str
    external_id: str
    name: str
    status: Literal["active", "revoked"] = "active"
    error: str | None = None  # set while the job that renews its tokens is dead
    token_expires_at: datetime
    renew_at: datetime
    created_at: datetime


def build_team_secret_name(provider: str, external_id: str) -> str:
    """Return the secret name of a team's tokens. Relinking `external_id` replaces the secret."""
    return f"{provider}-team-{external_id}"


def build_app_secret_name(app_id: str) -> str:
    """Return the name of the secret that stores the `AppCredentials` of `app_id`."""
    return f"{app_id}/credentials"


def build_refresh_secret_name(app_id: str) -> str:
    """Return the name of the secret that stores the bot's refresh token for `app_id`."""
    return f"{app_id}/refresh"


def compute_renewal_time(now: datetime, lifetime_seconds: float) -> datetime:
    """Return the midpoint of a token's lifetime, which leaves hours for retries in an outage."""
    return now + timedelta(seconds=max(60, lifetime_seconds / 2))


class NewChannelApp(ApiInput):
    audit = ("team_id", "agent_id", "name", "token_rotation")

    team_id: ChannelTeamId
    agent_id: AgentId
    name: AppName | None = None  # the agent's, if not given
    description: Description = ""
    token_rotation: bool = False


class ChannelAppChange(ApiInput):
    audit = ("name", "token_rotation")

    name: AppName | UnsetType = UNSET
    description: Description | UnsetType = UNSET
    token_rotation: Literal[True] | UnsetType = UNSET  # It cannot be turned off again.


class ChannelAppRemoval(ApiInput):
    keep_at_provider: bool = False


class ChannelApp(Struct, kw_only=True):
    id: ChannelAppId
    team_id: ChannelTeamId
    agent_id: AgentId
    name: str
    description: str
    token_rotation: bool
    external_id: str
    client_id: str
    public_hash: str  # that of its connection, generated before the connection exists
    status: Literal["needs_consent", "installed"] = "needs_consent"
    synced: bool = True  # whether the provider has the latest change
    error: str | None = None  # the provider's error for the last background request
    connection_id: str | None = None
    installs: int = 0
    renew_at: datetime | None = None
    created_at: datetime


class Consent(Struct):
    url: str
    expires_at: datetime


class Manifest(Struct, frozen=True, kw_only=True):
    """The app settings that Zupflow controls. An update replaces all of them."""

    name: str
    description: str
    request_url: str
    redirect_url: str
    token_rotation: bool


class RedactedStruct(Struct, frozen=True):
    """A struct whose `repr` omits its fields, because they are secrets."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Tokens(RedactedStruct, frozen=True):
    access_token: str
    refresh_token: str = ""  # single-use; empty if the access token does not expire
    seconds: float = 0  # the lifetime of the access token
    team_id: str = ""
    bot: Bot | None = None  # set if `ChannelProvider.identify` cannot resolve the token


class AppCredentials(RedactedStruct, frozen=True):
    app_id: str
    client_id: str
    client_secret: str
    signing_secret: str


class EncryptedTokens(Struct, frozen=True):
    """The part of a renewal's or an installation's result that is stored."""

    renewable: EncryptedSecret | None  # a team's two tokens, or a bot's refresh token if it has one
    seconds: float
