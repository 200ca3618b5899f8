"""The agent store. Versions outlive their agent, since runs refer to them."""

import msgspec
from msgspec.structs import replace

from zupflow.adapters.sql.agents import grants, sub_agents
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import (
    IN_SCOPE_OR_SHARED,
    SCOPE_COLUMNS,
    add_filters,
    build_search_text,
    paginate,
    with_shared,
    with_workspaces,
)
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.knowledge.rows import validate_base_ids
from zupflow.adapters.sql.tables import AGENTS, MODELS
from zupflow.core.agents.records import Agent, AgentChange, NewAgent
from zupflow.core.agents.releases import AgentDraft
from zupflow.core.agents.rollouts import Rollout
from zupflow.core.errors import Forbidden, NotFound, ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.ids import AgentId, ModelId, is_id
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller

_SELECT_LIVE = (
    "SELECT version, rollout_version, rollout_percent FROM agents "
    f"WHERE id = ? AND {IN_SCOPE_OR_SHARED}"
)
_FROM_VERSIONS = "FROM agent_versions WHERE agent_id = ?"


class SqlAgentStore(SqlStore):
    @audited_write("agent.created", target=AuditTarget.RESULT, setup=True)
    def create_agent(self, tx: Transaction, caller: Caller, new: NewAgent) -> Agent:
        agent = build_record(
            Agent,
            new,
            id=tx.new_id(AgentId),
            workspace_id=caller.scope.workspace_id or None,
            version=1,
            created_at=tx.now_datetime,
            updated_at=tx.now_datetime,
        )
        validate_base_ids(tx, caller.scope, agent.knowledge_base_ids)
        return AGENTS.insert(tx, caller.scope, insert_version(tx, caller.scope, agent))

    @read
    def get_agent(self, tx: Transaction, scope: Scope, agent_id: AgentId) -> Agent:
        return AGENTS.get(tx, scope, agent_id, with_shared)

    @read
    def find_agent_ids(self, tx: Transaction, scope: Scope, name: str) -> list[AgentId]:
        rows = tx.fetch_all(
            f"SELECT id, workspace_id FROM agents WHERE {IN_SCOPE_OR_SHARED} "
            "AND TRIM(SUBSTR(search, LENGTH(id) + 2)) = ?",  # `search` is the ID and the name.
            (*scope.row, build_search_text(name.strip())),
        )
        own_rows = [row for row in rows if row[1]]
        return sorted(agent_id for agent_id, _ in own_rows or rows)

    @long_read
    def list_agents(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Agent]:
        return AGENTS.list_page(tx, scope, query, with_shared)

    @audited_write("agent.updated", target=AuditTarget.RESULT, setup=True)
    def update_agent(
        self, tx: Transaction, caller: Caller, agent_id: AgentId, edit: AgentChange
    ) -> Agent:
        current = get_editable_agent(tx, caller.scope, agent_id)
        edited = apply_patch(current, edit)
        # The agent may keep the id of a deleted base, which a search ignores.
        added_ids = sorted({*edited.knowledge_base_ids} - {*current.knowledge_base_ids})
        validate_base_ids(tx, caller.scope, added_ids)
        return (
            current if edited == current else _save_next_version(tx, caller.scope, current, edited)
        )

    @long_read
    def list_versions(
        self, tx: Transaction, scope: Scope, agent_id: AgentId, query: PageQuery
    ) -> Page[Agent]:
        AGENTS.get(tx, scope, agent_id, with_shared)
        return paginate(
            tx,
            "agent_versions",
            add_filters(with_shared(scope), agent_id=agent_id),
            query,
            lambda row: AGENTS.decode(row[0]),
            key="version",
            numeric=True,
        )

    @audited_write("agent.rolled_back", target=AuditTarget.RESULT, setup=True)
    def roll_back_agent(
        self, tx: Transaction, caller: Caller, agent_id: AgentId, version: int
    ) -> Agent:
        current = get_editable_agent(tx, caller.scope, agent_id)
        old = find_version(tx, caller.scope, agent_id, version)
        if not old:
            last_version = _get_last_version(tx, caller.scope, agent_id)
            raise ValidationError.from_field(
                "version",
                f"Version {version} does not exist. Choose one from 1 to {last_version}.",
            )
        return _save_next_version(tx, caller.scope, current, old)

    @audited_write("agent.deleted", target="agent_id", setup=True)
    def delete_agent(self, tx: Transaction, caller: Caller, agent_id: AgentId) -> None:
        get_editable_agent(tx, caller.scope, agent_id)
        AGENTS.delete(tx, caller.scope, agent_id)
        grants.delete_grantee_grants(tx, caller.scope, agent_id)


