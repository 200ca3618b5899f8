"""The context of a run: the text after the instructions, rendered once when the run starts."""

from datetime import datetime

from zupflow.core.errors import NotFound
from zupflow.core.formats.templates import TemplateError
from zupflow.core.ids import AgentId
from zupflow.core.records import Json
from zupflow.core.runs.context import context_templates
from zupflow.core.runs.records import Run, RunError, StoredEvent
from zupflow.core.runs.setup import RunSetup
from zupflow.core.scope import Scope
from zupflow.ports.clock import to_datetime
from zupflow.services.agents import memories
from zupflow.services.context import Services


async def validate_template(services: Services, scope: Scope, source: str | None) -> None:
    """Raise `ValidationError` if `source` is set and is not a valid `context_template`."""
    if source:
        await services.cpu.run(
            scope, "template", context_templates.validate_context_template, source
        )


async def render_run_context(
    services: Services, scope: Scope, setup: RunSetup, run: Run, queued: StoredEvent
) -> list[str] | RunError:
    """Return the sections of the context of `run`, whose `run.queued` event is `queued`.

    `run.started` stores them, and every request of the run has them after the instructions.

    Returns:
        The sections, or the error that fails the run if its template cannot be rendered.
    """
    now = to_datetime(services.clock.now())
    sections = await render_template_context(services, scope, setup, run, queued, now)
    if not isinstance(sections, RunError) and memories.is_memory_enabled(setup, run):
        sections += await memories.recall_memories(services, scope, run, queued.event.data["input"])
    return sections


async def find_inherited_schema(services: Services, scope: Scope, agent_id: str) -> Json | None:
    """Return the output schema of `agent_id`, which has handed over the run or its session.

    The caller addressed that agent, and so expects its format from a specialist that has none.
    """
    try:
        return (await services.stores.agents.get_agent(scope, AgentId(agent_id))).output_schema
    except NotFound:
        return None


async def render_template_context(
    services: Services, scope: Scope, setup: RunSetup, run: Run, queued: StoredEvent, now: datetime
) -> list[str] | RunError:
    """Like `render_run_context` at the time `now`, but without the memories."""
    assert setup.agent
    source = setup.agent.context_template
    contact = queued.private["contact"] if queued.private else None
    if source is None:
        text = context_templates.render_default_context(setup.workspace_name, contact, now)
    else:
        workspace = {
            "id": scope.workspace_id,
            "name": setup.workspace_name,
            "external_id": setup.external_id,
        }
        try:
            text = await services.cpu.run(
                scope,
                "template",
                lambda: context_templates.render_context_template(
                    source, run, workspace, contact, now
                ),
            )
        except TemplateError as error:
            return RunError("context_template_failed", f"The agent's context_template: {error}")
    return list(filter(None, (text, context_templates.render_broadcast_context(contact))))
