"""Route declarations. A handler's signature defines parsing, validation and its OpenAPI entry.

A handler declares the parameters that it needs: `services`, `caller`, `body`, `query`, the
parameters of its path, and `upload` for a body that is a streamed file.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar, get_type_hints

import msgspec
from quart import Blueprint, Request, Response, request

from zupflow.api.framework import uploads
from zupflow.api.framework.asgi import BUFFERED_BODY_EXTENSION
from zupflow.core import etags
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.records import ApiInput
from zupflow.core.tenancy.access import Caller, Idempotency, Precondition, RequiredRole
from zupflow.core.tracing.context import parse_traceparent
from zupflow.services.context import Services
from zupflow.services.tenancy import access, addressing
from zupflow.trace_context import current_trace

ORG = "/v1/organizations/{organization_id}"
WS = "/v1/workspaces/{workspace_id}"

HandlerT = TypeVar("HandlerT", bound=Callable[..., Awaitable[Any]])
PATH_PARAMETER = re.compile(r"\{(\w+)\}")
_IDEMPOTENCY_KEY = re.compile(r"[ -~]{1,255}")
_ETAG = re.compile(r'(?:W/)?("[!#-~]*")')
_IF_MATCH = re.compile(rf"\*|{_ETAG.pattern}(\s*,\s*{_ETAG.pattern})*")
_AGENT_PARAMETER = re.compile(r"/agents/\{(\w+)\}")
_CONDITIONAL_ACTIONS = ("/publish", "/rollback")


class NoFields(ApiInput):
    """The body or query type of a route that accepts no fields."""


@dataclass(frozen=True)
class Route:
    """One HTTP method and path, with its handler and the role that it requires."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    role: RequiredRole | None  # None if the route is public or authenticates its caller itself
    status: int
    tag: str
    hints: dict[str, Any]
    siblings: list["Route"] = field(repr=False, compare=False)  # all routes of its group

    @cached_property
    def returns_etag(self) -> bool:
        """Whether the response is a mutable resource, and so has an `ETag` header."""
        return self.hints["return"] in etags.EDITABLE_FIELDS

    @cached_property
    def resource_route(self) -> "Route | None":
        """The GET route whose ETag this route accepts in `If-Match`, or None if it takes none."""
        path = self.path
        if self.method == "POST" and path.endswith(_CONDITIONAL_ACTIONS):
            path = path.rpartition("/")[0]
        elif self.method not in ("PATCH", "PUT", "DELETE"):
            return None
        read_routes = (
            route for route in self.siblings if route.method == "GET" and route.returns_etag
        )
        return next((route for route in read_routes if route.path == path), None)

    @cached_property
    def agent_parameter(self) -> str | None:
        """The path parameter that is an agent's ID or name, or None if the path has none."""
        match = _AGENT_PARAMETER.search(self.path)
        return match[1] if match else None

    def identify_resource(self, parameters: dict[str, Any]) -> tuple[type, str]:
        """Return the record type and ID that this GET route reads, given its path `parameters`."""
        return self.hints["return"], parameters[PATH_PARAMETER.findall(self.path)[-1]]

    async def invoke(self, services: Services, caller: Caller | None, **arguments: Any) -> Any:
        """Call the handler with those of `services`, `caller` and `arguments` that it declares."""
        arguments |= {"services": services, "caller": caller}
        return await self.handler(
            **{name: arguments[name] for name in self.hints if name in arguments}
        )


class Routes:
    """A group of routes with one OpenAPI `tag`. `get`, `post` and the like are its decorators."""

    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.routes: list[Route] = []
        self.get, self.post = _RouteDecorator(self, "GET"), _RouteDecorator(self, "POST")
        self.put, self.patch = _RouteDecorator(self, "PUT"), _RouteDecorator(self, "PATCH")
        self.delete, self.options = (
            _RouteDecorator(self, "DELETE"),
            _RouteDecorator(self, "OPTIONS"),
        )

    def build_blueprint(self, services: Services) -> Blueprint:
        """Return a Quart blueprint that serves these routes with `services`."""
        blueprint = Blueprint(self.tag, __name__)
        for index, route in enumerate(self.routes):
            rule, view = (
                PATH_PARAMETER.sub(r"<\1>", route.path),
                partial(_handle_request, services, route),
            )
            blueprint.add_url_rule(rule, f"route{index}", view, methods=[route.method])
        return blueprint


@dataclass
class _RouteDecorator:
    route_group: Routes
    method: str

    def __call__(
        self, *paths: str, role: RequiredRole | None, status: int = 200
    ) -> Callable[[HandlerT], HandlerT]:
        """Return a decorator that registers a handler at each of `paths`.

        Args:
            paths: Path templates with `{name}` parameters.
            role: The minimum role of the caller, or None to skip authentication.
            status: The success status. A handler that returns None always gets 204.
        """

        def register_route(handler: HandlerT) -> HandlerT:
            hints = get_type_hints(handler, include_extras=True)
            status_code = 204 if hints["return"] is type(None) else status
            tag, routes = self.route_group.tag, self.route_group.routes
            for path in paths:
                routes.append(
                    Route(self.method, path, handler, role, status_code, tag, hints, routes)
                )
            return handler

        return register_route


def get_org_and_workspace_paths(suffix: str) -> tuple[str, str]:
    """Return the organization path and the workspace path that end in `suffix`."""
    return f"{ORG}{suffix}", f"{WS}{suffix}"


def build_json_response(value: object, status: int = 200) -> Response:
    """Return a response with `status` whose body is `value` encoded as JSON."""
    return Response(msgspec.json.encode(value), status, content_type="application/json")


