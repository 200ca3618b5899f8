"""The job kinds of chat channels."""

from functools import partial

from zupflow.core import jobs
from zupflow.core.broadcasts.records import BROADCAST_JOB
from zupflow.core.chat import connections, contacts
from zupflow.ports.handlers import FlowRunner
from zupflow.services.context import Services
from zupflow_actors.chat.broadcast import BroadcastJobHandler
from zupflow_actors.chat.connection import ConnectionActors
from zupflow_actors.chat.connection_listener import ConnectionListener
from zupflow_actors.chat.conversation import ConversationJobHandler
from zupflow_actors.runtime.job_context import JobContext, JobKind, JobResult, Released


def create_chat_job_kinds(services: Services, flow_runner: FlowRunner) -> list[JobKind]:
    """Return the conversation, sender, listener, broadcast and contact erasure job kinds."""
    connection_actors = ConnectionActors(services)
    conversations = ConversationJobHandler(services, flow_runner, connection_actors)
    return [
        JobKind(jobs.CONVERSATION_JOB, conversations.handle_job, 1000),
        JobKind(connections.SENDER_JOB, connection_actors.handle_job, 2000),
        JobKind(
            connections.LISTENER_JOB,
            lambda job_context: ConnectionListener(services, job_context).run(),
            services.settings.polling_capacity,
        ),
        JobKind(
            BROADCAST_JOB, lambda job_context: BroadcastJobHandler(services, job_context).run(), 64
        ),
        JobKind(contacts.CHAT_ERASURE_JOB, partial(_erase_contact, services), 4),
    ]


async def _erase_contact(services: Services, job_context: JobContext) -> JobResult:
    await services.stores.contacts.erase_batch(job_context.job)
    return Released()
