"""`ToolPort` for OpenAPI apps: a listing imports the document, and a call is one HTTP request."""

import base64
import string
from urllib.parse import quote

from cachetools import TTLCache
from msgspec.structs import replace

from zupflow.adapters.mcp.classification import classify_outbound_error
from zupflow.adapters.openapi.responses import classify_response
from zupflow.adapters.outbound.scrubbing import Scrubber
from zupflow.core.errors import NotFound, UnavailableError, ValidationError
from zupflow.core.openapi.documents import MAX_DOCUMENT_BYTES
from zupflow.core.openapi.importing import ImportOptions, import_document, validate_selection
from zupflow.core.openapi.operations import (
    IDEMPOTENCY_HEADER,
    IDENTITY_HEADER_PREFIX,
    HttpOperation,
    TokenPlacement,
)
from zupflow.core.openapi.paths import RouteTable
from zupflow.core.openapi.requests import build_request
from zupflow.core.origins import is_same_origin
from zupflow.core.records import Json
from zupflow.core.retry_after import is_transient_status
from zupflow.core.tools.apps import Target, ToolDefinition
from zupflow.core.tools.bindings import add_bound_values
from zupflow.core.tools.outcomes import NotExecuted, Outcome, OutcomeLost
from zupflow.ports.clock import Clock
from zupflow.ports.outbound import Credential, OutboundError, OutboundHttp, Request, Response
from zupflow.ports.stores.apps import AppStore
from zupflow.ports.tools import ToolPort, ToolRequest, ToolServerError, ToolSession
from zupflow.scheduling import CpuScheduler

_DOWNLOAD_TIMEOUT_SECONDS = 120
_ROUTE_CACHE_SECONDS = 60
_MAX_CACHED_ROUTE_TABLES = 256
_IDENTITY_FIELDS = ("workspace_id", "external_id", "user", "run_id")
_HEADER_PUNCTUATION = string.punctuation.replace("%", "")


class OpenApiTools:
    """Creates the sessions of OpenAPI apps, and leaves those of other apps to `mcp_tools`."""

    def __init__(
        self,
        mcp_tools: ToolPort,
        outbound: OutboundHttp,
        apps: AppStore,
        cpu: CpuScheduler,
        clock: Clock,
    ) -> None:
        self._mcp_tools = mcp_tools
        self.outbound = outbound
        self.apps = apps
        self.cpu = cpu
        self.route_tables = TTLCache[str, RouteTable](
            _MAX_CACHED_ROUTE_TABLES, _ROUTE_CACHE_SECONDS, clock.now
        )

    def session(self, target: Target) -> ToolSession:
        if target.app.mcp_url:
            return self._mcp_tools.session(target)
        return OpenApiSession(self, target)


