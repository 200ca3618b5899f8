"""Pages for the organization's workspaces, API keys, members and audit log."""

from zupflow.api.tenancy import access, tenants
from zupflow.console.names import resolve_names
from zupflow.console.request_context import ROOT_PATH, RequestContext, format_scope_segment
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.records import Json

pages = Pages()


@pages("/workspaces")
async def show_workspaces(context: RequestContext) -> Json:
    """Show a page of workspaces."""
    return {"page": await context.list_page(tenants.list_workspaces)}


show_workspaces.offers(tenants.create_workspace, "The workspace is made.")
show_workspaces.offers(tenants.update_workspace, "The workspace is saved.")


@show_workspaces.register_action(tenants.delete_workspace)
async def delete_workspace(context: RequestContext) -> ActionResult:
    """Delete the posted workspace, and redirect to the environment's list of workspaces."""
    await context.submit_form(tenants.delete_workspace)
    url = context.build_url("/workspaces", format_scope_segment(context.scope.shared))
    return ActionResult("The workspace is deleted, and its data is being erased.", url)


@pages("/keys")
async def show_keys(context: RequestContext) -> Json:
    """Show a page of API keys."""
    page = await context.list_page(access.list_api_keys)
    names = await resolve_names(context, ((key.workspace_id, None) for key in page.data))
    return {"page": page, "names": names, "now": context.services.clock.now()}


show_keys.offers(access.create_api_key)
show_keys.offers(access.revoke_api_key, "The key is revoked.")


@pages("/members")
async def show_members(context: RequestContext) -> Json:
    """Show a page of members, and the invitations if the user may list them."""
    can_list_invitations = context.is_allowed(access.list_invitations)
    return {
        "organization": await context.call(tenants.get_organization),
        "page": await context.list_page(access.list_members),
        "invitations": await context.list_all(access.list_invitations)
        if can_list_invitations
        else [],
    }


show_members.offers(tenants.update_organization, "The organization is renamed.")
show_members.offers(access.update_member, "The role is changed.")
show_members.offers(access.invite, "They join when they sign in. Send them this Console's address.")
show_members.offers(access.withdraw_invitation, "The invitation is withdrawn.")


@show_members.register_action(access.remove_member)
async def remove_member(context: RequestContext) -> ActionResult:
    """Remove the posted `member_id`. Users who remove themselves go to the Console's root."""
    await context.submit_form(access.remove_member)
    is_self_removal = context.submission.get("member_id") == context.member_id
    return (
        ActionResult(url=ROOT_PATH) if is_self_removal else ActionResult("The member is removed.")
    )


@pages("/audit")
async def show_audit(context: RequestContext) -> Json:
    """Show a page of the audit entries that match the URL's filters."""
    filters = "actor", "action", "target"
    page = await context.search_page(tenants.search_audit, *filters, unindexed_filters=filters)
    ids = [context.args.get("actor"), context.args.get("target")]
    for entry in page.data:
        ids += [entry.workspace_id, entry.actor, entry.target]
        ids += [value for value in entry.details.values() if isinstance(value, str)]
    return {
        "page": page,
        "names": await resolve_names(context, ((None, record_id) for record_id in ids)),
    }
