"""The page for linked Slack teams, and the Slack apps that Zupflow creates for agents."""

from zupflow.api import agents
from zupflow.api.chat import channel_apps
from zupflow.console.formats import build_choices
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.records import Json

pages = Pages()


@pages("/connections/slack")
async def show_slack_apps(context: RequestContext) -> Json:
    """Show the linked teams and a page of Slack apps."""
    teams = await context.list_all(channel_apps.list_channel_teams)
    return {
        "teams": teams,
        "team_names": build_choices(teams),
        "apps": await context.list_page(channel_apps.list_channel_apps),
        "agents": build_choices(await context.list_all(agents.list_agents)),
        "has_public_url": bool(context.services.settings.public_url),
    }


show_slack_apps.offers(channel_apps.link_channel_team, "The team is linked.")
show_slack_apps.offers(channel_apps.unlink_channel_team, "The team is unlinked.")
show_slack_apps.offers(channel_apps.create_channel_app, "The app is created. Install it next.")
show_slack_apps.offers(channel_apps.update_channel_app, "The app is saved.")


@show_slack_apps.register_action(channel_apps.request_channel_app_consent)
async def create_install_link(context: RequestContext) -> ActionResult:
    """Create a consent link for the posted `app_id`, and show it once."""
    consent = await context.submit_form(channel_apps.request_channel_app_consent)
    return ActionResult(variables={"install_url": consent.url})


@show_slack_apps.register_action(channel_apps.delete_channel_app)
async def delete_channel_app(context: RequestContext) -> ActionResult:
    """Delete the posted `app_id`, also at Slack unless `keep_at_provider` is checked."""
    form = context.submission
    keep_at_provider = form.get("keep_at_provider") == "true"
    query = {"keep_at_provider": keep_at_provider}
    await context.call(channel_apps.delete_channel_app, query=query, app_id=form.get("app_id"))
    return ActionResult(
        "The app is no longer managed here." if keep_at_provider else "The app is deleted."
    )
