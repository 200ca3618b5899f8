"""The suite for the `ChannelTeamStore` and `ChannelAppStore` of the `zf` fixture."""

import pytest

from zupflow.core.chat.channels import Bot
from zupflow.core.chat.connections import BotCredentials, ConnectionId, build_token_secret_name
from zupflow.core.chat.provisioning import (
    ChannelApp,
    ChannelAppChange,
    ChannelAppId,
    EncryptedTokens,
    NewChannelApp,
    NewChannelTeam,
    build_app_secret_name,
    build_refresh_secret_name,
    build_team_secret_name,
)
from zupflow.core.errors import Conflict, NotFound, StaleRevisionError
from zupflow.core.records import build_record
from zupflow.core.tenancy.access import Caller
from zupflow.ports.clock import to_datetime

TEAM_SECRET, CONNECTION = build_team_secret_name("slack", "T1"), ConnectionId("conn_1")


async def encrypt_tokens(zf, name, text):
    return EncryptedTokens(await zf.services.vault.encrypt(zf.scope, name, text), 3600)


async def link_team(zf, encrypted_tokens):
    new = NewChannelTeam(refresh_token="unused")
    return await zf.services.stores.channel_teams.link_team(
        Caller(zf.scope), new, "T1", encrypted_tokens
    )


async def create_app(zf, team_id, agent_id):
    new, services = NewChannelApp(team_id, agent_id), zf.services
    provider_fields = {
        "external_id": "A1",
        "client_id": "1",
        "public_hash": services.connection_cache.generate_public_hash(),
    }
    app_id, now = services.ids.generate_id(ChannelAppId), to_datetime(services.clock.now())
    app = build_record(ChannelApp, new, id=app_id, name="App", created_at=now, **provider_fields)
    credentials = await services.vault.encrypt(
        zf.scope, build_app_secret_name(app_id), "credentials"
    )
    return await services.stores.channel_apps.create_app(Caller(zf.scope), new, app, credentials)


async def install_app(zf, app, encrypted_tokens):
    token = await zf.services.vault.encrypt(
        zf.scope, build_token_secret_name(CONNECTION), "installed"
    )
    access, store = (
        BotCredentials(bot=Bot("U1", "bot"), token=token),
        zf.services.stores.channel_apps,
    )
    return await store.install_app(
        Caller(zf.scope), app.id, app, CONNECTION, access, encrypted_tokens
    )


class ChannelAppStoresSuite:
    @pytest.fixture
    async def app(self, zf):
        team = await link_team(zf, await encrypt_tokens(zf, TEAM_SECRET, "linked"))
        return await create_app(zf, team.id, (await zf.agent())["id"])

    async def test_renewal_with_replaced_refresh_token_is_ignored(self, zf):
        teams, read_secret = zf.services.stores.channel_teams, zf.services.vault.read_secret
        old, new, late = [
            await encrypt_tokens(zf, TEAM_SECRET, text) for text in ("old", "new", "late")
        ]
        team = await link_team(zf, old)
        assert (await link_team(zf, new)).id == team.id
        for outcome in (late, None):
            await teams.save_renewed_tokens(zf.scope, team.id, old.renewable, outcome)
        assert (await teams.get_team(zf.scope, team.id)).status == "active"
        assert await read_secret(zf.scope, TEAM_SECRET) == "new"

    async def test_renewal_after_rejection_reactivates_the_team(self, zf):
        teams = zf.services.stores.channel_teams
        old, new = [await encrypt_tokens(zf, TEAM_SECRET, text) for text in ("old", "new")]
        team = await link_team(zf, old)
        for outcome, status in ((None, "revoked"), (new, "active")):
            await teams.save_renewed_tokens(zf.scope, team.id, old.renewable, outcome)
            assert (await teams.get_team(zf.scope, team.id)).status == status

    async def test_duplicate_app_and_repeated_install_are_rejected(self, zf, app):
        with pytest.raises(Conflict):
            await create_app(zf, app.team_id, app.agent_id)
        assert (await install_app(zf, app, EncryptedTokens(None, 0))).connection_id == CONNECTION
        with pytest.raises(StaleRevisionError):
            await install_app(zf, app, EncryptedTokens(None, 0))

    async def test_bot_token_renewal_is_ignored_after_a_later_install(self, zf, app):
        apps, vault = zf.services.stores.channel_apps, zf.services.vault
        first, second, third = [
            await encrypt_tokens(zf, build_refresh_secret_name(app.id), text) for text in "123"
        ]
        await install_app(zf, await install_app(zf, app, first), second)
        token = await vault.encrypt(zf.scope, build_token_secret_name(CONNECTION), "renewed")
        for used, expected in ((first, "installed"), (second, "renewed")):
            await apps.save_renewed_tokens(zf.scope, app.id, used.renewable, token, third)
            assert (
                await vault.read_secret(zf.scope, build_token_secret_name(CONNECTION)) == expected
            )

    async def test_update_during_manifest_sync_stays_unsynced(self, zf, app):
        await zf.node.shut_down()  # The test does the work of the app's job.
        apps, caller = zf.services.stores.channel_apps, Caller(zf.scope)
        edits = [
            await apps.update_app(caller, app.id, ChannelAppChange(name=name)) for name in "ab"
        ]
        for sent, synced in zip(edits, (False, True), strict=True):
            await apps.record_sync(zf.scope, sent, False)
            assert (await apps.get_app(zf.scope, app.id)).synced is synced

    async def test_deletion_removes_all_secrets(self, zf, app):
        stores, caller = zf.services.stores, Caller(zf.scope)
        await install_app(
            zf, app, await encrypt_tokens(zf, build_refresh_secret_name(app.id), "refresh")
        )
        with pytest.raises(NotFound):
            await stores.channel_apps.delete_app(Caller(zf.scope.shared), app.id, uninstalled=True)
        await stores.channel_apps.delete_app(caller, app.id, uninstalled=True)
        await stores.channel_teams.unlink_team(caller, app.team_id)
        for name in (TEAM_SECRET, build_app_secret_name(app.id), build_refresh_secret_name(app.id)):
            assert await stores.secrets.find_secret(zf.scope, name) is None
