"""A blocking client whose requests call API handlers as the signed-in user."""

import httpx
import trio

from zupflow.api.framework.app import load_route_groups
from zupflow.api.framework.routing import PATH_PARAMETER, NoFields
from zupflow.client import Zupflow
from zupflow.console.request_context import RequestContext
from zupflow.core.errors import ZupflowError
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.core.scope import Environment
from zupflow.services.tenancy import access


def create_client(context: RequestContext, environment: Environment) -> Zupflow:
    """Return a client of the organization's routes in `environment`, for a trio worker thread."""
    organization_id = context.scope.organization_id

    async def call_handler(request: httpx.Request) -> object:
        for route in (route for group in load_route_groups("api") for route in group.routes):
            path = _match_path(route.path, request.url.path)
            if route.method == request.method and route.role and path is not None:
                caller = await access.authorize_principal(
                    context.services,
                    context.user,
                    route.role,
                    organization_id=organization_id,
                    environment=environment,
                )
                body = json_codec.decode(
                    request.content or b"{}", route.hints.get("body", NoFields)
                )
                query_type = route.hints.get("query", NoFields)
                query = json_codec.convert(dict(request.url.params), query_type, from_text=True)
                return await route.invoke(context.services, caller, **path, body=body, query=query)
        raise LookupError(f"No route matches {request.method} {request.url.path}.")

    def send_request(request: httpx.Request) -> httpx.Response:
        try:
            result = trio.from_thread.run(call_handler, request)
        except ZupflowError as error:
            return httpx.Response(error.status, json={"error": error.to_json()})
        if result is None:
            return httpx.Response(204)
        headers = {"Content-Type": "application/json"}
        return httpx.Response(200, headers=headers, content=json_codec.encode(result))

    http = httpx.Client(transport=httpx.MockTransport(send_request))
    url = "http://console.invalid"  # The transport opens no connection, and ignores the key.
    return Zupflow("console", url, http=http, organization_id=organization_id, retries=0)


def _match_path(template: str, path: str) -> Json | None:
    """Return the parameters of `template` in `path`, or None if it does not match."""
    parameters, expected_segments, segments = {}, template.split("/"), path.split("/")
    if len(expected_segments) != len(segments):
        return None
    for expected, segment in zip(expected_segments, segments, strict=True):
        if match := PATH_PARAMETER.fullmatch(expected):
            parameters[match[1]] = segment
        elif expected != segment:
            return None
    return parameters
