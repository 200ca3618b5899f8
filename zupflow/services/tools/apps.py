"""Creating and updating apps and installations, with their tokens encrypted."""

from msgspec.structs import replace

from zupflow.core.errors import ValidationError
from zupflow.core.ids import AppId, InstallationId
from zupflow.core.openapi.importing import ImportOptions, import_document, validate_selection
from zupflow.core.openapi.operations import AppOperation
from zupflow.core.records import Json
from zupflow.core.tenancy.access import Caller
from zupflow.core.tools.apps import (
    App,
    AppChange,
    Installation,
    InstallationChange,
    NewApp,
    NewInstallation,
    apply_app_change,
    encode_document,
    validate_app,
)
from zupflow.services.context import Services
from zupflow.services.urls import check_url


async def create_app(services: Services, caller: Caller, request: NewApp) -> App:
    """Store the app in `request`. Raises `ValidationError` for a forbidden URL or bad document."""
    validate_app(request)
    _check_urls(services, request)
    operations = None
    if request.openapi is not None:
        request = replace(request, openapi=encode_document(request.openapi))
        operations = await _import_operations(services, caller, request, request.openapi or "")
    installation_id = services.ids.generate_id(InstallationId)
    encrypted_token = await services.vault.encrypt_optional(
        caller.scope, installation_id, request.token
    )
    return await services.stores.apps.create_app(
        caller, request, installation_id, encrypted_token, operations
    )


def _check_urls(services: Services, request: NewApp | AppChange) -> None:
    for field in ("mcp_url", "openapi_url", "base_url"):
        if url := getattr(request, field):
            check_url(services, field, url)


async def _import_operations(
    services: Services, caller: Caller, app: App | NewApp, document: Json | str
) -> list[AppOperation]:
    """Return the operations of an uploaded `document`. Raises `ValidationError`."""
    data, options = encode_document(document).encode(), ImportOptions.from_app(app)
    try:
        imported = await services.cpu.run(caller.scope, "openapi", import_document, data, options)
    except ValidationError as error:
        raise ValidationError.from_field("openapi", error.message) from None
    await services.cpu.run(caller.scope, "openapi", validate_selection, app, imported)
    return imported.operations


async def update_app(services: Services, caller: Caller, app_id: AppId, change: AppChange) -> App:
    """Apply `change` to `app_id`.

    Raises:
        ValidationError: A URL is forbidden, the document is invalid, or there is a `token` for an
            app that is not shared.
    """
    app = await services.stores.apps.get_app(caller.scope, app_id)
    _check_urls(services, change)
    if isinstance(change.openapi, dict):
        change = replace(change, openapi=encode_document(change.openapi))
    changed, operations = apply_app_change(app, change), None
    if changed.openapi_hash and changed.session_settings != app.session_settings:
        store = services.stores.apps
        document = change.openapi or (await store.get_document(caller.scope, app_id)).openapi
        operations = await _import_operations(services, caller, changed, document)
    if change.token and not app.installation_id:
        raise ValidationError.from_field(
            "token", "Only a shared app has a token. Change it on the installation."
        )
    encrypted_token = await services.vault.encrypt_optional(
        caller.scope, app.installation_id or "", change.token
    )
    return await services.stores.apps.update_app(
        caller, app_id, change, encrypted_token, operations
    )


async def create_installation(
    services: Services, caller: Caller, request: NewInstallation
) -> Installation:
    """Store the installation in `request`, encrypting its token if it has one."""
    installation_id = services.ids.generate_id(InstallationId)
    encrypted_token = await services.vault.encrypt_optional(
        caller.scope, installation_id, request.token
    )
    return await services.stores.installations.create_installation(
        caller, installation_id, request, encrypted_token
    )


async def update_installation(
    services: Services, caller: Caller, installation_id: InstallationId, change: InstallationChange
) -> Installation:
    """Apply `change` to `installation_id`, encrypting its token if it has one."""
    encrypted_token = await services.vault.encrypt_optional(
        caller.scope, installation_id, change.token
    )
    return await services.stores.installations.update_installation(
        caller, installation_id, change, encrypted_token
    )
