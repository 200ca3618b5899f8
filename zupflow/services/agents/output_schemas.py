"""Compiling output schemas and checking answers, as time-sliced CPU work."""

from msgspec import UnsetType

from zupflow.core.agents import output_schemas
from zupflow.core.agents.output_schemas import OutputCheck
from zupflow.core.agents.turns import Completion
from zupflow.core.formats.schemas import Schema
from zupflow.core.records import Json
from zupflow.core.scope import Scope
from zupflow.services.context import Services


async def validate_output_schema(
    services: Services, scope: Scope, source: Json | UnsetType | None, field: str = "output_schema"
) -> None:
    """Raise `ValidationError` for `field` if `source` is set and is not a usable output schema."""
    if isinstance(source, dict):
        await services.cpu.run(
            scope, "schema", lambda: output_schemas.validate_output_schema(source, field)
        )


async def check_completion(
    services: Services, scope: Scope, source: Json, completion: Completion
) -> OutputCheck:
    """Return the JSON in `completion` if it fits the schema `source`, or else the errors."""

    def check_text() -> OutputCheck:
        schema = Schema(source, validate_formats=True)
        return output_schemas.check_output(schema.find_error, completion.text, completion.stop)

    return await services.cpu.run(scope, "schema", check_text)
