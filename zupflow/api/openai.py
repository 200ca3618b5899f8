"""OpenAI-compatible routes, which present agents as models to existing chat clients."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace
from quart import Response, request

from zupflow.api.framework import sse
from zupflow.api.framework.routing import WS, Routes, build_json_response
from zupflow.core.agents.records import Agent
from zupflow.core.errors import UnavailableError
from zupflow.core.knowledge.citations import format_sources
from zupflow.core.records import Json
from zupflow.core.runs.chat_completion_tools import encode_tool_calls
from zupflow.core.runs.chat_completions import (
    AppendOnlyTextStream,
    ChatCompletionRequest,
    read_output_schema,
)
from zupflow.core.runs.records import SETTLED_STATUSES, Delta, Event, Run
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.services.agents.search import index_agents_by_name
from zupflow.services.context import Services
from zupflow.services.runs import chat_completion_tools, chat_completions, watching

routes = Routes("openai")
BASE_PATH = f"{WS}/openai/v1"
WAIT_SECONDS = 570  # slightly below the default timeout of OpenAI's clients

_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}
_SUCCESS_STATUSES = ("completed", "waiting_for_approval", "waiting_for_client")
# Many clients retry after any 5xx, but a failed run may already have had side effects.
_FAILED_DEPENDENCY = 424


@routes.get(f"{BASE_PATH}/models", role="viewer")
async def list_agents_as_models(services: Services, caller: Caller) -> Json:
    """List the workspace's agents in the format of OpenAI's model list."""
    agents = await index_agents_by_name(services, caller.scope)
    return {
        "object": "list",
        "data": [_build_model_object(name, agent) for name, agent in agents.items()],
    }


@routes.get(f"{BASE_PATH}/models/{{model}}", role="viewer")
async def get_agent_as_model(services: Services, caller: Caller, model: str) -> Json:
    """Return the agent whose ID or name is `model`, in the format of an OpenAI model."""
    return _build_model_object(
        model, await chat_completions.find_agent(services, caller.scope, model)
    )


@routes.post(f"{BASE_PATH}/chat/completions", role="developer")
async def create_chat_completion(
    services: Services, caller: Caller, body: ChatCompletionRequest
) -> Json | Response:
    """Run the agent whose ID or name is `model`. With `stream`, the response is OpenAI's chunks."""
    agent = await chat_completions.find_agent(services, caller.scope, body.model)
    retries = request.headers.get("x-stainless-retry-count")
    is_retry = None if retries is None else retries != "0"
    if resumed := await chat_completion_tools.resume_run(services, caller, body):
        run, after_sequence = resumed.run, resumed.after_sequence
    else:
        run = await chat_completions.start_run(services, caller, agent, body, is_retry=is_retry)
        after_sequence = 0
    if body.stream:
        has_schema = (agent.output_schema, read_output_schema(body, None)) != (None, None)
        writer = sse.EventWriter()
        chunks = _stream_chunks(
            services, caller.scope, run, after_sequence, body, has_schema, writer
        )
        response = sse.build_caller_response(services, caller, chunks, writer)
    else:
        run = await _wait_for_run(services, caller.scope, run, after_sequence)
        can_rejoin = bool(caller.idempotency or resumed) or (
            is_retry is not None and bool(run.user)
        )
        response = (
            _build_completion_response(run, body.model)
            if run.status in _SUCCESS_STATUSES
            else _build_error_response(run, can_rejoin)
        )
    response.headers["X-Request-Id"] = run.id
    return response


async def _wait_for_run(services: Services, scope: Scope, run: Run, after_sequence: int) -> Run:
    try:
        settled_run = await watching.wait_for_run(services, scope, run.id, WAIT_SECONDS)
        return await _restrict_to_response(services, scope, settled_run, after_sequence)
    except UnavailableError:
        return replace(run, status="running")  # As a 503, clients would start the run again.


async def _restrict_to_response(
    services: Services, scope: Scope, run: Run, after_sequence: int
) -> Run:
    if not (after_sequence or run.pending_tool_calls):
        return run
    return await chat_completion_tools.restrict_to_response(services, scope, run, after_sequence)


def _build_model_object(name: str, agent: Agent) -> Json:
    created = int(agent.created_at.timestamp())
    standard_fields = {"id": name, "object": "model", "created": created, "owned_by": "zupflow"}
    return standard_fields | {"agent_id": agent.id, "name": agent.name}


def _build_completion_response(run: Run, model: str) -> Response:
    text = _format_approval_notice(run) if run.status == "waiting_for_approval" else run.output
    if text and run.output_json is None:
        text += format_sources(run.citations)
    message: Json = {"role": "assistant", "content": text, "refusal": None}
    if run.pending_tool_calls:
        message |= {
            "content": text or None,
            "tool_calls": encode_tool_calls(run.pending_tool_calls),
        }
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": _get_finish_reason(run),
        "logprobs": None,
    }
    response_fields = {
        "choices": [choice],
        "usage": _build_usage(run),
        "zupflow": _build_run_status(run),
    }
    return build_json_response(
        _build_common_fields(run, model, "chat.completion") | response_fields
    )


