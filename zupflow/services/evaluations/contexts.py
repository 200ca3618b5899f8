"""The context of a replay: what the original was given, and never the user's current memories."""

from zupflow.core.evaluations.recordings import Recording
from zupflow.core.runs.records import Run, RunError, StoredEvent
from zupflow.core.runs.setup import RunSetup
from zupflow.core.scope import Scope
from zupflow.services.agents import memories
from zupflow.services.context import Services
from zupflow.services.runs.run_context import render_template_context


async def restore_run_context(
    services: Services,
    scope: Scope,
    setup: RunSetup,
    run: Run,
    queued: StoredEvent,
    recording: Recording,
) -> list[str] | RunError:
    """Return the context sections of the replay `run`, like `render_run_context`.

    A `context_template` that differs from the recorded one is rendered for the recorded time.
    """
    assert setup.agent
    recorded = recording.contexts.get(run.agent_id)
    any_recorded = recorded or next(iter(recording.contexts.values()), None)
    sections = any_recorded.sections if any_recorded else []
    recalled = [text for text in sections if text.startswith(memories.MEMORY_HEADING)]
    rendered: list[str] | RunError = [text for text in sections if text not in recalled]
    if not recorded or recorded.template != setup.agent.context_template:
        now = recording.started_at or run.created_at
        rendered = await render_template_context(services, scope, setup, run, queued, now)
    if isinstance(rendered, RunError) or not memories.is_memory_enabled(setup, run):
        return rendered
    return rendered + recalled