def get_live_version(tx: Transaction, scope: Scope, agent_id: str) -> tuple[int, Rollout | None]:
    """Return the live version number of `agent_id` and its rollout, or raise `NotFound`."""
    for version, rollout_version, percent in tx.fetch_cached(_SELECT_LIVE, (agent_id, *scope.row)):
        return version, Rollout(rollout_version, percent) if percent else None
    raise NotFound("agent", agent_id, scope)


def validate_requested_version(
    tx: Transaction, caller: Caller, agent_id: str, version: int
) -> None:
    """Raise unless `version` of `agent_id` exists, and `caller` may choose it for a run."""
    agent = AGENTS.get(tx, caller.scope, agent_id, with_shared)
    if not agent.workspace_id and version != agent.version:
        caller.require_unconfined("choose the version of a shared agent")
    if not find_version(tx, caller.scope, agent_id, version):
        raise ValidationError.from_field("agent_version", f"Version {version} does not exist.")


def find_draft(tx: Transaction, scope: Scope, live: Agent) -> AgentDraft | None:
    """Return the draft of the agent `live`, or None."""
    if not live.draft_version:
        return None
    body = tx.fetch_value(sub_agents.SELECT_VERSION, (live.id, live.draft_version, *scope.row))
    return msgspec.json.decode(body, type=AgentDraft)


def find_version(tx: Transaction, scope: Scope, agent_id: str, version: int) -> Agent | None:
    """Return `agent_id` at `version`, even if the agent was deleted, or None.

    For a model's ID at version 0, return the agent of a flow's `route` node, which has no tools.
    """
    if version == 0 and is_id(ModelId, agent_id):
        return Agent(
            id=AgentId(agent_id),
            workspace_id=None,
            version=0,
            name="Router",
            instructions="You classify texts.",
            model_id=ModelId(agent_id),
            created_at=tx.now_datetime,
            updated_at=tx.now_datetime,
        )
    body = tx.fetch_value(sub_agents.SELECT_VERSION, (agent_id, version, *scope.row))
    return AGENTS.decode(body) if body else None


def get_editable_agent(tx: Transaction, scope: Scope, agent_id: AgentId) -> Agent:
    """Return `agent_id`. Raises `Forbidden` for a shared agent in a workspace's `scope`."""
    agent = AGENTS.get(tx, scope, agent_id, with_shared)
    if scope.workspace_id and not agent.workspace_id:
        raise Forbidden("This agent serves every workspace. Change it under its organization.")
    return agent


def _save_next_version(tx: Transaction, scope: Scope, current: Agent, content: Agent) -> Agent:
    """Make `content` live. A rollout ends, since its version lacks this change."""
    agent = insert_version(tx, scope, number_next_version(tx, scope, content))
    return AGENTS.update(tx, scope, replace(agent, draft_version=current.draft_version))


def _get_last_version(tx: Transaction, scope: Scope, agent_id: str) -> int:
    sql = f"SELECT MAX(version) {_FROM_VERSIONS} AND {IN_SCOPE_OR_SHARED}"
    return int(tx.fetch_value(sql, (agent_id, *scope.row)))


def number_next_version(tx: Transaction, scope: Scope, content: Agent) -> Agent:
    """Return `content` as its agent's next version. Drafts and live versions share the sequence."""
    version = _get_last_version(tx, scope, content.id) + 1
    return replace(
        content, version=version, draft_version=None, rollout=None, updated_at=tx.now_datetime
    )


def validate_references(tx: Transaction, scope: Scope, agent: Agent) -> None:
    """Raise `NotFound` or `ValidationError` if a model or a sub-agent of `agent` is invalid."""
    model_ids = [agent.model_id, *agent.fallback_model_ids]
    if len({*model_ids}) < len(model_ids):
        raise ValidationError.from_field(
            "fallback_model_ids", "Must not repeat a model, or contain the agent's model_id."
        )
    for model_id in filter(None, (*model_ids, agent.transcription_model_id)):
        MODELS.get(tx, scope.shared, model_id)
    if agent.sub_agents:
        sub_agents.validate_sub_agents(tx, scope, agent)


def list_rolled_out_versions(tx: Transaction, scope: Scope) -> list[Agent]:
    """Return the versions that are being rolled out in `scope` and its workspaces."""
    condition, params = with_workspaces(scope)
    rows = tx.fetch_all(
        "SELECT body FROM agent_versions WHERE (agent_id, version) IN "
        f"(SELECT id, rollout_version FROM agents WHERE {condition} AND rollout_percent > 0)",
        params,
    )
    return [AGENTS.decode(body) for (body,) in rows]


def insert_version(tx: Transaction, scope: Scope, agent: Agent) -> Agent:
    """Validate and store `agent` as a version, and return it."""
    validate_references(tx, scope, agent)
    tx.execute(
        f"INSERT INTO agent_versions ({SCOPE_COLUMNS}, agent_id, version, search, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            *scope.row,
            agent.id,
            agent.version,
            build_search_text(agent.name),
            json_codec.encode(agent),
        ),
    )
    return agent