class OpenApiSession:
    """Calls one installation's API. A call needs only its pinned definition, not the document."""

    def __init__(self, tools: OpenApiTools, target: Target) -> None:
        self._tools = tools
        self._scope = target.scope
        self._app = target.app

    async def open(self, token: str | None) -> None:
        pass

    async def close(self, token: str | None) -> None:
        pass

    async def list_tools(self, token: str | None) -> list[ToolDefinition]:
        tools, app, scope = self._tools, self._app, self._scope.shared
        try:
            if app.openapi_url:
                data = await self._download_document(app.openapi_url, token)
            else:
                data = (await tools.apps.get_document(scope, app.id)).openapi.encode()
            options = ImportOptions.from_app(app)
            imported = await tools.cpu.run(scope, "openapi", import_document, data, options)
            await tools.apps.record_operations(scope, app, imported.operations)
            tools.route_tables.pop(app.id, None)
            await tools.cpu.run(scope, "openapi", validate_selection, app, imported)
        except (ValidationError, NotFound) as error:
            reason = f"The OpenAPI document of {app.name} cannot be used. {error.message}"
            raise ToolServerError(reason, transient=False) from None
        return imported.tools

    async def _download_document(self, url: str, token: str | None) -> bytes:
        """Send `token` only if the document requires it, and is at the origin of the API."""
        request = Request(
            "GET",
            url,
            {"accept": "application/json, application/yaml, */*;q=0.8"},
            timeout=_DOWNLOAD_TIMEOUT_SECONDS,
            max_bytes=MAX_DOCUMENT_BYTES,
        )
        try:
            response = await self._tools.outbound.send(request)
            is_protected = response.status in (401, 403)
            if token and is_protected and is_same_origin(url, self._app.server_url):
                placement = ImportOptions.from_app(self._app).token or TokenPlacement()
                request = replace(request, credential=_build_credential(placement, token))
                response = await self._tools.outbound.send(request)
        except OutboundError as error:
            raise classify_outbound_error(f"The document of {self._app.name}", error) from None
        if (status := response.status) == 200:
            return response.body
        hint = " Set openapi_url to the final URL." if 300 <= status < 400 else ""
        raise ToolServerError(
            f"The openapi_url of {self._app.name} answered HTTP {status}.{hint}",
            transient=is_transient_status(status),
            unauthorized=status == 401 and request.credential is not None,
        )

    async def call(self, request: ToolRequest, token: str | None) -> Outcome:
        operation = HttpOperation.from_annotations(request.annotations)
        try:
            http_request = await self._build_http_request(operation, request, token)
            response = await self._tools.outbound.send(http_request)
        except (ValidationError, NotFound, UnavailableError) as error:
            return NotExecuted(error.message, transient=isinstance(error, UnavailableError))
        except OutboundError as error:
            if error.sent:
                return OutcomeLost(f"No result came from {self._app.name}. {error.message}")
            return classify_outbound_error(self._app.name, error).as_outcome()
        if token and operation.token.scheme == "basic":
            response = _redact_password(response, token)
        return classify_response(
            self._app.name, operation.method, response, has_credential=bool(token)
        )

    async def _build_http_request(
        self, operation: HttpOperation, request: ToolRequest, token: str | None
    ) -> Request:
        arguments = add_bound_values(request.arguments, request.annotations, request.run_values)
        target, headers, body = await self._tools.cpu.run(
            self._scope,
            "openapi_call",
            build_request,
            operation,
            arguments,
            self._app.allow_path_slashes,
        )
        if "{" in operation.path:
            await self._check_route(operation, target)
        if self._app.shared:
            headers |= _build_identity_headers(request.run_values)
        if self._app.shared or operation.declares_idempotency_key:
            headers[IDEMPOTENCY_HEADER] = request.run_values["call_id"]
        return Request(
            operation.method,
            self._app.server_url.strip().rstrip("/") + target,
            headers,
            body,
            _build_credential(operation.token, token) if token else None,
            timeout=request.timeout,
            repeatable=request.repeatable,
        )

    async def _check_route(self, operation: HttpOperation, target: str) -> None:
        """Raise `ValidationError` if the path `target` could reach another operation."""
        tables, app_id = self._tools.route_tables, self._app.id
        if not (table := tables.get(app_id)):
            operations = await self._tools.apps.get_operations(self._scope, app_id)
            table = tables[app_id] = RouteTable((item.method, item.path) for item in operations)
        if other := table.find_other_route(operation.method, operation.path, target):
            raise ValidationError(
                f"These path parameters would select another operation, {operation.method} {other}."
            )


def _build_identity_headers(run_values: Json) -> dict[str, str]:
    return {
        IDENTITY_HEADER_PREFIX + name.replace("_", "-"): quote(value, safe=_HEADER_PUNCTUATION)
        for name in _IDENTITY_FIELDS
        if (value := run_values.get(name))
    }


def _build_credential(placement: TokenPlacement, token: str) -> Credential:
    if placement.scheme == "basic":
        user_and_password = token if ":" in token else f"{token}:"
        return Credential(base64.b64encode(user_and_password.encode()).decode(), prefix="Basic ")
    if placement.scheme == "cookie":
        return Credential(token, "cookie", f"{placement.name}=")
    if placement.scheme == "query":
        return Credential(token, query_parameter=placement.name)
    if placement.scheme == "header":
        # Swagger 2.0 has no bearer scheme, so its documents declare this header as an API key.
        has_prefix = placement.name.lower() == "authorization" and not placement.is_verbatim
        prefix = f"{placement.prefix} " if has_prefix and " " not in token else ""
        return Credential(token, placement.name, prefix)
    return Credential(token)


def _redact_password(response: Response, token: str) -> Response:
    """The outbound client redacts only the base64 form of a Basic credential."""
    user, _, password = token.partition(":")
    scrubber = Scrubber(password or user, is_error_response=response.status >= 400)
    return replace(response, body=scrubber.scrub(response.body))
