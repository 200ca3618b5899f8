"""The OpenAI-compatible endpoint: resolving model names to agents, and deduplicating retries."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from zupflow.core.agents.records import Agent
from zupflow.core.errors import NotFound, ValidationError, ZupflowError
from zupflow.core.runs.chat_attachments import ChatFile
from zupflow.core.runs.chat_completions import (
    ChatCompletionRequest,
    build_new_run,
    list_inline_files,
    read_output_schema,
)
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller, Idempotency
from zupflow.services.agents.output_schemas import validate_output_schema
from zupflow.services.context import Services
from zupflow.services.files.inline import store_request_file
from zupflow.services.tenancy.addressing import resolve_agent_id

RETRY_WINDOW_SECONDS = 900  # OpenAI's clients time out and retry after 600 s.
_AMBIGUOUS_RETRY_MESSAGE = (
    "The same request has already started a run, perhaps for another person. It was not run "
    "again. Send `user` or an Idempotency-Key, so that a retry can be given its own answer."
)


class AmbiguousRetryError(ZupflowError):
    """A retry without a `user`. Reusing the run could leak its output to another user.

    Starting a new run instead could repeat a side effect.
    """

    status, code = 424, "ambiguous_retry"  # OpenAI's clients would retry a 409.


class UnknownModelError(ZupflowError):
    status, code = 404, "model_not_found"


async def find_agent(services: Services, scope: Scope, model: str) -> Agent:
    """Return the agent whose ID or name is `model`. A workspace's agent hides a shared one.

    Raises:
        UnknownModelError: No agent matches.
        ValidationError: Several agents match.
    """
    try:
        agent_id = await resolve_agent_id(services, scope, model.strip(), "model")
        return await services.stores.agents.get_agent(scope, agent_id)
    except NotFound:
        hint = "Give the id or name of one of this workspace's agents, as /models lists them."
        message = f"No agent matches `model`. {hint}"
        raise UnknownModelError(message, fields={"model": hint}) from None


async def _store_inline_files(
    services: Services, scope: Scope, user: str | None, request: ChatCompletionRequest
) -> bool:
    """Store the files in `request`, and put their ids in its parts. Return whether it had any."""
    inline_files = list_inline_files(request)
    for field, part, source in inline_files:
        try:
            file = await store_request_file(services, scope, user, source)
        except ValidationError as error:
            raise ValidationError.from_field(field, error.message) from None
        part.image_url, part.file = None, ChatFile(file.id)
    return bool(inline_files)


async def start_run(
    services: Services,
    caller: Caller,
    agent: Agent,
    request: ChatCompletionRequest,
    *,
    is_retry: bool | None,
) -> Run:
    """Start a run of `agent` for `request` or, for a retry, return the original run.

    OpenAI's clients send no idempotency key, so a digest of the request serves as one. `is_retry`
    is None if the client sends no retry count. Raises `AmbiguousRetryError` if the original run has
    no `user`.
    """
    runs, new_run = services.stores.runs, build_new_run(request, agent.history_characters)
    if await _store_inline_files(services, caller.scope, new_run.user, request):
        new_run = build_new_run(request, agent.history_characters)
    new_run.output_schema = read_output_schema(request, agent.output_schema)
    await validate_output_schema(services, caller.scope, new_run.output_schema, "response_format")
    if caller.idempotency or is_retry is None:
        return await runs.create_run(caller, agent.id, new_run)
    digest = services.vault.compute_digest(
        "chat", msgspec.json.encode([caller.actor, agent.id, request])
    )
    key = Idempotency(f"chat/{digest}", digest)
    idempotent_caller = replace(caller, idempotency=key)
    if is_retry and (
        new_run.user or await services.stores.idempotency.is_replay(idempotent_caller)
    ):
        original_run = await runs.create_run(idempotent_caller, agent.id, new_run)
        with suppress(NotFound):  # It may have been erased.
            run = await runs.get_run(caller.scope, original_run.id)
            if (
                not run.ended_at
                or services.clock.now() - run.ended_at.timestamp() < RETRY_WINDOW_SECONDS
            ):
                if not run.user:
                    raise AmbiguousRetryError(_AMBIGUOUS_RETRY_MESSAGE)
                return run
    return await runs.create_run(
        replace(caller, idempotency=replace(key, replace_record=True)), agent.id, new_run
    )
