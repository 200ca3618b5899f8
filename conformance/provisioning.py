"""The suite for an `AppProvisioner` that creates apps.

A subclass supplies the fixtures `provisioner`, `refresh_token` (an unused team token), and
`consent`, a function that approves the consent page at a URL and returns the redirect URL.
"""

from collections.abc import Callable
from urllib.parse import parse_qsl

import pytest
from msgspec.structs import replace

from zupflow.core.chat.channels import ChannelError
from zupflow.core.chat.provisioning import Manifest
from zupflow.ports.provisioning import AppProvisioner

STATE = "a state & more"
MANIFEST = Manifest(
    name="Señora Support",
    description="Answers questions.",
    request_url="https://zupflow.example/webhook/slack/hash",
    redirect_url="https://zupflow.example/callback",
    token_rotation=False,
)


class AppProvisionerSuite:
    async def test_team_refresh_token_is_single_use(
        self, provisioner: AppProvisioner, refresh_token: str
    ) -> None:
        first = await provisioner.renew_team_tokens(refresh_token)
        second = await provisioner.renew_team_tokens(first.refresh_token)
        assert first.team_id == second.team_id != "" and second.seconds > 0
        assert first.access_token != second.access_token
        assert first.access_token not in repr(first)
        with pytest.raises(ChannelError) as raised:
            await provisioner.renew_team_tokens(refresh_token)
        assert raised.value.failure == "revoked" and refresh_token not in raised.value.message

    async def test_apps_are_created_updated_and_deleted_independently(
        self, provisioner: AppProvisioner, refresh_token: str
    ) -> None:
        token = (await provisioner.renew_team_tokens(refresh_token)).access_token
        app, other = [await provisioner.create_app(token, MANIFEST) for _ in range(2)]
        assert app.app_id != other.app_id and app.signing_secret != other.signing_secret
        assert app.client_secret not in repr(app)
        for _ in range(2):
            await provisioner.delete_app(token, app.app_id)
        renamed = replace(MANIFEST, name="Sales")
        assert await provisioner.update_app(token, other.app_id, renamed) is False
        with pytest.raises(ChannelError) as raised:
            await provisioner.update_app(token, app.app_id, renamed)
        assert raised.value.failure == "rejected"

    @pytest.mark.parametrize("rotating", [False, True])
    async def test_authorization_code_installs_the_app_once(
        self,
        provisioner: AppProvisioner,
        refresh_token: str,
        consent: Callable[[str], str],
        rotating: bool,
    ) -> None:
        team, redirect_url = (
            await provisioner.renew_team_tokens(refresh_token),
            MANIFEST.redirect_url,
        )
        manifest = replace(MANIFEST, token_rotation=rotating)
        app = await provisioner.create_app(team.access_token, manifest)
        url = provisioner.consent_url(app, team.team_id, redirect_url, STATE)
        assert app.client_secret not in url and app.signing_secret not in url
        callback_url, _, query = consent(url).partition("?")
        callback_query = dict(parse_qsl(query))
        assert (callback_url, callback_query["state"]) == (redirect_url, STATE)
        bot = await provisioner.install(app, callback_query["code"], redirect_url)
        assert bot.access_token and bot.team_id == team.team_id
        assert bool(bot.refresh_token) == bool(bot.seconds) == rotating
        with pytest.raises(ChannelError):
            await provisioner.install(app, callback_query["code"], redirect_url)
        if rotating:
            renewed = await provisioner.renew_bot_tokens(app, bot.refresh_token)
            assert renewed.access_token != bot.access_token and renewed.seconds > 0
            with pytest.raises(ChannelError) as raised:
                await provisioner.renew_bot_tokens(app, bot.refresh_token)
            assert raised.value.failure == "revoked"
