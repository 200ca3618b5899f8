"""Typed output: the JSON Schema of a Python type, and a run's output as an instance of it."""

import re
from typing import Any, TypeVar, cast, get_args

import msgspec

from zupflow.client import watching
from zupflow.client.decoding import decode_response
from zupflow.client.session import ClientSession
from zupflow.core.errors import ZupflowError
from zupflow.core.records import Json
from zupflow.core.runs.records import NewRun, Run

T = TypeVar("T")

CREATE_ROUTE = "POST W/agents/{id}/runs"

_LOOKAROUND = re.compile(r"\(\?<?[=!]")


class OutputError(ZupflowError):
    """`run` has no output of the requested type. `code` is its error's code, or else its status."""

    def __init__(self, run: Run, code: str, reason: str) -> None:
        super().__init__(f"The run {run.id} has no valid output. {reason}", code=code)
        self.run = run


def build_output_schema(output_type: Any) -> Json:
    """Return the JSON Schema of `output_type`: a dataclass, msgspec or Pydantic type, or a list."""
    adapter = _find_pydantic_adapter(output_type)
    schema = adapter.json_schema() if adapter else msgspec.json.schema(output_type)
    return cast(Json, _remove_lookaround_patterns(schema))


def parse_output(run: Run, output_type: type[T]) -> T:
    """Return the `output_json` of `run` as an `output_type`.

    Raises:
        OutputError: The run has not completed, or the type's own validation rejects its output.
    """
    if run.error:
        raise OutputError(run, run.error.code, run.error.message)
    if run.status != "completed":
        raise OutputError(run, run.status, f"Its status is {run.status}.")
    adapter, text = _find_pydantic_adapter(output_type), run.output or ""
    try:
        if adapter:
            return cast(T, adapter.validate_json(text))
        return msgspec.json.decode(text, type=output_type, strict=False)
    except (ValueError, msgspec.DecodeError) as error:
        raise OutputError(run, "invalid_output", str(error)) from error


async def run_and_parse(
    session: ClientSession, agent_id: str, output_type: type[T], timeout: float, fields: Json
) -> T:
    """Start a run with `fields` and the schema of `output_type`, and return its parsed output."""
    request = NewRun(**fields, output_schema=build_output_schema(output_type))
    body = {name: getattr(request, name) for name in (*fields, "output_schema")}
    response = await session.fetch_body(CREATE_ROUTE, [agent_id], msgspec.to_builtins(body))
    run = await watching.wait_for_run(session, decode_response(response, Run).id, timeout)
    return parse_output(run, output_type)


def _find_pydantic_adapter(output_type: Any) -> Any:
    if not _uses_pydantic(output_type):
        return None
    from pydantic import TypeAdapter  # The caller's type shows that it is installed.

    return TypeAdapter(output_type)


def _uses_pydantic(output_type: Any) -> bool:
    arguments = get_args(output_type)
    return hasattr(output_type, "__pydantic_validator__") or any(map(_uses_pydantic, arguments))


def _remove_lookaround_patterns(node: Any) -> Any:
    """The server rejects them, as in Pydantic's `Decimal`. The type still enforces them."""
    if isinstance(node, list):
        return [_remove_lookaround_patterns(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: _remove_lookaround_patterns(value)
        for key, value in node.items()
        if not (key == "pattern" and isinstance(value, str) and _LOOKAROUND.search(value))
    }
