"""Operator controls on workspaces: limits and pauses."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from zupflow.core.records import ApiInput
from zupflow.core.tenancy.budgets import Budget


class Limits(ApiInput):
    audit = ("requests_per_second", "max_queued_runs", "max_storage_bytes")

    requests_per_second: Annotated[float, Meta(ge=0.01, le=10**6)] = 2000
    max_queued_runs: Annotated[int, Meta(ge=1, le=10**7)] = 50_000
    max_storage_bytes: Annotated[int, Meta(ge=0, le=10**15)] = 10 * 1024**3  # of all files


class ControlSettings(Struct, omit_defaults=True):
    """The controls of one scope. A workspace inherits unset fields from its environment."""

    budget: Budget | None = None
    limits: Limits | None = None


class Pause(Struct, kw_only=True):
    workspace_id: str | None
    app_id: str | None
    paused_by: str
    paused_at: datetime


class DeadJob(Struct):
    id: str
    workspace_id: str | None
    kind: str
    subject_id: str | None
    attempts: int
    error: str
