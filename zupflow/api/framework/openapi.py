"""Builds the OpenAPI document from the types that validate requests."""

import inspect
from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Any, get_args

import msgspec
import trio
from msgspec import Struct
from quart import Response

import zupflow
from zupflow.api.framework.routing import PATH_PARAMETER, Route, Routes, build_json_response
from zupflow.core.records import Json

_REFERENCE_PREFIX = "#/components/schemas/"
# Maps a class name to its published schema name, where the two differ. Generated clients depend
# on schema names, so add an entry when you rename a class that a release has published.
_PUBLISHED_SCHEMA_NAMES = {
    "ChatMessage": "zupflow.core.conversations.ChatMessage",
    "ChatCompletionMessage": "zupflow.core.chat_completions.ChatMessage",
    "DeliveryAttempt": "Attempt",
    "SimulatedMessage": "Line",
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeated request with the same key returns the first response and has no "
    "further effect. A run is returned in its current state. If the result has been erased, the "
    "response is 409 `result_erased`.",
    "schema": {"type": "string", "pattern": "^[!-~]{1,255}$"},
}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "The resource's `ETag` when it was read. If it has been edited since, nothing "
    "is changed and the response is 412 `precondition_failed`.",
    "schema": {"type": "string", "pattern": r'^(\*|"[!#-~]*")$'},
}
_BINARY_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_ETAG = {
    "description": "The revision of the resource's editable fields, for `If-Match`.",
    "schema": {"type": "string"},
}


class ErrorDetail(Struct):
    code: str
    message: str
    fields: dict[str, str]


class Error(Struct):
    error: ErrorDetail


def create_openapi_routes(route_groups: Sequence[Routes]) -> Routes:
    """Return the `/openapi.json` route, which documents `route_groups` on its first request."""
    routes = Routes("openapi")
    limiter = trio.CapacityLimiter(1)  # so that concurrent first requests build it once

    @routes.get("/openapi.json", role=None)
    async def openapi() -> Response:
        document = await trio.to_thread.run_sync(_get_document, *route_groups, limiter=limiter)
        return build_json_response(document)

    return routes


@cache
def _get_document(*route_groups: Routes) -> Json:
    return build_document([route for route_group in route_groups for route in route_group.routes])


def build_document(routes: Sequence[Route]) -> Json:
    """Return the OpenAPI 3.1 document that describes `routes`."""
    route_types = [
        model_type
        for route in routes
        for model_type in _get_route_types(route).values()
        if model_type
    ]
    types = list(dict.fromkeys([Error, *route_types]))
    type_schemas, components = msgspec.json.schema_components(
        types, ref_template=_REFERENCE_PREFIX + "{name}"
    )
    _extract_titled_schemas(components)
    schemas = dict(zip(types, type_schemas, strict=True))
    paths: dict[str, Json] = {}
    for route in routes:
        operation = _build_operation(route, schemas, components)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Zupflow", "version": zupflow.__version__},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }
    return _apply_published_names(document)


def _apply_published_names(document: Json) -> Json:
    """Return `document` with the schemas in `_PUBLISHED_SCHEMA_NAMES` and their `$ref`s renamed."""
    schemas = document["components"]["schemas"]
    references = {}
    for class_name, published_name in _PUBLISHED_SCHEMA_NAMES.items():
        if schema := schemas.pop(class_name, None):
            schemas[published_name] = schema | {"title": published_name.rpartition(".")[2]}
            references[_REFERENCE_PREFIX + class_name] = _REFERENCE_PREFIX + published_name
    text = msgspec.json.encode(document).decode()
    for old_reference, new_reference in references.items():
        text = text.replace(f'"{old_reference}"', f'"{new_reference}"')
    return msgspec.json.decode(text, type=Json)


def _extract_titled_schemas(components: Json) -> None:
    """Move each inline union member that has a `title` into `components`, under that title."""
    for component in list(components.values()):
        for field_schema in component.get("properties", {}).values():
            options = field_schema.get("anyOf", [])
            for index, option in enumerate(options):
                if title := option.get("title"):
                    components[title] = option
                    options[index] = {"$ref": f"#/components/schemas/{title}"}


def _get_route_types(route: Route) -> dict[str, Any]:
    """Return the body, query and response types of `route`, with None for each that it lacks."""
    return_type = route.hints["return"]
    options = get_args(return_type) if Response in get_args(return_type) else (return_type,)
    response_type = next(
        (option for option in options if option not in (Response, type(None), UnionType)), None
    )
    return {
        "body": route.hints.get("body"),
        "query": route.hints.get("query"),
        "response": response_type,
    }


def _build_operation(route: Route, schemas: dict[Any, Json], components: Json) -> Json:
    def build_content(model_type: Any) -> Json:
        return (
            {"content": {"application/json": {"schema": schemas[model_type]}}} if model_type else {}
        )

    route_types, name = _get_route_types(route), route.handler.__name__
    if "/flows/{grantee_id}" in route.path:  # It shares its handler with an agent's route.
        name = name.replace("_", "_flow_")
    scope_kind = "organization" if "{organization_id}" in route.path else "workspace"
    operation: Json = {
        "operationId": f"{name}_in_{scope_kind}" if f"{{{scope_kind}_id}}" in route.path else name,
        "summary": name.replace("_", " ").capitalize(),
        "description": inspect.getdoc(route.handler) or "",
        "tags": [route.tag],
        "parameters": _build_parameters(route, components),
        "responses": {
            str(route.status): {"description": "Success", **build_content(route_types["response"])},
            "default": {
                "description": "An error with a code and a message",
                **build_content(Error),
            },
        },
    }
    if route.returns_etag:
        operation["responses"][str(route.status)]["headers"] = {"ETag": _ETAG}
    if route.resource_route:
        operation["responses"]["412"] = {"description": "If-Match is stale", **build_content(Error)}
    if route_types["body"]:
        operation["requestBody"] = {"required": True, **build_content(route_types["body"])}
    if "upload" in route.hints:
        operation["requestBody"] = {"required": True, "content": _BINARY_CONTENT}
    if route.role:
        operation |= {"security": [{"bearer": []}], "x-role": route.role}
    return operation


def _build_parameters(route: Route, components: Json) -> list[Json]:
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in PATH_PARAMETER.findall(route.path)
    ]
    if query := route.hints.get("query"):
        fields = components[query.__name__]
        parameters += [
            {"name": name, "in": "query", "required": name in fields["required"], "schema": schema}
            for name, schema in fields["properties"].items()
        ]
    if route.role and route.method == "POST":
        parameters.append(_IDEMPOTENCY_KEY)
    if route.resource_route:
        parameters.append(_IF_MATCH)
    return parameters
