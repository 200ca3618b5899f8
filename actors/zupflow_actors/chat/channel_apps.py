"""The jobs of linked teams and their apps. The lease stops two nodes renewing one token."""

from collections.abc import Awaitable, Callable

from zupflow.core.chat.channels import ChannelError, Unsupported
from zupflow.core.chat.provisioning import ChannelAppId, ChannelTeamId
from zupflow.core.errors import Conflict, NotFound
from zupflow.services.chat import channel_apps, channel_teams
from zupflow.services.context import Services
from zupflow_actors.runtime.job_context import JobContext, JobDone, JobResult, Reschedule, Retry

_MAX_QUICK_RETRIES = 8
_SLOW_RETRY_SECONDS = 600


async def reconcile_team(services: Services, job_context: JobContext) -> JobResult:
    """Renew the team's tokens if they are due, and reschedule the job for the next renewal."""
    scope = job_context.job.scope

    async def run_step() -> JobResult:
        team = await services.stores.channel_teams.get_team(
            scope, ChannelTeamId(job_context.job.key)
        )
        if team.status == "revoked":
            return JobDone()
        wait_seconds = team.renew_at.timestamp() - services.clock.now()
        if wait_seconds <= 0:
            job_context.check_lease()
            await channel_teams.renew_team_tokens(services, scope, team)
        return Reschedule(max(wait_seconds, 0), progressed=True)

    return await _run_with_unlimited_retries(job_context, run_step)


async def reconcile_app(services: Services, job_context: JobContext) -> JobResult:
    """Renew the app's bot tokens if they are due, or else sync its manifest if it changed."""
    scope, store = job_context.job.scope, services.stores.channel_apps

    async def run_step() -> JobResult:
        app = await store.get_app(scope, ChannelAppId(job_context.job.key))
        wait_seconds = app.renew_at.timestamp() - services.clock.now() if app.renew_at else None
        is_due = wait_seconds is not None and wait_seconds <= 0
        if app.synced and not is_due:
            return JobDone() if wait_seconds is None else Reschedule(wait_seconds, progressed=True)
        job_context.check_lease()
        try:
            await (channel_apps.renew_bot_tokens if is_due else channel_apps.sync_manifest)(
                services, scope, app
            )
        except (ChannelError, Conflict) as error:
            await store.record_error(scope, app.id, error.message)
            raise
        return Reschedule(0, progressed=True)

    return await _run_with_unlimited_retries(job_context, run_step)


async def _run_with_unlimited_retries(
    job_context: JobContext, run_step: Callable[[], Awaitable[JobResult]]
) -> JobResult:
    """Call `run_step`. Provider errors never dead-letter the job, or its tokens would expire."""
    try:
        return await run_step()
    except NotFound:
        return JobDone()
    except ChannelError as error:
        if error.failure == "rate_limited":
            return Reschedule(error.retry_after)
        if error.failure in ("lost", "unavailable") and job_context.attempts < _MAX_QUICK_RETRIES:
            return Retry(error.failure)
    except (Conflict, Unsupported):
        pass  # An operator must link the team again or change a setting.
    return Reschedule(_SLOW_RETRY_SECONDS)
