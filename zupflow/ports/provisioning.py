"""The chat app provisioning port."""

from typing import Protocol

from zupflow.core.chat.provisioning import AppCredentials, Manifest, Tokens


class AppProvisioner(Protocol):
    """Creates and deletes apps at a chat provider. It stores nothing and never retries.

    Async methods raise `ChannelError`, which reports an invalid token as `revoked`. A refresh token
    is single-use, so the caller must serialize renewals and store the new tokens before using them.
    If no provisioner is configured, every method raises `Unsupported`.
    """

    async def renew_team_tokens(self, refresh_token: str) -> Tokens:
        """Exchange `refresh_token` for the team's next configuration tokens."""

    async def create_app(self, team_token: str, manifest: Manifest) -> AppCredentials:
        """Create an app from `manifest` and return its credentials.

        The provider may send a challenge to the request URL before this returns.
        """

    async def update_app(self, team_token: str, app_id: str, manifest: Manifest) -> bool:
        """Apply `manifest` to the app `app_id`, and return whether a user must consent again."""

    async def delete_app(self, team_token: str, app_id: str) -> None:
        """Delete the app `app_id` permanently. Succeeds if it is already deleted."""

    def consent_url(self, app: AppCredentials, team_id: str, redirect_url: str, state: str) -> str:
        """Return the consent page's URL.

        The page redirects to `redirect_url` with `state`, and with `code` or `error`.
        """

    async def install(self, app: AppCredentials, code: str, redirect_url: str) -> Tokens:
        """Exchange the single-use consent `code` for the bot's tokens."""

    async def renew_bot_tokens(self, app: AppCredentials, refresh_token: str) -> Tokens:
        """Exchange `refresh_token` for the bot's next tokens."""
