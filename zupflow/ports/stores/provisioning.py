"""The ports for linked chat provider teams and the apps provisioned in them."""

from typing import Protocol

from zupflow.core.chat.connections import BotCredentials, ConnectionId
from zupflow.core.chat.provisioning import (
    ChannelApp,
    ChannelAppChange,
    ChannelAppId,
    ChannelTeam,
    ChannelTeamChange,
    ChannelTeamId,
    EncryptedTokens,
    NewChannelApp,
    NewChannelTeam,
)
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ChannelTeamStore(Protocol):
    """Linked teams. Each has one job, and only its lease holder renews the team's tokens."""

    async def find_idempotent_result(self, caller: Caller) -> ChannelTeam | None:
        """Return the stored result for the caller's idempotency key, or None.

        Call it before exchanging a refresh token, which is valid only once.
        """

    async def link_team(
        self, caller: Caller, new: NewChannelTeam, external_id: str, tokens: EncryptedTokens
    ) -> ChannelTeam:
        """Link the provider's team `external_id` with `tokens`, and return it.

        A team that is already linked keeps its ID and apps, and gets the new tokens.
        """

    async def get_team(self, scope: Scope, team_id: ChannelTeamId) -> ChannelTeam:
        """Return the team `team_id`."""

    async def list_teams(self, scope: Scope, query: PageQuery) -> Page[ChannelTeam]:
        """Return a page of the workspace's teams."""

    async def update_team(
        self, caller: Caller, team_id: ChannelTeamId, edit: ChannelTeamChange
    ) -> ChannelTeam:
        """Apply `edit` to `team_id` and return the team."""

    async def unlink_team(self, caller: Caller, team_id: ChannelTeamId) -> None:
        """Delete `team_id` with its tokens and job. Raises `Conflict` while it has apps."""

    async def save_renewed_tokens(
        self,
        scope: Scope,
        team_id: ChannelTeamId,
        used_refresh_token: EncryptedSecret,
        tokens: EncryptedTokens | None,
    ) -> None:
        """Store the `tokens` obtained for `used_refresh_token`. None marks the team as revoked.

        Does nothing if `used_refresh_token` has been replaced. No lease is required: the tokens
        exist nowhere else, so they are stored even if the lease was lost.
        """


class ChannelAppStore(Protocol):
    """Provisioned apps.

    Each has one job, and only its lease holder renews the bot token and updates the manifest.
    """

    async def find_idempotent_result(self, caller: Caller) -> ChannelApp | None:
        """Return the stored result for the caller's idempotency key, or None."""

    async def validate_new_app(self, scope: Scope, new: NewChannelApp) -> str:
        """Return the app name for `new`, or raise what `create_app` would.

        Call it before creating the app at the provider.
        """

    async def create_app(
        self, caller: Caller, new: NewChannelApp, app: ChannelApp, credentials: EncryptedSecret
    ) -> ChannelApp:
        """Store and return `app`, which was created for `new`, with its `credentials`.

        Raises `Conflict` if the agent already has an app in that team.
        """

    async def get_app(self, scope: Scope, app_id: ChannelAppId) -> ChannelApp:
        """Return the app `app_id`."""

    async def list_apps(self, scope: Scope, query: PageQuery) -> Page[ChannelApp]:
        """Return a page of the workspace's apps."""

    async def update_app(
        self, caller: Caller, app_id: ChannelAppId, edit: ChannelAppChange
    ) -> ChannelApp:
        """Apply `edit` and return the app, not `synced` until its job updates the provider."""

    async def delete_app(self, caller: Caller, app_id: ChannelAppId, *, uninstalled: bool) -> None:
        """Delete `app_id`. Its connection and conversations remain.

        If `uninstalled` is true, the connection is marked as revoked.
        """

    async def request_consent(self, caller: Caller, app_id: ChannelAppId) -> ChannelApp:
        """Audit a consent request for `app_id`, and return the app.

        Raises `Conflict` if it has no connection and its agent was deleted.
        """

    async def locate_app(self, app_id: str) -> tuple[Scope, ChannelApp] | None:
        """Return any tenant's app `app_id` with its scope, or None, for the OAuth callback."""

    async def install_app(
        self,
        caller: Caller,
        app_id: ChannelAppId,
        snapshot: ChannelApp,
        connection_id: ConnectionId,
        access: BotCredentials,
        tokens: EncryptedTokens,
    ) -> ChannelApp:
        """Create the app's connection with `access`, or update its credentials. Return the app.

        Raises `StaleRevisionError` if the app was installed or lost its connection after `snapshot`
        was read.
        """

    async def save_renewed_tokens(
        self,
        scope: Scope,
        app_id: ChannelAppId,
        used_refresh_token: EncryptedSecret,
        token: EncryptedSecret,
        tokens: EncryptedTokens,
    ) -> None:
        """Store the bot `token` for the app's connection, and the renewal `tokens`.

        The conditions of `ChannelTeamStore.save_renewed_tokens` apply.
        """

    async def record_renewal_rejection(
        self, scope: Scope, app_id: ChannelAppId, used_refresh_token: EncryptedSecret
    ) -> None:
        """Mark the app `needs_consent`, unless `used_refresh_token` has been replaced."""

    async def record_sync(self, scope: Scope, synced_app: ChannelApp, needs_consent: bool) -> None:
        """Record that the provider has the manifest of `synced_app`, and if it `needs_consent`.

        The app stays unsynced if it has changed since `synced_app` was read.
        """

    async def record_error(self, scope: Scope, app_id: ChannelAppId, error: str) -> None:
        """Store `error` on `app_id`, if it still exists."""
