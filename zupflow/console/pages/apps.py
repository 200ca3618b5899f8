"""Pages for apps, their installations and their tool policies."""

from contextlib import suppress

import msgspec

from zupflow.api.tenancy import controls
from zupflow.api.tools import apps, connect
from zupflow.console.diffs import diff_fields
from zupflow.console.forms import read_form
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.console.tool_search import count_shown_schemas, search_tools
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AppId
from zupflow.core.policy import Rule, find_rule_error
from zupflow.core.records import Json, build_record
from zupflow.core.tools.apps import Tool, ToolDefinition

_MAX_SHOWN_CHANGES = 20

pages = Pages()


@pages("/apps", "apps")
async def list_apps(context: RequestContext) -> Json:
    """Show a page of apps."""
    return {"page": await context.list_page(apps.list_apps)}


list_apps.offers(apps.create_app, "The app is added.", "/apps/{0.id}")


@pages("/apps/<app_id>")
async def show_app(context: RequestContext, app_id: str) -> Json:
    """Show the settings, tools, policy, changed definitions and installations of `app_id`."""
    app_record = await context.call(apps.get_app, app_id=app_id)
    stores = context.services.stores
    current_tools = await stores.tools.get_current_tools(context.scope, app_record.id)
    policy = await context.call(apps.get_tool_levels, app_id=app_id)
    installations = []
    if app_record.installation_id:
        installations = [
            await context.call(apps.get_installation, installation_id=app_record.installation_id)
        ]
    elif context.scope.workspace_id:
        workspace_installations = await context.list_all(apps.list_installations)
        installations = [
            installation
            for installation in workspace_installations
            if installation.app_id == app_id
        ]
    client = None
    if app_record.uses_oauth:
        with suppress(NotFound):
            client = await context.call(connect.get_oauth_client, app_id=app_id)
    shown_tools = search_tools(current_tools.tools, context.args.get("q", ""))
    operations = (
        [] if app_record.mcp_url else await stores.apps.get_operations(context.scope, app_record.id)
    )
    return {
        "app": app_record,
        "unsupported_count": sum(operation.status == "unsupported" for operation in operations),
        "shown_tools": shown_tools,
        "shown_schema_count": count_shown_schemas(shown_tools),
        "hidden_names": {tool.name for tool in current_tools.tools}
        - {tool.name for tool in shown_tools},
        "change_count": len(current_tools.changes),
        "oauth": app_record.uses_oauth,
        "client": client,
        "tools": current_tools.tools,
        "changes": [
            (
                change.tool,
                definition := _get_definition(change.tool),
                [diff_fields(_get_definition(tool), definition) for tool in change.baselines],
            )
            for change in current_tools.changes[:_MAX_SHOWN_CHANGES]
        ],
        "policy": policy,
        "rule_errors": {warning.index: warning for warning in policy.warnings},
        "discovering": {
            installation.id
            for installation in installations
            if await stores.installations.is_discovering(
                context.scope.workspace(installation.workspace_id), installation.id
            )
        },
        "installations": installations,
        "paused": any(
            pause.app_id == app_id for pause in await context.list_all(controls.list_pauses)
        ),
    }


@pages("/apps/<app_id>/operations", "app_operations")
async def list_operations(context: RequestContext, app_id: str) -> Json:
    """Show a page of the operations of the OpenAPI app `app_id`."""
    return {
        "app": await context.call(apps.get_app, app_id=app_id),
        "page": await context.list_page(apps.list_app_operations, "status", app_id=app_id),
    }


def _get_definition(tool: Tool) -> Json:
    definition: Json = msgspec.to_builtins(build_record(ToolDefinition, tool))
    return definition


show_app.offers(apps.update_app, "The app is saved.")
show_app.offers(apps.delete_app, "The app is deleted.", "/apps")
show_app.offers(apps.create_installation, "The app is installed.")
show_app.offers(apps.update_installation, "The installation is saved.")
show_app.offers(apps.delete_installation, "The installation is removed.")
show_app.offers(apps.discover_tools, "The app is asked for its tools. This page shows the result.")
show_app.offers(controls.pause_app, "Calls to this app now wait.")
show_app.offers(controls.resume_app, "Calls to this app go on.")
show_app.offers(connect.set_oauth_client, "The OAuth client is saved.")


@show_app.register_action(apps.review_tool)
async def review_tool(context: RequestContext, app_id: str) -> ActionResult:
    """Accept the changed tool definition that has the posted `hash`."""
    tool = await context.submit_form(apps.review_tool, app_id=app_id)
    return ActionResult(f"The new definition of {tool.name} is accepted.")


@show_app.register_action(connect.create_connect_link)
async def create_link(context: RequestContext, app_id: str) -> ActionResult:
    """Create a Connect link, and show its URL once."""
    return ActionResult(
        variables={"secret": (await context.submit_form(connect.create_connect_link)).url}
    )


@show_app.register_action(apps.update_tool_levels)
async def set_levels(context: RequestContext, app_id: str) -> ActionResult:
    """Save the tool levels that the user edited, and the list of repeatable tools."""
    form = context.submission
    prefix = "levels."
    edited = [name for name in form.values if name.startswith(prefix) and name not in form.unedited]
    levels = {name.removeprefix(prefix): form.get(name) for name in edited}
    body = {"levels": levels, "repeatable": form.get_list("repeatable")}
    await context.call(apps.update_tool_levels, app_id=app_id, body=body)
    return ActionResult("The levels are saved.")


async def _list_rules(context: RequestContext, app_id: str) -> list[Json]:
    policy = await context.call(apps.get_tool_levels, app_id=app_id)
    return [msgspec.to_builtins(rule) for rule in policy.rules]


@show_app.register_action(apps.update_tool_levels)
async def add_rule(context: RequestContext, app_id: str) -> ActionResult:
    """Add the posted rule, or raise `ValidationError` if it cannot work.

    With `allow_others`, the same write sets the tool's level to `allow`.
    """
    rule = json_codec.convert(read_form(context.submission, Rule), Rule, from_text=True)
    policy = await context.call(apps.get_tool_levels, app_id=app_id)
    current = await context.services.stores.tools.get_current_tools(context.scope, AppId(app_id))
    tool = next((tool for tool in current.tools if tool.name == rule.tool), None)
    body: Json = {"rules": msgspec.to_builtins([*policy.rules, rule])}
    if tool and tool.level == "approve" and context.submission.get("allow_others") == "true":
        tool.level, body["levels"] = "allow", {tool.name: "allow"}
    if rule_error := find_rule_error(rule, tool, policy.rules):
        raise rule_error
    try:
        await context.call(apps.update_tool_levels, app_id=app_id, body=body)
    except ValidationError as error:
        fields = {path.rpartition(".")[2]: message for path, message in error.fields.items()}
        raise ValidationError(error.message, fields=fields) from None
    return ActionResult(
        f"The rule is added.{' Other calls are allowed.' if 'levels' in body else ''}"
    )


@show_app.register_action(apps.update_tool_levels)
async def remove_rule(context: RequestContext, app_id: str) -> ActionResult:
    """Remove the last rule that equals the posted one. An index could be stale."""
    form = context.submission
    selected = form.get("tool"), form.get("when"), form.get("level")
    rules = await _list_rules(context, app_id)
    indexes = [
        index
        for index, rule in enumerate(rules)
        if (rule["tool"], rule["when"].replace("\r\n", "\n"), rule["level"]) == selected
    ]
    if indexes:
        del rules[indexes[-1]]
    await context.call(apps.update_tool_levels, app_id=app_id, body={"rules": rules})
    return ActionResult("The rule is removed.")
