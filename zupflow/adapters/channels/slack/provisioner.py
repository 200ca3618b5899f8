"""The Slack provisioner, which creates one app per agent from a manifest."""

import base64
import re
import unicodedata
from urllib.parse import urlencode, urljoin

from msgspec import Struct

from zupflow.adapters.channels.slack.client import SlackClient, SlackResponse, suppress_slack_errors
from zupflow.core.chat.provisioning import AppCredentials, Manifest, Tokens
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.ports.outbound import Credential, OutboundHttp

SCOPES = (
    "app_mentions:read",
    "channels:history",
    "chat:write",
    "files:read",
    "files:write",
    "groups:history",
    "im:history",
    "im:write",
    "mpim:history",
    "reactions:read",
    "reactions:write",
    "users:read",
)
EVENTS = (
    "app_mention",
    "app_uninstalled",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
    "reaction_added",
    "reaction_removed",
    "tokens_revoked",
)


class _RotateTokensResponse(Struct):
    token: str
    refresh_token: str
    team_id: str
    iat: int = 0
    exp: int = 0


class _SlackAppSecrets(Struct):
    client_id: str
    client_secret: str
    signing_secret: str


class _CreateAppResponse(Struct):
    app_id: str
    credentials: _SlackAppSecrets


class _UpdateAppResponse(Struct):
    permissions_updated: bool = False


class _SlackTeamReference(Struct):
    id: str


class _SlackAccessResponse(Struct):
    access_token: str
    refresh_token: str = ""
    expires_in: int = 0
    team: _SlackTeamReference | None = None


class SlackProvisioner:
    def __init__(self, outbound: OutboundHttp, api_url: str) -> None:
        self._api = SlackClient(outbound, api_url)

    async def renew_team_tokens(self, refresh_token: str) -> Tokens:
        fields = {"refresh_token": refresh_token}
        response = await self._api.post_form(
            None, "tooling.tokens.rotate", fields, _RotateTokensResponse
        )
        lifetime_seconds = response.exp - response.iat if response.iat else 12 * 3600
        return Tokens(response.token, response.refresh_token, lifetime_seconds, response.team_id)

    async def create_app(self, team_token: str, manifest: Manifest) -> AppCredentials:
        fields = {"manifest": json_codec.encode(build_manifest_document(manifest))}
        response = await self._api.post_form(
            team_token, "apps.manifest.create", fields, _CreateAppResponse
        )
        credentials = response.credentials
        return AppCredentials(
            response.app_id,
            credentials.client_id,
            credentials.client_secret,
            credentials.signing_secret,
        )

    async def update_app(self, team_token: str, app_id: str, manifest: Manifest) -> bool:
        fields = {
            "app_id": app_id,
            "manifest": json_codec.encode(build_manifest_document(manifest)),
        }
        response = await self._api.post_form(
            team_token, "apps.manifest.update", fields, _UpdateAppResponse
        )
        return response.permissions_updated

    async def delete_app(self, team_token: str, app_id: str) -> None:
        with suppress_slack_errors("app_not_found", "invalid_app_id"):
            await self._api.post_form(
                team_token, "apps.manifest.delete", {"app_id": app_id}, SlackResponse
            )

    def consent_url(self, app: AppCredentials, team_id: str, redirect_url: str, state: str) -> str:
        query = {"client_id": app.client_id, "scope": ",".join(SCOPES), "team": team_id}
        query |= {"redirect_uri": redirect_url, "state": state}
        return urljoin(self._api.url, "/oauth/v2/authorize?" + urlencode(query))

    async def install(self, app: AppCredentials, code: str, redirect_url: str) -> Tokens:
        return await self._request_tokens(app, {"code": code, "redirect_uri": redirect_url})

    async def renew_bot_tokens(self, app: AppCredentials, refresh_token: str) -> Tokens:
        fields = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        return await self._request_tokens(app, fields)

    async def _request_tokens(self, app: AppCredentials, fields: Json) -> Tokens:
        basic_credentials = base64.b64encode(
            f"{app.client_id}:{app.client_secret}".encode()
        ).decode()
        client_credential = Credential(basic_credentials, prefix="Basic ")
        response = await self._api.post_form(
            client_credential, "oauth.v2.access", fields, _SlackAccessResponse
        )
        team_id = response.team.id if response.team else ""
        return Tokens(response.access_token, response.refresh_token, response.expires_in, team_id)


def build_manifest_document(manifest: Manifest) -> Json:
    """Return `manifest` in the format of Slack's `apps.manifest` methods."""
    description_fields = {"description": manifest.description} if manifest.description else {}
    return {
        "display_information": {"name": manifest.name, **description_fields},
        "features": {
            "bot_user": {"display_name": _build_bot_username(manifest.name), "always_online": True},
            # Without this tab, nobody can send the bot a direct message.
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        },
        "oauth_config": {"redirect_urls": [manifest.redirect_url], "scopes": {"bot": SCOPES}},
        "settings": {
            "event_subscriptions": {"request_url": manifest.request_url, "bot_events": EVENTS},
            "interactivity": {"is_enabled": True, "request_url": manifest.request_url},
            "token_rotation_enabled": manifest.token_rotation,
        },
    }


def _build_bot_username(name: str) -> str:
    """Reduce `name` to a-z, digits and `-_.`, which are all that a bot username may have."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9_.]+", ascii_name))[:80] or "agent"
