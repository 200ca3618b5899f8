"""Checking a caller's `If-Match` inside the transaction that writes the resource."""

from typing import Any

import msgspec

from zupflow.adapters.sql.engine.records import IN_ENVIRONMENT, IN_SCOPE, IN_SCOPE_OR_SHARED
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.tenancy.admission import load_controls
from zupflow.core import etags
from zupflow.core.agents import memories, models
from zupflow.core.agents.records import Agent, Grant
from zupflow.core.agents.releases import AgentDraft
from zupflow.core.broadcasts.records import Broadcast
from zupflow.core.chat import provisioning
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.contacts import Contact
from zupflow.core.evaluations.datasets import Case, Dataset
from zupflow.core.flows.records import Flow, FlowVersion
from zupflow.core.inbox import records as inbox
from zupflow.core.knowledge.records import KnowledgeBase
from zupflow.core.policy import ToolPolicy
from zupflow.core.records import build_record
from zupflow.core.schedules import Schedule
from zupflow.core.scope import Scope
from zupflow.core.segments.records import Segment
from zupflow.core.tenancy import tenants
from zupflow.core.tenancy.access import Precondition
from zupflow.core.tenancy.budgets import BudgetStatus
from zupflow.core.tenancy.controls import Limits
from zupflow.core.tenancy.members import Member
from zupflow.core.tools import apps
from zupflow.core.tools.connect import ConnectSettings, OAuthClient
from zupflow.core.webhooks import Webhook

_TABLES: dict[type, str] = {
    Agent: "agents",
    Grant: "grants",
    apps.App: "apps",
    apps.Installation: "installations",
    Broadcast: "broadcasts",
    Connection: "connections",
    Contact: "contacts",
    Dataset: "datasets",
    Case: "dataset_cases",
    Flow: "flows",
    KnowledgeBase: "knowledge_bases",
    inbox.Queue: "queues",
    inbox.SavedReply: "saved_replies",
    Member: "members",
    memories.Memory: "memories",
    models.Model: "models",
    models.ModelConnection: "model_connections",
    provisioning.ChannelApp: "channel_apps",
    provisioning.ChannelTeam: "channel_teams",
    Schedule: "schedules",
    Segment: "segments",
    tenants.Organization: "organizations",
    tenants.Workspace: "workspaces",
    Webhook: "webhooks",
}


def enforce_precondition(tx: Transaction, scope: Scope, precondition: Precondition) -> None:
    """Lock the resource until the commit, and raise `PreconditionFailed` if its ETag differs.

    A missing row of `_TABLES` passes, so that the write itself raises its usual `NotFound`.
    """
    record_type, record_id = precondition.record_type, precondition.record_id
    if record_type not in _TABLES:
        etags.check_precondition(precondition, _load_settings(tx, scope, record_type, record_id))
    elif record := _load_record(tx, scope, record_type, record_id):
        etags.check_precondition(precondition, record)


def _load_record(tx: Transaction, scope: Scope, record_type: type, record_id: str) -> Any:
    if record_type in (Member, tenants.Organization):
        scope = scope.organization
    elif record_type is tenants.Workspace:
        scope = scope.workspace(record_id)
    elif record_type is Case and not scope.workspace_id:  # It may be any workspace's.
        source = f"dataset_cases WHERE id = ? AND {IN_ENVIRONMENT}"
        return _select_body(tx, Case, source, record_id, *scope.row[:2])
    source = f"{_TABLES[record_type]} WHERE id = ? AND {IN_SCOPE_OR_SHARED}"
    record = _select_body(tx, record_type, source, record_id, *scope.row)
    if isinstance(record, Flow):
        source = f"flow_versions WHERE flow_id = ? AND version = 0 AND {IN_SCOPE_OR_SHARED}"
        record.definition = _select_body(tx, FlowVersion, source, record_id, *scope.row).definition
    return record


def _load_settings(
    tx: Transaction, scope: Scope, record_type: type, owner_id: str
) -> object | None:
    """Load a resource that may have no row to lock. Its writers all hold the setup lock."""
    if record_type is ConnectSettings:
        source = f"connect_settings WHERE {IN_SCOPE}"
        return _select_body(tx, ConnectSettings, source, *scope.row) or ConnectSettings()
    if record_type is ToolPolicy:
        source = f"tool_policies WHERE app_id = ? AND {IN_SCOPE}"
        return _select_body(tx, ToolPolicy, source, owner_id, *scope.row) or ToolPolicy()
    if record_type is OAuthClient:
        source = f"oauth_clients WHERE app_id = ? AND issuer = '' AND {IN_SCOPE}"
        return _select_body(tx, OAuthClient, source, owner_id, *scope.row)  # type: ignore[no-any-return]
    if record_type is AgentDraft:
        agent = _load_record(tx, scope, Agent, owner_id)
        source = f"agent_versions WHERE agent_id = ? AND version = ? AND {IN_SCOPE_OR_SHARED}"
        draft: object | None = agent and _select_body(
            tx, AgentDraft, source, owner_id, agent.draft_version or 0, *scope.row
        )
        return draft
    own, shared = load_controls(tx, scope)
    if record_type is Limits:
        return own.limits or shared.limits or Limits()
    assert record_type is BudgetStatus, record_type
    if budget := own.budget or shared.budget:
        return build_record(BudgetStatus, budget, inherited=not own.budget)
    return BudgetStatus()


def _select_body(tx: Transaction, record_type: type, source: str, *params: str | int) -> Any:
    body = tx.fetch_value(f"SELECT body FROM {source}{tx.for_update}", params)
    return None if body is None else msgspec.json.decode(body, type=record_type)
