"""App provisioners that call no provider."""

import secrets
from typing import NoReturn
from urllib.parse import urlencode

from zupflow.adapters.channels.common.fake import BOT
from zupflow.core.chat.channels import ChannelError, Unsupported
from zupflow.core.chat.provisioning import AppCredentials, Manifest, Tokens

_TOKEN_LIFETIME_SECONDS = 12 * 3600


class ScriptedChannelProvisioner:
    """For local development. Any refresh token works once, and consent is granted at once.

    It accepts tokens and apps that it did not issue, so it keeps working after a restart.
    """

    def __init__(self) -> None:
        self.apps: dict[str, Manifest] = {}
        self._used_values: set[str] = set()

    async def renew_team_tokens(self, refresh_token: str) -> Tokens:
        self._consume_secret(
            refresh_token, ChannelError("revoked", "The refresh token has been used.")
        )
        return _generate_tokens(is_rotating=True)

    async def create_app(self, team_token: str, manifest: Manifest) -> AppCredentials:
        app_id = _generate_id("app")
        self.apps[app_id] = manifest
        return AppCredentials(
            app_id, _generate_id("client"), _generate_id("secret"), _generate_id("signing")
        )

    async def update_app(self, team_token: str, app_id: str, manifest: Manifest) -> bool:
        if app_id in self._used_values:
            raise ChannelError("rejected", "The app has been deleted.")
        self.apps[app_id] = manifest
        return False

    async def delete_app(self, team_token: str, app_id: str) -> None:
        self.apps.pop(app_id, None)
        self._used_values.add(app_id)

    def consent_url(self, app: AppCredentials, team_id: str, redirect_url: str, state: str) -> str:
        return f"{redirect_url}?{urlencode({'code': _generate_id('code'), 'state': state})}"

    async def install(self, app: AppCredentials, code: str, redirect_url: str) -> Tokens:
        self._consume_secret(code, ChannelError("rejected", "The code has been used."))
        manifest = self.apps.get(app.app_id)
        return _generate_tokens(is_rotating=bool(manifest and manifest.token_rotation))

    async def renew_bot_tokens(self, app: AppCredentials, refresh_token: str) -> Tokens:
        return await self.renew_team_tokens(refresh_token)

    def _consume_secret(self, secret: str, reuse_error: ChannelError) -> None:
        if secret in self._used_values:
            raise reuse_error
        self._used_values.add(secret)


class NoChannelProvisioner:
    """Raises `Unsupported` from every method."""

    def consent_url(self, *arguments: object) -> NoReturn:
        raise Unsupported

    async def _raise_unsupported(self, *arguments: object) -> NoReturn:
        raise Unsupported

    renew_team_tokens = create_app = update_app = delete_app = install = renew_bot_tokens = (
        _raise_unsupported
    )


def _generate_id(kind: str) -> str:
    return f"scripted-{kind}-{secrets.token_hex(8)}"


def _generate_tokens(*, is_rotating: bool) -> Tokens:
    if is_rotating:
        return Tokens(
            _generate_id("token"),
            _generate_id("refresh"),
            _TOKEN_LIFETIME_SECONDS,
            BOT.team_id,
            BOT,
        )
    return Tokens(_generate_id("token"), team_id=BOT.team_id, bot=BOT)
