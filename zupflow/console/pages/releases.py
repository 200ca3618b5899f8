"""Pages for an agent's draft and rollout, and for promotion to production."""

import trio

from zupflow.api import agents, flows, models, releases
from zupflow.console.api_client import create_client
from zupflow.console.diffs import diff_fields, diff_text
from zupflow.console.formats import build_choices
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.agents.releases import list_changed_fields
from zupflow.core.errors import Conflict, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.manifests.promotion import Promotion, apply_promotion, plan_promotion

pages = Pages()


@pages("/agents/<agent_id>/release", "agent_release")
async def show_release(context: RequestContext, agent_id: str) -> Json:
    """Show the draft of `agent_id` with its diff from the live version, and results by version."""
    live = await context.call(agents.get_agent, agent_id=agent_id)
    draft = None
    if live.draft_version:
        draft = await context.call(releases.get_agent_draft, agent_id=agent_id)
    edited = draft or live
    names = [name for name in list_changed_fields(live, edited) if name != "instructions"]
    before, after = (
        json_codec.decode(
            json_codec.encode({name: getattr(item, name) for name in names}).encode(), dict
        )
        for item in (live, edited)
    )
    results_scope = context.scope.workspace(live.workspace_id)
    return {
        "agent": live,
        "draft": draft,
        "models": build_choices(await context.list_all(models.list_models)),
        "settings_diff": diff_fields(before, after) if names else [],
        "instructions_diff": diff_text(live.instructions, edited.instructions),
        "results": await context.call(
            releases.list_agent_results, within=results_scope, agent_id=agent_id
        ),
    }


show_release.offers(releases.update_agent_draft, "The draft is saved.")
show_release.offers(releases.delete_agent_draft, "The draft is discarded.")
show_release.offers(releases.set_agent_rollout, "The rollout is saved.")
show_release.offers(releases.publish_agent, "The draft is live.")


async def _plan_promotion(context: RequestContext, record_id: str) -> Promotion:
    clients = create_client(context, "sandbox"), create_client(context, "production")
    return await trio.to_thread.run_sync(plan_promotion, *clients, record_id)


async def _build_promotion_variables(context: RequestContext, record_id: str) -> Json:
    if context.scope.environment != "sandbox":
        raise ValidationError("Open the agent or flow in the sandbox to promote it.")
    promotion = await _plan_promotion(context, record_id)
    changes = []
    for section, entries in promotion.after.items():
        for name, entry in entries.items():
            current = promotion.before.get(section, {}).get(name)
            if current != entry:
                before, after = dict(current or {}), dict(entry)
                texts = before.pop("instructions", ""), after.pop("instructions", "")
                lines = diff_fields(before, after)
                if current is None:  # The empty mapping would show as a removed line.
                    lines = [line for line in lines if line[0] == "added"]
                diffs = lines, diff_text(*texts)
                changes.append((section, name, current is None, diffs))
    return {"promotion": promotion, "changes": changes}


@pages("/agents/<agent_id>/promotion", "promotion")
async def show_agent_promotion(context: RequestContext, agent_id: str) -> Json:
    """Show what promoting `agent_id` changes in production, and ask for the new secrets."""
    agent = await context.call(agents.get_agent, agent_id=agent_id)
    variables = await _build_promotion_variables(context, agent.id)
    return variables | {"back": (f"/agents/{agent.id}", agent.name)}


@pages("/flows/<flow_id>/promotion", "promotion")
async def show_flow_promotion(context: RequestContext, flow_id: str) -> Json:
    """Show what promoting `flow_id` changes in production, and ask for the new secrets."""
    flow = await context.call(flows.get_flow, flow_id=flow_id)
    variables = await _build_promotion_variables(context, flow.id)
    return variables | {"back": (f"/flows/{flow.id}", flow.name)}


@show_flow_promotion.register_action(agents.update_agent)
@show_agent_promotion.register_action(agents.update_agent)
async def promote(context: RequestContext, **path: str) -> ActionResult:
    """Apply the promotion that the user has reviewed, with the secrets in the form."""
    [record_id] = path.values()
    promotion = await _plan_promotion(context, record_id)
    if promotion.digest != context.submission.get("digest"):
        raise Conflict("The sandbox or production has changed. Review the changes again.")
    secrets = {name: context.submission.get(name) for name in promotion.secrets}
    target = create_client(context, "production")
    await trio.to_thread.run_sync(apply_promotion, target, promotion, secrets)
    return ActionResult("It is promoted to production.")