def _build_error_response(run: Run, can_rejoin: bool) -> Response:
    error = _build_error(run)
    is_context_too_long = error["code"] == "context_length_exceeded"
    response = build_json_response(
        {"error": error}, 400 if is_context_too_long else _FAILED_DEPENDENCY
    )
    should_retry = can_rejoin and run.status not in SETTLED_STATUSES
    response.headers["X-Should-Retry"] = "true" if should_retry else "false"
    return response


async def _stream_chunks(
    services: Services,
    scope: Scope,
    run: Run,
    after_sequence: int,
    completion_request: ChatCompletionRequest,
    has_schema: bool,
    writer: sse.EventWriter,
) -> AsyncGenerator[bytes, None]:
    """With `has_schema`, only the validated output is sent, since text cannot be retracted."""
    common_fields, text_stream = (
        _build_common_fields(run, completion_request.model, "chat.completion.chunk"),
        AppendOnlyTextStream(),
    )

    def encode_chunk(
        delta: Json, finish_reason: str | None = None, **extra_fields: object
    ) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse.encode_data_frame({**common_fields, "choices": [choice], **extra_fields})

    def encode_batch(batch: list[Event | Delta]) -> bytes:
        text = "" if has_schema else "".join(map(text_stream.encode_item, batch))
        return encode_chunk({"content": text}) if text else sse.HEARTBEAT

    relay = writer.create_relay(encode_batch)
    yield encode_chunk({"role": "assistant", "content": ""})
    try:
        async with aclosing(
            watching.stream_run_events(services, scope, run.id, after_sequence, relay)
        ) as batches:
            async for batch in batches:
                yield encode_batch(batch)
                if stored_sequences := [item.sequence for item in batch if isinstance(item, Event)]:
                    run = await services.stores.runs.get_run(scope, run.id)
                    if run.status in SETTLED_STATUSES and run.last_sequence == stored_sequences[-1]:
                        break
            else:
                run = replace(run, status="running")  # The server is stopping.
        run = await _restrict_to_response(services, scope, run, after_sequence)
    except UnavailableError:
        run = replace(run, status="running")
    if run.status not in _SUCCESS_STATUSES:
        yield sse.encode_data_frame({"error": _build_error(run)})
        return
    for delta in _list_final_deltas(run, text_stream, has_schema):
        yield encode_chunk(delta)
    yield encode_chunk({}, _get_finish_reason(run), zupflow=_build_run_status(run))
    if completion_request.stream_options and completion_request.stream_options.include_usage:
        yield sse.encode_data_frame({**common_fields, "choices": [], "usage": _build_usage(run)})
    yield b"data: [DONE]\n\n"


def _list_final_deltas(run: Run, text_stream: AppendOnlyTextStream, has_schema: bool) -> list[Json]:
    deltas: list[Json] = []
    if has_schema and run.status == "completed":
        deltas.append({"content": run.output})
    elif run.citations:
        deltas.append({"content": format_sources(run.citations)})
    if run.status == "waiting_for_approval":
        deltas.append({"content": text_stream.append_notice(_format_approval_notice(run))})
    for index, tool_call in enumerate(encode_tool_calls(run.pending_tool_calls)):
        deltas.append({"tool_calls": [{"index": index, **tool_call}]})
    return deltas


def _build_common_fields(run: Run, model: str, object_type: str) -> Json:
    return {
        "id": run.id,
        "object": object_type,
        "created": int(run.created_at.timestamp()),
        "model": model,
    }


def _get_finish_reason(run: Run) -> str:
    if run.pending_tool_calls:
        return "tool_calls"
    return _FINISH_REASONS.get(run.stop_reason or "", "stop")


def _build_usage(run: Run) -> Json:
    usage = run.tree_usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }


def _build_run_status(run: Run) -> Json:
    status = {"run_id": run.id, "status": run.status, "pending_approvals": run.pending_approvals}
    return status | ({"citations": run.citations} if run.citations else {})


def _format_approval_notice(run: Run) -> str:
    tools = ", ".join(dict.fromkeys(f"`{pending.tool}`" for pending in run.pending_approvals))
    return (
        f"I am waiting for a person's approval to use {tools}. There is no need to ask again: "
        f"the work goes on once they decide, as run `{run.id}`."
    )


def _build_error(run: Run) -> Json:
    if run.status == "failed" and run.error:
        code, message = run.error.code, f"The run {run.id} failed. {run.error.message}"
    elif run.status == "cancelled":
        code, message = "run_cancelled", f"The run {run.id} was cancelled."
    else:
        code = "run_unfinished"
        message = f"The run {run.id} is still going. Read it later, and do not repeat it."
    code = "context_length_exceeded" if code == "context_too_long" else code
    return {"code": code, "message": message, "fields": {}, "type": "run_error", "run_id": run.id}
