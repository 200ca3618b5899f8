"""Routes for linked channel teams, and the provider apps that Zupflow creates in them."""

from quart import Response, request

from zupflow.api.framework.routing import WS, Routes
from zupflow.core.chat.provisioning import (
    CALLBACK_PATH,
    ChannelApp,
    ChannelAppChange,
    ChannelAppId,
    ChannelAppRemoval,
    ChannelTeam,
    ChannelTeamChange,
    ChannelTeamId,
    Consent,
    NewChannelApp,
    NewChannelTeam,
)
from zupflow.core.errors import ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.chat import channel_apps, channel_teams
from zupflow.services.context import Services

routes = Routes("channel-apps")
TEAMS, APPS = f"{WS}/channel-teams", f"{WS}/channel-apps"
TEAM, APP = f"{TEAMS}/{{team_id}}", f"{APPS}/{{app_id}}"


@routes.post(TEAMS, role="admin", status=201)
async def link_channel_team(
    services: Services, caller: Caller, body: NewChannelTeam
) -> ChannelTeam:
    """Link a team, which consumes the refresh token. Linking it again replaces its tokens."""
    return await channel_teams.link_team(services, caller, body)


@routes.get(TEAMS, role="viewer")
async def list_channel_teams(
    services: Services, caller: Caller, query: PageQuery
) -> Page[ChannelTeam]:
    """List the teams that are linked to the workspace."""
    return await services.stores.channel_teams.list_teams(caller.scope, query)


@routes.get(TEAM, role="viewer")
async def get_channel_team(
    services: Services, caller: Caller, team_id: ChannelTeamId
) -> ChannelTeam:
    """Return a linked team."""
    return await services.stores.channel_teams.get_team(caller.scope, team_id)


@routes.patch(TEAM, role="admin")
async def update_channel_team(
    services: Services, caller: Caller, team_id: ChannelTeamId, body: ChannelTeamChange
) -> ChannelTeam:
    """Update the fields of a linked team that the body contains."""
    return await services.stores.channel_teams.update_team(caller, team_id, body)


@routes.delete(TEAM, role="admin")
async def unlink_channel_team(services: Services, caller: Caller, team_id: ChannelTeamId) -> None:
    """Unlink a team from the workspace."""
    await services.stores.channel_teams.unlink_team(caller, team_id)


@routes.post(APPS, role="developer", status=201)
async def create_channel_app(services: Services, caller: Caller, body: NewChannelApp) -> ChannelApp:
    """Create an app at the provider. It is inactive until a user consents to install it."""
    return await channel_apps.create_channel_app(services, caller, body)


@routes.get(APPS, role="viewer")
async def list_channel_apps(
    services: Services, caller: Caller, query: PageQuery
) -> Page[ChannelApp]:
    """List the workspace's channel apps."""
    return await services.stores.channel_apps.list_apps(caller.scope, query)


@routes.get(APP, role="viewer")
async def get_channel_app(services: Services, caller: Caller, app_id: ChannelAppId) -> ChannelApp:
    """Return a channel app and its status."""
    return await services.stores.channel_apps.get_app(caller.scope, app_id)


@routes.patch(APP, role="developer")
async def update_channel_app(
    services: Services, caller: Caller, app_id: ChannelAppId, body: ChannelAppChange
) -> ChannelApp:
    """Update a channel app. The provider is updated in the background: see `synced` and `error`."""
    return await services.stores.channel_apps.update_app(caller, app_id, body)


@routes.delete(APP, role="developer")
async def delete_channel_app(
    services: Services, caller: Caller, app_id: ChannelAppId, query: ChannelAppRemoval
) -> None:
    """Delete a channel app. Its connection and conversations are kept.

    It is also deleted permanently at the provider, unless `keep_at_provider` is true.
    """
    await channel_apps.delete_channel_app(services, caller, app_id, query.keep_at_provider)


@routes.post(f"{APP}/consent", role="developer", status=201)
async def request_channel_app_consent(
    services: Services, caller: Caller, app_id: ChannelAppId
) -> Consent:
    """Return the URL of the provider's page on which a user installs the app."""
    return await channel_apps.request_consent(services, caller, app_id)


@routes.get(CALLBACK_PATH, role=None)
async def finish_channel_app_consent(services: Services) -> Response:
    """Complete an installation. The provider redirects the user's browser to this route."""
    state, code = (
        json_codec.sanitize_text(request.args.get(name, "")) for name in ("state", "code")
    )
    if not code:
        return _build_text_response(
            "Nothing was installed. Open the link again if you change your mind.", 400
        )
    try:
        app = await channel_apps.install_channel_app(services, state, code)
    except channel_apps.AlreadyInstalledError as error:
        return _build_text_response(error.message, error.status)
    except ZupflowError as error:
        return _build_text_response(f"The app was not installed. {error.message}", error.status)
    return _build_text_response(
        f"{app.name} is installed. You can close this page and send it a message.", 200
    )


def _build_text_response(text: str, status: int) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(text, status, headers, content_type="text/plain; charset=utf-8")
