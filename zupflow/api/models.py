"""Routes for model connections and models."""

from zupflow.api.framework.routing import ORG, Routes
from zupflow.core.agents.models import (
    AvailableModel,
    Model,
    ModelChange,
    ModelConnection,
    ModelConnectionChange,
    NewModel,
    NewModelConnection,
)
from zupflow.core.ids import ModelConnectionId, ModelId
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.agents import models
from zupflow.services.context import Services

routes = Routes("models")
CONNECTION = f"{ORG}/model-connections/{{connection_id}}"
MODEL = f"{ORG}/models/{{model_id}}"


@routes.post(f"{ORG}/model-connections", role="admin", status=201)
async def create_model_connection(
    services: Services, caller: Caller, body: NewModelConnection
) -> ModelConnection:
    """Create a connection to a model provider."""
    return await models.create_connection(services, caller, body)


@routes.get(f"{ORG}/model-connections", role="viewer")
async def list_model_connections(
    services: Services, caller: Caller, query: PageQuery
) -> Page[ModelConnection]:
    """List the organization's model connections."""
    return await services.stores.models.list_connections(caller.scope, query)


@routes.get(CONNECTION, role="viewer")
async def get_model_connection(
    services: Services, caller: Caller, connection_id: ModelConnectionId
) -> ModelConnection:
    """Return a model connection, without its API key."""
    return await services.stores.models.get_connection(caller.scope, connection_id)


@routes.patch(CONNECTION, role="admin")
async def update_model_connection(
    services: Services,
    caller: Caller,
    connection_id: ModelConnectionId,
    body: ModelConnectionChange,
) -> ModelConnection:
    """Update the fields of a model connection that the body contains."""
    return await models.update_connection(services, caller, connection_id, body)


@routes.delete(CONNECTION, role="admin")
async def delete_model_connection(
    services: Services, caller: Caller, connection_id: ModelConnectionId
) -> None:
    """Delete a model connection."""
    await services.stores.models.delete_connection(caller, connection_id)


@routes.get(f"{CONNECTION}/models", role="developer")
async def list_available_models(
    services: Services, caller: Caller, connection_id: ModelConnectionId
) -> Page[AvailableModel]:
    """Fetch the provider's model list, which verifies the key. On failure, 424 gives the cause."""
    return Page(await models.list_available_models(services, caller.scope, connection_id))


@routes.post(f"{ORG}/models", role="developer", status=201)
async def create_model(services: Services, caller: Caller, body: NewModel) -> Model:
    """Register a model of a connection, so that agents can use it."""
    return await models.create_model(services, caller, body)


@routes.get(f"{ORG}/models", role="viewer")
async def list_models(services: Services, caller: Caller, query: PageQuery) -> Page[Model]:
    """List the organization's registered models."""
    return await services.stores.models.list_models(caller.scope, query)


@routes.get(MODEL, role="viewer")
async def get_model(services: Services, caller: Caller, model_id: ModelId) -> Model:
    """Return a registered model."""
    return await services.stores.models.get_model(caller.scope, model_id)


@routes.patch(MODEL, role="developer")
async def update_model(
    services: Services, caller: Caller, model_id: ModelId, body: ModelChange
) -> Model:
    """Update the fields of a model that the body contains."""
    return await models.update_model(services, caller, model_id, body)


@routes.delete(MODEL, role="developer")
async def delete_model(services: Services, caller: Caller, model_id: ModelId) -> None:
    """Delete a registered model."""
    await services.stores.models.delete_model(caller, model_id)
