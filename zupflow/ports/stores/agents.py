"""The ports for models, agents and grants."""

from typing import Protocol

from zupflow.core.agents.models import (
    Model,
    ModelChange,
    ModelConnection,
    ModelConnectionChange,
    NewModel,
    NewModelConnection,
)
from zupflow.core.agents.prices import Prices
from zupflow.core.agents.records import Agent, AgentChange, Grant, GrantChange, NewAgent, NewGrant
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.ids import AgentId, GrantId, ModelConnectionId, ModelId
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class ModelStore(Protocol):
    """An environment's models and model connections, which its workspaces can read."""

    async def create_connection(
        self,
        caller: Caller,
        connection_id: ModelConnectionId,
        new: NewModelConnection,
        api_key: EncryptedSecret | None,
    ) -> ModelConnection:
        """Store and return the connection `new` as `connection_id`, with its `api_key`."""

    async def get_connection(
        self, scope: Scope, connection_id: ModelConnectionId
    ) -> ModelConnection:
        """Return the model connection `connection_id`."""

    async def list_connections(self, scope: Scope, query: PageQuery) -> Page[ModelConnection]:
        """Return a page of the environment's model connections."""

    async def update_connection(
        self,
        caller: Caller,
        connection_id: ModelConnectionId,
        edit: ModelConnectionChange,
        api_key: EncryptedSecret | None,
    ) -> ModelConnection:
        """Apply `edit`, replace the API key if `api_key` is given, and return the connection."""

    async def delete_connection(self, caller: Caller, connection_id: ModelConnectionId) -> None:
        """Delete `connection_id` and its API key. Raises `Conflict` while a model uses it."""

    async def create_model(self, caller: Caller, new: NewModel) -> Model:
        """Store and return the model `new`.

        Raises `ValidationError` if its options are invalid for its connection's provider.
        """

    async def get_model(self, scope: Scope, model_id: ModelId) -> Model:
        """Return the model `model_id`."""

    async def list_models(self, scope: Scope, query: PageQuery) -> Page[Model]:
        """Return a page of the environment's models."""

    async def find_prices(self, scope: Scope, name: str) -> Prices | None:
        """Return the prices of the oldest priced model called `name`, or None."""

    async def update_model(self, caller: Caller, model_id: ModelId, edit: ModelChange) -> Model:
        """Apply `edit` and return the model. Raises `ValidationError` for invalid options."""

    async def delete_model(self, caller: Caller, model_id: ModelId) -> None:
        """Delete `model_id`. Raises `Conflict` while an agent uses it."""


class AgentStore(Protocol):
    """Agents and their versions.

    A workspace can read and run its environment's agents, but changing one raises `Forbidden`.
    """

    async def create_agent(self, caller: Caller, new: NewAgent) -> Agent:
        """Store `new` as version 1 of an agent, and return the agent."""

    async def get_agent(self, scope: Scope, agent_id: AgentId) -> Agent:
        """Return the current version of `agent_id`."""

    async def find_agent_ids(self, scope: Scope, name: str) -> list[AgentId]:
        """Return the IDs of the agents of `scope` named `name`, or else of its environment's.

        Case and surrounding spaces are ignored.
        """

    async def list_agents(self, scope: Scope, query: PageQuery) -> Page[Agent]:
        """Return a page of the agents of `scope`, including its environment's."""

    async def update_agent(self, caller: Caller, agent_id: AgentId, edit: AgentChange) -> Agent:
        """Apply `edit` as a new version, unless it changes nothing, and return the agent."""

    async def list_versions(self, scope: Scope, agent_id: AgentId, query: PageQuery) -> Page[Agent]:
        """Return a page of the versions of `agent_id`."""

    async def roll_back_agent(self, caller: Caller, agent_id: AgentId, version: int) -> Agent:
        """Create and return a new version with the content of `version`.

        Raises `ValidationError` if the agent has no such version.
        """

    async def delete_agent(self, caller: Caller, agent_id: AgentId) -> None:
        """Delete `agent_id` and its grants. Its versions remain, since runs refer to them."""


class GrantStore(Protocol):
    """The grants of tools to a grantee, which is an agent or a flow.

    A write raises `ValidationError` if the grant names a denied tool, which is checked in its
    transaction, and `Forbidden` if a workspace-confined caller changes a shared app's grant.
    """

    async def create_grant(self, caller: Caller, grantee_id: str, new: NewGrant) -> Grant:
        """Store and return the grant `new` for `grantee_id`.

        Raises `ValidationError` at `MAX_GRANTS_PER_AGENT`, or unless `new` has exactly one of
        `app_id` and `installation_id`.
        """

    async def get_grant(self, scope: Scope, grantee_id: str, grant_id: GrantId) -> Grant:
        """Return the grant `grant_id` of `grantee_id`."""

    async def list_grants(self, scope: Scope, grantee_id: str, query: PageQuery) -> Page[Grant]:
        """Return a page of the grants of `grantee_id` in `scope` and in its environment."""

    async def update_grant(
        self, caller: Caller, grantee_id: str, grant_id: GrantId, edit: GrantChange
    ) -> Grant:
        """Apply `edit` to the grant `grant_id` of `grantee_id`, and return it."""

    async def delete_grant(self, caller: Caller, grantee_id: str, grant_id: GrantId) -> None:
        """Delete the grant `grant_id` of `grantee_id`."""
