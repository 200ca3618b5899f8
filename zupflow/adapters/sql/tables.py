"""The record tables of a run's setup, in one module because their stores read one another's."""

from zupflow.adapters.sql.engine.records import RecordTable
from zupflow.core.agents.models import Model, ModelConnection
from zupflow.core.agents.records import Agent, Grant
from zupflow.core.flows.records import Flow
from zupflow.core.tools.apps import App, Installation

APPS = RecordTable("apps", App, "app", columns=["key"], search=["id", "key", "name"])
INSTALLATIONS = RecordTable(
    "installations", Installation, "installation", columns=["app_id", "status"]
)
MODEL_CONNECTIONS = RecordTable("model_connections", ModelConnection, "model connection")
MODELS = RecordTable("models", Model, "model", columns=["connection_id"])
AGENTS = RecordTable(
    "agents",
    Agent,
    "agent",
    columns=["model_id", "fallback_list", "version", "rollout_version", "rollout_percent"],
)
FLOWS = RecordTable(
    "flows", Flow, "flow", columns=["key", "live", "listens"], search=["id", "key", "name"]
)
GRANTS = RecordTable(
    "grants",
    Grant,
    "grant",
    columns=["grantee_id", "app_id", "installation_id"],
    search=["id", "app_id", "tools"],
)
