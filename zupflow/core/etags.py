"""Revisions of mutable resources, as HTTP entity tags.

An ETag is a digest of the fields that a caller can edit. It therefore changes with every writer of
those fields, flows included, and not with bookkeeping such as a schedule's `last_tick`.
"""

import hashlib
from typing import Any

import msgspec

from zupflow.core import policy, schedules, webhooks
from zupflow.core.agents import memories, models
from zupflow.core.agents.records import Agent, AgentChange, Grant, GrantChange
from zupflow.core.agents.releases import AgentDraft
from zupflow.core.broadcasts.records import Broadcast, BroadcastChange
from zupflow.core.chat import connections, contacts, provisioning
from zupflow.core.errors import PreconditionFailed
from zupflow.core.evaluations import datasets
from zupflow.core.flows.records import Flow, FlowChange
from zupflow.core.inbox import records as inbox
from zupflow.core.knowledge.records import KnowledgeBase, KnowledgeBaseChange
from zupflow.core.segments.records import Segment, SegmentChange
from zupflow.core.tenancy import budgets, controls, members, tenants
from zupflow.core.tenancy.access import Precondition
from zupflow.core.tools import apps, connect


def _select_fields(record_type: Any, input_type: Any, *extra: str) -> tuple[Any, list[str]]:
    editable = {*input_type.__struct_fields__, *extra}
    return record_type, [name for name in record_type.__struct_fields__ if name in editable]


EDITABLE_FIELDS: dict[type, list[str]] = dict(
    _select_fields(*entry)
    for entry in (
        (Agent, AgentChange, "version"),
        (AgentDraft, AgentChange, "version"),
        (Grant, GrantChange),
        (apps.App, apps.AppChange, "openapi_hash"),
        (apps.Installation, apps.InstallationChange),
        (Broadcast, BroadcastChange),
        (connect.ConnectSettings, connect.ConnectSettings),
        (connect.OAuthClient, connect.NewOAuthClient),
        (connections.Connection, connections.ConnectionChange),
        (contacts.Contact, contacts.ContactChange),
        (budgets.BudgetStatus, budgets.Budget, "inherited"),
        (controls.Limits, controls.Limits),
        (datasets.Dataset, datasets.DatasetChange),
        (datasets.Case, datasets.CaseChange),
        (Flow, FlowChange, "version"),
        (KnowledgeBase, KnowledgeBaseChange),
        (inbox.Queue, inbox.QueueChange),
        (inbox.SavedReply, inbox.SavedReplyChange),
        (members.Member, members.MemberChange),
        (memories.Memory, memories.MemoryChange),
        (models.Model, models.ModelChange),
        (models.ModelConnection, models.ModelConnectionChange),
        (policy.ToolPolicy, policy.ToolLevelsChange),
        (provisioning.ChannelApp, provisioning.ChannelAppChange),
        (provisioning.ChannelTeam, provisioning.ChannelTeamChange),
        (schedules.Schedule, schedules.ScheduleChange),
        (Segment, SegmentChange),
        (tenants.Organization, tenants.OrganizationChange),
        (tenants.Workspace, tenants.WorkspaceChange),
        (webhooks.Webhook, webhooks.WebhookChange),
    )
)
"""Each record type that has an ETag, with the fields that the ETag covers."""


def compute_etag(record: object) -> str:
    """Return the quoted ETag of `record`, whose type must be a key of `EDITABLE_FIELDS`."""
    values = {name: getattr(record, name) for name in EDITABLE_FIELDS[type(record)]}
    present = {
        name: float(value) if type(value) is int else value  # A default of 5 is read back as 5.0.
        for name, value in values.items()
        if value is not msgspec.UNSET
    }
    encoded = msgspec.json.encode(present, order="deterministic")
    return f'"{hashlib.blake2b(encoded, digest_size=12).hexdigest()}"'


def check_precondition(precondition: Precondition, record: object | None) -> None:
    """Raise `PreconditionFailed` unless `record` exists and has one of `precondition.etags`."""
    if record is None or not {"*", compute_etag(record)} & set(precondition.etags):
        raise PreconditionFailed(
            "If-Match does not match the resource's current ETag, so nothing was changed. "
            "Read the resource again, and repeat the change with its new ETag."
        )
