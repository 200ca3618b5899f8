"""The Quart application, the routes of each node role, and error responses."""

import math
import threading
from functools import cache
from importlib import import_module
from typing import Any

from quart import Quart, Request, Response, request
from quart.sessions import NullSession, SessionInterface
from quart.wrappers.base import BaseRequestWebsocket
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException

from zupflow import logs
from zupflow.api.framework import asgi, openapi
from zupflow.api.framework.proxies import TrustedProxies
from zupflow.api.framework.routing import Routes, build_json_response
from zupflow.api.framework.url_map import LazyUrlMap, UrlRule
from zupflow.core import limits
from zupflow.core.errors import ZupflowError
from zupflow.services.context import Services

_API_MODULES = (
    "tenancy.tenants",
    "tenancy.access",
    "models",
    "tools.apps",
    "tools.connect",
    "tools.connect_page",
    "agents",
    "tools.grants",
    "memories",
    "runs",
    "evaluations",
    "releases",
    "files",
    "knowledge",
    "tenancy.users",
    "chat.connections",
    "chat.channel_apps",
    "chat.conversations",
    "chat.segments",
    "chat.broadcasts",
    "chat.inbox",
    "flows",
    "openai",
    "mcp",
    "ag_ui",
    "schedules",
    "webhooks",
    "tenancy.exports",
    "tenancy.controls",
    "tenancy.usage",
    "checks",
)
_GATEWAY_MODULES: tuple[str, ...] = (
    "chat.ingress",
    "chat.web_chat",
)
_MODULES_BY_ROLE = {
    "all": _API_MODULES + _GATEWAY_MODULES,
    "api": _API_MODULES,
    "gateway": _GATEWAY_MODULES,
    "worker": (),
}

_ERROR_MESSAGES = {
    404: "There is no such route. /openapi.json lists them all.",
    405: "This route does not support the request's method. The Allow header lists its methods.",
    408: f"The request body did not arrive within {limits.BODY_TIMEOUT_SECONDS} seconds.",
    413: f"The request body exceeds the limit of {limits.MAX_REQUEST_BYTES} bytes.",
}


@cache
def _get_url_map(role: str, thread_id: int) -> LazyUrlMap:
    """Return the map that the applications of one `role` share, so that each rule compiles once.

    Requests modify the map, so each `thread_id` has its own.
    """
    return LazyUrlMap()


class _NoSessions(SessionInterface):
    """Zupflow stores its sessions itself, so Quart need not look for one in each request."""

    _session = NullSession()

    async def open_session(self, app: Quart, request: BaseRequestWebsocket) -> NullSession:
        return self._session


class _ZupflowApp(QuartTrio):
    url_rule_class = UrlRule  # type: ignore[assignment]
    session_interface = _NoSessions()  # type: ignore[assignment]

    async def asgi_app(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await asgi.serve_request(self, scope, receive, send)
        else:
            await super().asgi_app(scope, receive, send)

    async def handle_request(self, request: Request) -> Any:
        try:
            return await super().handle_request(request)
        except HTTPException as error:  # A malformed Host fails before error handlers apply.
            return await handle_error(error)


def load_route_groups(role: str = "all") -> list[Routes]:
    """Import the API modules that a node with `role` serves, and return their `routes`."""
    names = ("health", "metrics", *_MODULES_BY_ROLE[role])
    return [import_module(f"zupflow.api.{name}").routes for name in names]


def create_app(services: Services, role: str = "all") -> QuartTrio:
    """Return an application that serves the API routes of `role` with `services`."""
    app = _ZupflowApp("zupflow", static_folder=None)
    app.config.update(
        MAX_CONTENT_LENGTH=limits.MAX_REQUEST_BYTES,
        BODY_TIMEOUT=limits.BODY_TIMEOUT_SECONDS,
        PROVIDE_AUTOMATIC_OPTIONS=False,
    )
    app.url_map = _get_url_map(role, threading.get_ident())
    route_groups = load_route_groups(role)
    for routes in (*route_groups, openapi.create_openapi_routes(route_groups)):
        app.register_blueprint(routes.build_blueprint(services))
    app.register_error_handler(Exception, handle_error)
    if proxies := services.settings.trusted_proxies:
        app.asgi_app = TrustedProxies(app.asgi_app, proxies)  # type: ignore[method-assign]
    return app


async def handle_error(error: Exception) -> Response:
    """Convert `error` to a JSON error response. An unexpected error is logged and gets 500."""
    if isinstance(error, ZupflowError):
        response = _build_error_response(error.status, error.code, error.message, error.fields)
        if error.retry_after is not None:
            response.headers["Retry-After"] = str(max(1, math.ceil(error.retry_after)))
        if error.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response
    if isinstance(error, HTTPException) and error.code:
        code = "too_large" if error.code == 413 else error.name.lower().replace(" ", "_")
        response = _build_error_response(
            error.code, code, _ERROR_MESSAGES.get(error.code, f"{error.name}."), {}
        )
        if methods := getattr(error, "valid_methods", None):
            response.headers["Allow"] = ", ".join(sorted(methods))
        return response
    logs.log_crash("request.crashed", error, method=request.method, route=str(request.url_rule))
    return _build_error_response(
        500, "internal", "Zupflow failed. The server's log has the details.", {}
    )


def _build_error_response(status: int, code: str, message: str, fields: dict[str, str]) -> Response:
    return build_json_response(
        {"error": {"code": code, "message": message, "fields": fields}}, status
    )
