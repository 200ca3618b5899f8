"""The hosted Connect page. It uses no JavaScript, and the link's token is its only credential."""

import base64
import hashlib
import hmac
import secrets
from functools import cache
from importlib import resources
from urllib.parse import urlsplit

import jinja2
from quart import Response, request

from zupflow import logs
from zupflow.api.framework.routing import Routes, build_json_response
from zupflow.core.errors import Forbidden, NotFound, ZupflowError
from zupflow.core.tools.connect import (
    ConnectLink,
    ConnectPageState,
    ConsentInProgressError,
    LinkGoneError,
)
from zupflow.services.context import Services
from zupflow.services.tools import connect, oauth_clients

routes = Routes("connect page")


@routes.get(oauth_clients.METADATA_PATH, role=None)
async def oauth_client_metadata(services: Services) -> Response:
    """Return Zupflow's OAuth client metadata. Requires an HTTPS `ZUPFLOW_PUBLIC_URL`."""
    client_id, public_url = oauth_clients.get_metadata_url(services), services.settings.public_url
    if not client_id or not public_url:
        raise NotFound("client metadata document")
    metadata = oauth_clients.build_client_metadata(
        public_url.rstrip("/") + connect.CALLBACK_PATH, "none"
    )
    return build_json_response({"client_id": client_id, **metadata})


@routes.get("/connect/{token}", role=None)
async def show_connect_page(services: Services, token: str) -> Response:
    """Show the Connect form. This changes nothing, so a link preview cannot consume the link."""
    try:
        return _render_form(services, await connect.load_page_state(services, token))
    except ZupflowError as error:
        return await _render_error(services, error)


@routes.post("/connect/{token}", role=None)
async def submit_connect_page(services: Services, token: str) -> Response:
    """Submit the Connect form: store a pasted token, begin OAuth consent, or cancel."""
    try:
        page_state = await connect.load_page_state(services, token)
    except ZupflowError as error:
        return await _render_error(services, error)
    try:
        return await _handle_submission(services, page_state)
    except ZupflowError as error:
        _log_failure(page_state, error)
        if error.status in (410, 429):
            return await _render_error(services, error, page_state)
        return _render_form(services, page_state, error)


@routes.get(connect.CALLBACK_PATH, role=None)
async def finish_connect_consent(services: Services) -> Response:
    """Complete OAuth consent. Register this route as the redirect URI at an OAuth provider."""
    try:
        page_state, outcome = await connect.finish_consent(
            services, request.args, _get_browser_id(services)
        )
    except ConsentInProgressError:
        response = _render_page("pending", None)
        response.headers["Refresh"] = "1"
        return response
    except ZupflowError as error:
        return await _render_error(services, error)
    if isinstance(outcome, ConnectLink):
        return _render_outcome(page_state, outcome)
    _log_failure(page_state, outcome)
    return await _render_error(services, outcome, page_state)


async def _handle_submission(services: Services, page_state: ConnectPageState) -> Response:
    form, browser_id = await request.form, _get_browser_id(services)
    # Without a CSRF check, another site could connect a visitor's account to a foreign workspace.
    csrf_token = _compute_csrf_token(services, page_state, browser_id).encode()
    if not browser_id or not hmac.compare_digest(csrf_token, form.get("proof", "").encode()):
        raise Forbidden("Please try that again. This page needs cookies.")
    if "cancel" in form:
        return _render_outcome(
            page_state, await connect.cancel_link(services, page_state, browser_id)
        )
    if page_state.app.uses_oauth:
        return _render_page(
            "leaving",
            page_state,
            redirect_url=await connect.begin_consent(services, page_state, browser_id),
        )
    return _render_outcome(
        page_state,
        await connect.complete_with_token(services, page_state, form.get("token", ""), browser_id),
    )


def _render_form(
    services: Services, page_state: ConnectPageState, error: ZupflowError | None = None
) -> Response:
    browser_id = _get_browser_id(services) or secrets.token_hex(24)
    host = urlsplit(page_state.app.server_url).hostname
    response = _render_page(
        "form",
        page_state,
        error,
        csrf_token=_compute_csrf_token(services, page_state, browser_id),
        host=host,
    )
    name = _get_cookie_name(services)
    secure = name.startswith("__Host-")
    response.set_cookie(name, browser_id, httponly=True, secure=secure, samesite="Lax")
    return response


def _render_outcome(page_state: ConnectPageState, link: ConnectLink) -> Response:
    return _render_page(link.status, page_state, redirect_url=link.build_return_url(link.status))


async def _render_error(
    services: Services, error: ZupflowError, page_state: ConnectPageState | None = None
) -> Response:
    """Render `error`. A repeated request to a closed link gets its first outcome instead."""
    if isinstance(error, LinkGoneError) and error.page_state:
        page_state, form = error.page_state, await request.form
        pasted_token = None if "cancel" in form else form.get("token")
        if await connect.is_repeated_request(
            services, page_state, _get_browser_id(services), pasted_token
        ):
            return _render_outcome(page_state, page_state.link)
    return _render_page(
        "failed",
        page_state,
        error,
        return_url=page_state and page_state.link.build_return_url("failed"),
    )


def _render_page(
    view: str,
    page_state: ConnectPageState | None,
    error: ZupflowError | None = None,
    *,
    redirect_url: str | None = None,
    **values: object,
) -> Response:
    template, content_security_policy = _load_assets()
    html = template.render(
        view=view, page_state=page_state, error=error, redirect_url=redirect_url, **values
    )
    headers = {
        "Content-Security-Policy": content_security_policy,
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "X-Robots-Tag": "noindex",
    }
    if redirect_url:
        # Not a 303, because browsers apply `form-action` to each redirect that follows a form.
        headers["Refresh"] = f"0; url={redirect_url}"
    return Response(html, error.status if error else 200, headers, mimetype="text/html")


@cache
def _load_assets() -> tuple[jinja2.Template, str]:
    directory = resources.files("zupflow.api") / "pages"
    style, source = (
        (directory / f"connect.{extension}").read_text("utf-8") for extension in ("css", "html")
    )
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    content_security_policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    )
    return jinja2.Environment(autoescape=True).from_string(
        source, {"style": style}
    ), content_security_policy


def _get_cookie_name(services: Services) -> str:
    secure = (services.settings.public_url or request.scheme).startswith("https")
    return "__Host-zupflow-connect" if secure else "zupflow-connect"


def _get_browser_id(services: Services) -> str:
    value = request.cookies.get(_get_cookie_name(services), "")
    return value if value.isascii() and value.isalnum() else ""


def _compute_csrf_token(services: Services, page_state: ConnectPageState, browser_id: str) -> str:
    return services.vault.compute_digest(
        "connect form", f"{page_state.link.id}\n{browser_id}".encode()
    )


def _log_failure(page_state: ConnectPageState, error: ZupflowError) -> None:
    logs.info(
        "connect.failed", link_id=page_state.link.id, app_id=page_state.app.id, reason=error.message
    )