def get_bearer_token(http_request: Request) -> str | None:
    """Return the bearer token in the `Authorization` header of `http_request`, or None."""
    scheme, _, token = http_request.headers.get("authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


async def read_body(http_request: Request) -> bytes:
    """Return the raw body of `http_request`. It has a size limit and a timeout."""
    if http_request.path.endswith(uploads.JSON_WITH_FILES_PATH_SUFFIX):
        return await uploads.read_json_with_files(http_request)
    if BUFFERED_BODY_EXTENSION in (http_request.scope.get("extensions") or ()):
        return bytes(await http_request.body)  # It cannot block, so it needs no timeout.
    return await http_request.get_data(as_text=False, parse_form_data=False, cache=True)


async def _handle_request(services: Services, route: Route, /, **path_parameters: str) -> Response:
    """Authorize, rate-limit and parse the request, then call the handler and encode its result."""
    http_request: Request = request._get_current_object()  # type: ignore[attr-defined]
    arguments: dict[str, Any] = {
        name: json_codec.sanitize_text(value) for name, value in path_parameters.items()
    }
    caller = (
        await _authorize_request(services, http_request, route.role, arguments)
        if route.role
        else None
    )
    # An organization's admin routes are exempt, so that an admin can stop a flood of requests.
    if caller and caller.scope.workspace_id and (caller.confined or route.role != "admin"):
        await services.rate_limiter.admit_request(caller.scope)
    # A route without a role may read an undeclared query or raw body itself, so neither is checked.
    if "query" in route.hints or (caller and http_request.query_string):
        fields = {
            json_codec.sanitize_text(k): json_codec.sanitize_text(v)
            for k, v in http_request.args.items()
            if v
        }
        arguments["query"] = json_codec.convert(
            fields, route.hints.get("query", NoFields), from_text=True
        )
    if "upload" in route.hints:
        arguments["upload"] = uploads.read_upload(http_request)
        if caller:
            query_json = msgspec.json.encode(arguments["query"])
            caller = _add_idempotency(services, http_request, caller, query_json)
    elif "body" in route.hints or (caller and route.method == "POST"):
        raw_body = await read_body(http_request)
        arguments["body"] = json_codec.decode(
            raw_body.strip() or b"{}", route.hints.get("body", NoFields)
        )
        if caller and route.method == "POST":
            caller = _add_idempotency(services, http_request, caller, raw_body)
    if caller:
        await _resolve_path_names(services, route, caller, arguments)
    if caller and route.method != "GET" and "if-match" in http_request.headers:
        header = ", ".join(http_request.headers.getlist("if-match")).strip()
        caller = await _add_precondition(services, route, caller, header, arguments)
    result = await route.invoke(services, caller, **arguments)
    if isinstance(result, Response):
        return result
    if result is None:
        return Response(b"", 204)
    response = build_json_response(result, route.status)
    if route.returns_etag:
        response.headers["ETag"] = etags.compute_etag(result)
    return response


async def _resolve_path_names(
    services: Services, route: Route, caller: Caller, arguments: dict[str, Any]
) -> None:
    """Replace a workspace's `external_id` and an agent's name in `arguments` with their IDs."""
    if "workspace_id" in arguments:
        arguments["workspace_id"] = caller.scope.workspace_id
    if name := route.agent_parameter:
        arguments[name] = await addressing.resolve_agent_id(services, caller.scope, arguments[name])


async def _add_precondition(
    services: Services, route: Route, caller: Caller, header: str, arguments: dict[str, Any]
) -> Caller:
    """Return `caller` with the `If-Match` header, which the store checks in its transaction."""
    read_route = route.resource_route
    if not read_route:
        raise ValidationError.from_field(
            "If-Match", "This route has no ETag to compare. Remove the header."
        )
    if not _IF_MATCH.fullmatch(header):
        raise ValidationError.from_field(
            "If-Match", "Send the ETag header's value, including its quotes."
        )
    # `W/` is ignored, because a proxy that compresses a response adds it to the ETag.
    expected = tuple(_ETAG.findall(header)) or ("*",)
    precondition = Precondition(*read_route.identify_resource(arguments), expected)
    if route.method == "DELETE":  # It may delete at a provider before its transaction begins.
        etags.check_precondition(
            precondition, await read_route.invoke(services, caller, **arguments)
        )
    return msgspec.structs.replace(caller, precondition=precondition)


async def _authorize_request(
    services: Services, http_request: Request, role: RequiredRole, path_parameters: dict[str, str]
) -> Caller:
    caller = await access.authorize_principal(
        services,
        await access.authenticate_principal(services, get_bearer_token(http_request)),
        role,
        organization_id=path_parameters.get("organization_id"),
        workspace_id=path_parameters.get("workspace_id"),
        environment=http_request.headers.get(access.ENVIRONMENT_HEADER),
    )
    if traceparent := http_request.headers.get("traceparent"):
        caller = msgspec.structs.replace(caller, trace=parse_traceparent(traceparent))
        current_trace.set(caller.trace)
    return caller


def _add_idempotency(
    services: Services, http_request: Request, caller: Caller, raw_body: bytes
) -> Caller:
    key = http_request.headers.get("idempotency-key")
    if key is None:
        return caller
    if not _IDEMPOTENCY_KEY.fullmatch(key):
        raise ValidationError.from_field(
            "Idempotency-Key", "Use 1 to 255 printable ASCII characters."
        )
    # The same fields in another order or spacing are the same request.
    body = msgspec.json.encode(json_codec.decode(raw_body.strip() or b"{}", dict), order="sorted")
    fingerprint = services.vault.compute_digest(
        "request", http_request.path.encode() + b"\n" + body
    )
    return msgspec.structs.replace(caller, idempotency=Idempotency(key, fingerprint))
