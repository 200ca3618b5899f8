"""Model connections: validating base URLs, encrypting API keys and listing available models."""

from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace

from zupflow.core.agents.models import (
    AvailableModel,
    ContextTokens,
    Model,
    ModelChange,
    ModelConnection,
    ModelConnectionChange,
    NewModel,
    NewModelConnection,
    validate_provider_access,
)
from zupflow.core.errors import ZupflowError
from zupflow.core.ids import ModelConnectionId, ModelId
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller
from zupflow.ports.models import ProviderAccess, ProviderError
from zupflow.services.context import Services
from zupflow.services.urls import check_url

_LIST_MODELS_TIMEOUT_SECONDS = 30
_LOOKUP_TIMEOUT_SECONDS = 5


class ModelProviderFailedError(ZupflowError):
    status, code = 424, "provider_error"


async def create_connection(
    services: Services, caller: Caller, request: NewModelConnection
) -> ModelConnection:
    """Store a model connection with its API key encrypted.

    Raises `ValidationError` if `request` lacks a required key or has a forbidden `base_url`.
    """
    validate_provider_access(request.provider, request.base_url, has_key=bool(request.api_key))
    if request.base_url:
        request = replace(request, base_url=(base_url := request.base_url.strip()))
        check_url(services, "base_url", base_url)
    connection_id = services.ids.generate_id(ModelConnectionId)
    encrypted_key = await services.vault.encrypt_optional(
        caller.scope, connection_id, request.api_key
    )
    return await services.stores.models.create_connection(
        caller, connection_id, request, encrypted_key
    )


async def update_connection(
    services: Services,
    caller: Caller,
    connection_id: ModelConnectionId,
    change: ModelConnectionChange,
) -> ModelConnection:
    """Apply `change` to `connection_id`, encrypting its API key if it has one."""
    encrypted_key = await services.vault.encrypt_optional(
        caller.scope, connection_id, change.api_key
    )
    return await services.stores.models.update_connection(
        caller, connection_id, change, encrypted_key
    )


async def create_model(services: Services, caller: Caller, request: NewModel) -> Model:
    """Store a model. If `request` has no `context_tokens`, the provider's model list gives them."""
    if not request.context_tokens:
        tokens = await _find_context_tokens(
            services, caller.scope, request.connection_id, request.name
        )
        request = replace(request, context_tokens=tokens)
    return await services.stores.models.create_model(caller, request)


async def update_model(
    services: Services, caller: Caller, model_id: ModelId, change: ModelChange
) -> Model:
    """Apply `change`. Null `context_tokens`, or a new name without them, looks them up again."""
    if not change.context_tokens:
        model = await services.stores.models.get_model(caller.scope, model_id)
        name = change.name or model.name
        if change.context_tokens is None or name != model.name:
            tokens = await _find_context_tokens(services, caller.scope, model.connection_id, name)
            if tokens or change.context_tokens is None:
                change = replace(change, context_tokens=tokens)
    return await services.stores.models.update_model(caller, model_id, change)


async def _find_context_tokens(
    services: Services, scope: Scope, connection_id: ModelConnectionId, name: str
) -> int | None:
    """Return the context window that the provider lists for `name`, or None if it gives none."""
    connection = await services.stores.models.get_connection(scope, connection_id)
    if connection.provider == "openai" and not connection.base_url:
        return None  # Its list has only names.
    with suppress(ModelProviderFailedError, msgspec.ValidationError):
        available = await list_available_models(
            services, scope, connection_id, _LOOKUP_TIMEOUT_SECONDS
        )
        for model in available:
            if model.name == name:
                return int(msgspec.convert(model.context_tokens, ContextTokens))
    return None


async def load_provider_access(
    services: Services, scope: Scope, connection: ModelConnection
) -> ProviderAccess:
    """Return the address and the decrypted API key of `connection`."""
    api_key = await services.vault.read_secret(scope.shared, connection.id)
    return ProviderAccess(connection.provider, api_key, connection.base_url)


async def list_available_models(
    services: Services,
    scope: Scope,
    connection_id: ModelConnectionId,
    timeout_seconds: float = _LIST_MODELS_TIMEOUT_SECONDS,
) -> list[AvailableModel]:
    """Return the models that the provider offers to `connection_id`, which verifies its key.

    Raises `ModelProviderFailedError` if the provider fails or times out.
    """
    connection = await services.stores.models.get_connection(scope, connection_id)
    access = await load_provider_access(services, scope, connection)
    try:
        with trio.move_on_after(timeout_seconds):
            return await services.catalog.models(access)
    except ProviderError as error:
        raise ModelProviderFailedError(error.message, code=error.code) from None
    raise ModelProviderFailedError(
        f"The provider did not list its models within {timeout_seconds} s."
    )
