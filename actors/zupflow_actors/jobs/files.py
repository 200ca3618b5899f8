"""The job that deletes the content of erased files and of abandoned uploads."""

import msgspec

from zupflow.core.files.records import list_object_keys
from zupflow.ports.objects import StorageError
from zupflow.services.context import Services
from zupflow_actors.runtime.job_context import JobContext, JobDone, JobResult, Retry


async def clean_up_files(services: Services, job_context: JobContext) -> JobResult:
    """Delete the objects of each file id in the job's payload that has no record."""
    scope = job_context.job.scope
    file_ids = msgspec.json.decode(job_context.job.payload, type=list[str])
    existing_files = await services.stores.files.find_files(scope, file_ids)
    try:
        for file_id in file_ids:
            if file_id not in existing_files:
                for key in list_object_keys(file_id):
                    await services.objects.delete(scope, key)
    except StorageError as error:
        return Retry(str(error))
    return JobDone()
