"""The setup wizard, which creates a model, an app and an agent."""

from zupflow.api import agents, models
from zupflow.api.tools import apps, grants
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.records import Json
from zupflow.core.tools.apps import App

pages = Pages()


@pages("/start")
async def show_start(context: RequestContext) -> Json:
    """Show the first setup step that is not complete."""
    existing_models = await context.list_all(models.list_models)
    existing_agents = (await context.call(agents.list_agents, query={"limit": 1})).data
    app = next(iter((await context.call(apps.list_apps, query={"limit": 1})).data), None)
    app_state = await _get_app_state(context, app)
    agent = next(iter(existing_agents), None)
    step_results = [
        existing_models,
        app or existing_agents or "skip" in context.args,
        existing_agents,
        False,
    ]
    return {
        "step": [bool(step_result) for step_result in step_results].index(False) + 1,
        "connections": await context.list_all(models.list_model_connections),
        "models": existing_models,
        "app": app,
        "agent": agent,
        "has_grants": bool(
            agent and await context.list_all(grants.list_grants, grantee_id=agent.id)
        ),
        **app_state,
    }


async def _get_app_state(context: RequestContext, app: App | None) -> Json:
    """Return the shared installation, its tools' names, and whether their listing is pending."""
    installation, tools = None, []
    if app and app.installation_id:
        installation = await context.call(
            apps.get_installation, installation_id=app.installation_id
        )
    if app:
        tools = (await context.services.stores.tools.get_current_tools(context.scope, app.id)).tools
    return {
        "installation": installation,
        "tools": [tool.name for tool in tools if tool.level != "deny"],
        "is_listing": bool(installation and installation.status == "pending" and not tools),
    }


show_start.offers(models.create_model_connection)
show_start.offers(models.delete_model_connection)
show_start.offers(apps.create_app)
show_start.offers(grants.create_grant, "The tools are granted.")


@show_start.register_action(models.create_model)
async def create_model(context: RequestContext) -> ActionResult:
    """Verify the connection, then create the model. A connection in use cannot be removed here."""
    if context.submission.get("unchecked") != "true":
        connection_id = context.submission.get("connection_id")
        await context.call(models.list_available_models, connection_id=connection_id)
    await context.submit_form(models.create_model)
    return ActionResult()


@show_start.register_action(agents.create_agent)
async def create_agent(context: RequestContext) -> ActionResult:
    """Create the agent, and grant it the selected tools."""
    agent = await context.submit_form(agents.create_agent)
    if context.submission.get_list("tools"):
        await context.submit_form(grants.create_grant, grantee_id=agent.id)
    return ActionResult()
