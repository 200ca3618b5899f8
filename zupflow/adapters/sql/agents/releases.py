"""The store of agents' drafts and rollouts."""

from msgspec.structs import replace

from zupflow.adapters.sql.agents import results
from zupflow.adapters.sql.agents import store as agents
from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, long_read, read
from zupflow.adapters.sql.engine.records import with_shared
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.knowledge.rows import validate_base_ids
from zupflow.adapters.sql.tables import AGENTS
from zupflow.core.agents import releases
from zupflow.core.agents.records import Agent, AgentChange
from zupflow.core.agents.releases import (
    AgentDraft,
    DraftPublication,
    RolloutChange,
    VersionResults,
)
from zupflow.core.agents.rollouts import Rollout
from zupflow.core.errors import Conflict, NotFound
from zupflow.core.ids import AgentId
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlReleaseStore(SqlStore):
    @read
    def get_draft(self, tx: Transaction, scope: Scope, agent_id: AgentId) -> AgentDraft:
        return _get_draft(tx, scope, AGENTS.get(tx, scope, agent_id, with_shared))

    @audited_write("agent.draft_updated", target="agent_id", setup=True)
    def update_draft(
        self, tx: Transaction, caller: Caller, agent_id: AgentId, edit: AgentChange
    ) -> AgentDraft:
        scope = caller.scope
        content = live = agents.get_editable_agent(tx, scope, agent_id)
        if draft := _get_draft(tx, scope, live) if live.draft_version else None:
            base = agents.find_version(tx, scope, agent_id, draft.base_version)
            content = releases.rebase_draft(draft, base or live, live)
        edited = apply_patch(content, edit)
        is_current = draft and draft.base_version == live.version
        if draft and is_current and not releases.list_changed_fields(draft, edited):
            return draft
        added_ids = sorted({*edited.knowledge_base_ids} - {*content.knowledge_base_ids})
        validate_base_ids(tx, scope, added_ids)
        created = build_record(
            AgentDraft, agents.number_next_version(tx, scope, edited), base_version=live.version
        )
        agents.insert_version(tx, scope, created)
        AGENTS.update(tx, scope, replace(live, draft_version=created.version))
        return created

    @audited_write("agent.draft_deleted", target="agent_id", setup=True)
    def delete_draft(self, tx: Transaction, caller: Caller, agent_id: AgentId) -> None:
        live = agents.get_editable_agent(tx, caller.scope, agent_id)
        _get_draft(tx, caller.scope, live)
        AGENTS.update(tx, caller.scope, replace(live, draft_version=None, rollout=None))

    @audited_write("agent.published", target="agent_id", setup=True)
    def publish_draft(
        self, tx: Transaction, caller: Caller, agent_id: AgentId, publication: DraftPublication
    ) -> Agent:
        live = agents.get_editable_agent(tx, caller.scope, agent_id)
        draft = _get_releasable_draft(tx, caller.scope, live, publication.version)
        published = build_record(Agent, draft, updated_at=tx.now_datetime)
        return AGENTS.update(tx, caller.scope, published)

    @audited_write("agent.rollout_changed", target="agent_id", setup=True)
    def set_rollout(
        self, tx: Transaction, caller: Caller, agent_id: AgentId, change: RolloutChange
    ) -> Agent:
        live, rollout = agents.get_editable_agent(tx, caller.scope, agent_id), None
        if change.percent:
            draft = _get_releasable_draft(tx, caller.scope, live, change.version)
            rollout = Rollout(draft.version, change.percent)
        return AGENTS.update(tx, caller.scope, replace(live, rollout=rollout))

    @long_read
    def list_results(
        self, tx: Transaction, scope: Scope, agent_id: AgentId, query: PageQuery
    ) -> Page[VersionResults]:
        AGENTS.get(tx, scope, agent_id, with_shared)
        return results.list_results(tx, scope, agent_id, query)


def _get_draft(tx: Transaction, scope: Scope, live: Agent) -> AgentDraft:
    if draft := agents.find_draft(tx, scope, live):
        return draft
    raise NotFound("draft of the agent", live.id, scope)


def _get_releasable_draft(
    tx: Transaction, scope: Scope, live: Agent, expected_version: int | None
) -> AgentDraft:
    draft = agents.find_draft(tx, scope, live)
    if not draft:
        raise Conflict(f"The agent {live.id!r} has no draft. Create one first.", code="no_draft")
    if expected_version not in (None, draft.version):
        message = f"The draft is version {draft.version}, and not {expected_version}."
        raise Conflict(f"{message} Review it again.", code="draft_changed")
    if draft.base_version != live.version:
        raise Conflict(
            f"The draft is based on version {draft.base_version}, and would undo changes in the "
            f"live version {live.version}. Update the draft, even with no fields, to merge them.",
            code="draft_outdated",
        )
    agents.validate_references(tx, scope, draft)
    return draft
