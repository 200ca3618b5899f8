"""The page for an app's Connect links and the allowed return URLs."""

from zupflow.api.tools import apps, connect
from zupflow.console.forms import read_form
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.errors import ValidationError
from zupflow.core.records import Json
from zupflow.core.tools.connect import NewConnectLink

pages = Pages()
_NEW_ACCOUNT = "new"


@pages("/apps/<app_id>/connect")
async def show_connect_links(context: RequestContext, app_id: str) -> Json:
    """Show the Connect links of `app_id`, and the allowed return URLs."""
    app = await context.call(apps.get_app, app_id=app_id)
    scope = context.scope.shared if app.shared else context.scope
    query = {"q": app_id, "cursor": context.args.get("cursor")}
    installations = [] if app.shared else await context.list_all(apps.list_installations)
    accounts = {
        installation.id: f"Reconnect {installation.name}"
        for installation in installations
        if installation.app_id == app_id and installation.workspace_id == scope.workspace_id
    }
    return {
        "app": app,
        "links": await context.call(connect.list_connect_links, within=scope, query=query),
        "accounts": accounts and accounts | {_NEW_ACCOUNT: "Add another account"},
        "return_urls": (await context.call(connect.get_connect_settings)).return_urls,
    }


@show_connect_links.register_action(connect.create_connect_link)
async def create_link(context: RequestContext, app_id: str) -> ActionResult:
    """Create a Connect link for `app_id`, and show its URL once."""
    body = read_form(context.submission, NewConnectLink) | {"app_id": app_id}
    if body.get("installation_id") == _NEW_ACCOUNT:
        body |= {"installation_id": None, "new_installation": True}
    link = await context.call(connect.create_connect_link, within=context.target_scope, body=body)
    return ActionResult(variables={"secret": link.url})


show_connect_links.offers(connect.revoke_connect_link, "The link is revoked.")


@show_connect_links.register_action(connect.set_connect_settings)
async def add_return_url(context: RequestContext, app_id: str) -> ActionResult:
    """Add the posted `url` to the allowed return URLs."""
    urls = (await context.call(connect.get_connect_settings)).return_urls
    body = {"return_urls": [*urls, context.submission.get("url")]}
    try:
        await context.call(connect.set_connect_settings, body=body)
    except ValidationError:
        raise ValidationError.from_field(
            "url",
            "Enter a whole https:// URL (or http:// on localhost) in ASCII, with no wildcard, "
            "space or user name. The list holds at most 100.",
        ) from None
    return ActionResult("The return URL is added.")


@show_connect_links.register_action(connect.set_connect_settings)
async def remove_return_url(context: RequestContext, app_id: str) -> ActionResult:
    """Remove the posted `url` from the allowed return URLs."""
    urls = (await context.call(connect.get_connect_settings)).return_urls
    body = {"return_urls": [url for url in urls if url != context.submission.get("url")]}
    await context.call(connect.set_connect_settings, body=body)
    return ActionResult("The return URL is removed.")
