"""The job handlers that index documents and maintain knowledge bases."""

from datetime import datetime

from zupflow.core.errors import TooLarge
from zupflow.core.knowledge.indexing import IndexingTask, SupersededError
from zupflow.core.knowledge.records import DocumentError
from zupflow.core.parsing.sections import UnreadableFileError
from zupflow.core.tenancy.budgets import BudgetError
from zupflow.ports.models import ProviderError
from zupflow.services.context import Services
from zupflow.services.knowledge.indexer import DocumentIndexer, delete_unlisted_documents
from zupflow.services.knowledge.sources import SourceError
from zupflow_actors.runtime.job_context import (
    JobContext,
    JobDone,
    JobResult,
    Paused,
    Reschedule,
    Retry,
)

_MAX_SOURCE_ATTEMPTS = 4  # about 5 seconds
_MAX_EMBEDDING_ATTEMPTS = 18  # about 40 minutes
_MAX_RETRY_AFTER_SECONDS = 300


async def process_document(services: Services, job_context: JobContext) -> JobResult:
    """Index the document if it is pending or due for a refresh, and delete its obsolete rows."""
    job, store = job_context.job, services.stores.indexing
    if not (task := await store.load_task(job)):
        await delete_unlisted_documents(services, job, set())
        await _delete_obsolete_chunks(services, job_context)
        return JobDone()
    document = task.state.document
    refresh_delay = _compute_delay(services, document.next_refresh_at)
    if document.status != "indexing" and refresh_delay != 0:
        await _delete_obsolete_chunks(services, job_context)
        return Reschedule(refresh_delay, progressed=True) if refresh_delay else JobDone()
    if task.is_paused:
        return Paused()
    try:
        if retry := await _attempt_indexing(services, job_context, task):
            return retry
    except SupersededError:
        return Reschedule(0, progressed=True)
    seconds = document.refresh_seconds
    return Reschedule(seconds, progressed=True) if seconds else JobDone()


def _compute_delay(services: Services, due_at: datetime | None) -> float | None:
    return max(due_at.timestamp() - services.clock.now(), 0) if due_at else None


async def _attempt_indexing(
    services: Services, job_context: JobContext, task: IndexingTask
) -> Retry | None:
    """Index the document or record why that failed. Return a `Retry` if a retry can succeed."""
    job, indexer = job_context.job, DocumentIndexer(services, job_context.job, task)
    try:
        if await indexer.index_document():
            await _delete_obsolete_chunks(services, job_context)
        return None
    except (UnreadableFileError, TooLarge) as error:
        cause, max_attempts, retry_after = DocumentError(error.code, error.message), 1, None
    except BudgetError as error:
        cause, retry_after = DocumentError(error.code, error.message), error.retry_after
        max_attempts = _MAX_EMBEDDING_ATTEMPTS if retry_after else 1
    except SourceError as error:
        cause, retry_after = DocumentError(error.code, error.message), error.retry_after
        max_attempts = _MAX_SOURCE_ATTEMPTS if error.transient else 1
    except ProviderError as error:
        cause = DocumentError(error.code, f"The embedding model failed. {error.message}")
        max_attempts = _MAX_EMBEDDING_ATTEMPTS if error.transient else 1
        retry_after = error.retry_after
    if indexer.progressed:
        job_context.attempts = 0
    is_final = job_context.attempts + 1 >= max_attempts
    await services.stores.indexing.record_error(job, task, cause, is_final=is_final)
    if is_final:
        return None
    return Retry(cause.code, min(retry_after, _MAX_RETRY_AFTER_SECONDS) if retry_after else None)


async def _delete_obsolete_chunks(services: Services, job_context: JobContext) -> None:
    while await services.stores.indexing.delete_obsolete_chunks(job_context.job):
        pass


async def maintain_knowledge_base(services: Services, job_context: JobContext) -> JobResult:
    """Request the reindexing of the base's outdated documents, or delete them if it is gone."""
    last_id = ""
    while last_id := await services.stores.indexing.maintain_base(job_context.job, last_id):
        if job_context.is_stopping:
            return Reschedule(0)
    return JobDone()
