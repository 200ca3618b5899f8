"""A typed API client, blocking or async. Its results are the core's record types."""

from zupflow.client.clients import AsyncZupflow, Zupflow
from zupflow.client.outputs import OutputError, build_output_schema, parse_output
from zupflow.client.session import Unreachable
from zupflow.client.webhooks import BadSignature, verify_webhook
from zupflow.core.errors import (
    Conflict,
    Forbidden,
    NotFound,
    PreconditionFailed,
    RateLimited,
    TooLarge,
    Unauthenticated,
    ZupflowError,
)
from zupflow.core.errors import UnavailableError as Unavailable
from zupflow.core.errors import ValidationError as Invalid
from zupflow.core.runs.records import Delta, Event, Run

__all__ = [
    "AsyncZupflow",
    "BadSignature",
    "Conflict",
    "Delta",
    "Event",
    "Forbidden",
    "Invalid",
    "NotFound",
    "OutputError",
    "PreconditionFailed",
    "RateLimited",
    "Run",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
    "Zupflow",
    "ZupflowError",
    "build_output_schema",
    "parse_output",
    "verify_webhook",
]
