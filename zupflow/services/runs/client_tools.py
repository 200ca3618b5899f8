"""Validation of the schemas of client tools."""

from collections.abc import Sequence

from zupflow.core.errors import ValidationError
from zupflow.core.formats.schemas import Schema
from zupflow.core.preemption import allow_preemption
from zupflow.core.runs.records import ClientTool, validate_client_tools
from zupflow.core.scope import Scope
from zupflow.services.context import Services


async def validate_schemas(services: Services, scope: Scope, tools: Sequence[ClientTool]) -> None:
    """Raise `ValidationError` if `tools` are invalid or one's `parameters` do not compile."""
    validate_client_tools(tools)

    def compile_schemas() -> None:
        for index, tool in enumerate(tools):
            allow_preemption()
            if error := Schema(tool.parameters).compile_error:
                raise ValidationError.from_field(f"client_tools[{index}].parameters", error)

    await services.cpu.run(scope, "schema", compile_schemas)
