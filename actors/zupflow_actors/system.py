"""`ActorSystem`, which starts a node's actors and registers its job kinds."""

from functools import partial

import trio

from zupflow.core import jobs, maintenance, schedules, webhooks
from zupflow.core.chat import provisioning
from zupflow.core.evaluations.records import EVALUATION_JOB
from zupflow.core.files.records import FILE_CLEANUP_JOB
from zupflow.core.flows.records import EXECUTION_JOB, HTTP_JOB, SEARCH_JOB
from zupflow.core.knowledge.records import DOCUMENT_JOB, KNOWLEDGE_BASE_JOB
from zupflow.ports.metrics import LIVE_ACTORS
from zupflow.services.context import Services
from zupflow.services.flows.runner import EngineFlowRunner
from zupflow_actors.chat.channel_apps import reconcile_app, reconcile_team
from zupflow_actors.chat.connection_listener import reregister_webhooks
from zupflow_actors.chat.flow_calls import call_http
from zupflow_actors.chat.flow_searches import search_for_flow
from zupflow_actors.chat.job_kinds import create_chat_job_kinds
from zupflow_actors.chat.search_indexer import index_conversations_periodically
from zupflow_actors.evaluations.evaluation import advance_evaluation
from zupflow_actors.evaluations.replay import ReplayActor
from zupflow_actors.jobs.files import clean_up_files
from zupflow_actors.jobs.flow_executions import run_execution_step
from zupflow_actors.jobs.knowledge import maintain_knowledge_base, process_document
from zupflow_actors.jobs.maintenance import (
    erase_workspace,
    handle_export_job,
    index_runs_periodically,
    sweep_hourly,
)
from zupflow_actors.jobs.schedules import run_schedule_tick
from zupflow_actors.jobs.span_export import export_spans
from zupflow_actors.jobs.webhooks import deliver_webhooks
from zupflow_actors.runs.model_connection import ModelConnectionActors
from zupflow_actors.runs.resources import RunResources
from zupflow_actors.runs.run import RunActor
from zupflow_actors.runtime.job_context import JobKind
from zupflow_actors.runtime.supervisor import Supervisor
from zupflow_actors.tools.app_executor import AppToolExecutor
from zupflow_actors.tools.discovery import discover_tools
from zupflow_actors.tools.installation import MAX_LISTINGS, InstallationActors

_MAX_ACTIVE_REPLAYS = 40


class ActorSystem:
    """A node's actors, as tasks of `nursery`. No job is claimed until `supervisor.run`."""

    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self._services = services
        self.installations = InstallationActors(services, nursery)
        self.model_connections = ModelConnectionActors(services, nursery)
        self.supervisor = Supervisor(services, self._create_job_kinds())
        nursery.start_soon(sweep_hourly, services)
        nursery.start_soon(index_runs_periodically, services)
        nursery.start_soon(index_conversations_periodically, services)
        if services.span_exporter and (tracing := services.settings.tracing):
            nursery.start_soon(export_spans, services, services.span_exporter, tracing)
        services.metrics.watch(LIVE_ACTORS, self.count_live_actors)
        nursery.start_soon(reregister_webhooks, services)

    def count_live_actors(self) -> dict[str, int]:
        """Return the number of running actors and job handlers, by kind."""
        return self.supervisor.count_active_jobs() | {
            "installation": len(self.installations.registry),
            "model_connection": len(self.model_connections.registry),
        }

    def _create_job_kinds(self) -> list[JobKind]:
        services = self._services
        app_executor = AppToolExecutor(services, self.installations)
        resources = RunResources(services, lambda _tool: app_executor, self.model_connections)
        replay_resources = resources.copy_without_executor()
        return [
            JobKind(
                jobs.RUN_JOB,
                lambda job_context: RunActor(resources, job_context).run(),
                services.settings.run_capacity,
            ),
            JobKind(
                jobs.REPLAY_JOB,
                lambda job_context: ReplayActor(replay_resources, job_context).run(),
                min(_MAX_ACTIVE_REPLAYS, max(1, services.settings.run_capacity // 4)),
            ),
            JobKind(EVALUATION_JOB, partial(advance_evaluation, services), 16),
            JobKind(
                jobs.DISCOVERY_JOB,
                partial(discover_tools, services, self.installations),
                2 * MAX_LISTINGS,
            ),
            JobKind(provisioning.TEAM_JOB, partial(reconcile_team, services), 16),
            JobKind(provisioning.APP_JOB, partial(reconcile_app, services), 16),
            *create_chat_job_kinds(services, EngineFlowRunner(services)),
            JobKind(EXECUTION_JOB, partial(run_execution_step, services), 200),
            JobKind(HTTP_JOB, partial(call_http, services), 200),
            JobKind(webhooks.WEBHOOK_JOB, partial(deliver_webhooks, services), 500),
            JobKind(schedules.SCHEDULE_JOB, partial(run_schedule_tick, services), 128),
            JobKind(
                maintenance.EXPORT_JOB, partial(handle_export_job, services), 2, max_attempts=10
            ),
            JobKind(SEARCH_JOB, partial(search_for_flow, services), 200, max_attempts=5),
            JobKind(DOCUMENT_JOB, partial(process_document, services), 16),
            JobKind(KNOWLEDGE_BASE_JOB, partial(maintain_knowledge_base, services), 4),
            JobKind(FILE_CLEANUP_JOB, partial(clean_up_files, services), 4),
            JobKind(maintenance.ERASURE_JOB, partial(erase_workspace, services), 2),
        ]
