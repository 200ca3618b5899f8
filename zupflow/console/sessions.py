"""Sign-in, sign-out, cookies and CSRF protection."""

import hmac
import re
from functools import partial
from urllib.parse import quote, unquote

from quart import Blueprint, Response, g, request

from zupflow.api.framework.proxies import get_base_url
from zupflow.api.framework.routing import read_body
from zupflow.console.forms import Submission
from zupflow.console.rendering import build_redirect, render_template
from zupflow.console.request_context import ROOT_PATH
from zupflow.core.errors import Forbidden, Unauthenticated
from zupflow.core.tenancy.members import SIGN_IN_SECONDS, Person
from zupflow.services.context import Services
from zupflow.services.tenancy import sign_in

LOGIN_PATH = f"{ROOT_PATH}/login"
_RETURN_PATH = re.compile(rf"{ROOT_PATH}/[\w./-]*(\?[!-~]*)?", re.ASCII)


def get_cookie(name: str) -> str:
    """Return the value of the Console's cookie `name`, or an empty string."""
    return unquote(request.cookies.get(f"zupflow_{name}", ""))


def set_cookie(
    services: Services, response: Response, name: str, value: str, max_age_seconds: float
) -> None:
    """Set the HttpOnly cookie `name` to `value` on `response`, for `max_age_seconds`."""
    response.set_cookie(
        f"zupflow_{name}",
        quote(value, safe=""),
        max_age=int(max_age_seconds),
        path=ROOT_PATH,
        secure=get_base_url(services).startswith("https:"),
        httponly=True,
        samesite="Lax",
    )


def confirm_saved(response: Response, submission: Submission) -> Response:
    """Set a cookie on `response` that tells drafts.js to discard the draft of `submission`."""
    if re.fullmatch("[0-9]{1,20}", submission_id := submission.get("_submission")):
        secure = request.scheme == "https"
        response.set_cookie(
            "zupflow_saved", submission_id, path=ROOT_PATH, secure=secure, samesite="Lax"
        )
    return response


def delete_cookie(response: Response, name: str) -> None:
    """Delete the Console's cookie `name` through `response`."""
    response.delete_cookie(f"zupflow_{name}", path=ROOT_PATH)


async def authenticate_user(services: Services) -> Person:
    """Return the user of the session cookie, or raise `Unauthenticated`."""
    g.session_token = token = get_cookie("session")  # An event stream authenticates it again.
    return await sign_in.authenticate_session(services, token)


def get_form_token(services: Services) -> str:
    """Return the CSRF token of the current session."""
    return sign_in.compute_csrf_token(services, get_cookie("session"))


async def read_submission(services: Services) -> Submission:
    """Return the posted form. Raises `Forbidden` if it is cross-site or its CSRF token is wrong."""
    form = await _read_same_origin_form()
    check_form_token(services, form.get("_token"))
    return form


def check_form_token(services: Services, token: str) -> None:
    """Raise `Forbidden` unless `token` is the CSRF token of the current session."""
    if not hmac.compare_digest(token.encode(), get_form_token(services).encode()):
        raise Forbidden("This form is from an earlier session. Reload its page, and send it again.")


async def _read_same_origin_form() -> Submission:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Forbidden("This form was sent from another site, so nothing was done.")
    return Submission.parse(await read_body(request))


def redirect_to_login(services: Services) -> Response:
    """Redirect to the sign-in page. For a navigation, store the URL to return to in a cookie."""
    response = build_redirect(LOGIN_PATH)
    if request.headers.get("sec-fetch-mode", "navigate") == "navigate":
        set_cookie(services, response, "return", request.full_path.rstrip("?"), SIGN_IN_SECONDS)
    return response


def register_routes(blueprint: Blueprint, services: Services) -> None:
    """Add the sign-in and sign-out routes to `blueprint`."""
    for path, method, view in (
        ("/login", "GET", _show_login),
        ("/login", "POST", _redeem_link),
        ("/authorize", "GET", _redirect_to_provider),
        ("/callback", "GET", _handle_provider_callback),
        ("/logout", "POST", _sign_out),
    ):
        blueprint.add_url_rule(path, view.__name__, partial(view, services), methods=[method])


async def _render_login_page(
    services: Services, token: str = "", error_message: str = ""
) -> Response:
    uses_sign_in_link = services.settings.identity == "local"
    status = 401 if error_message else 200
    return await render_template(
        "login.html",
        status,
        uses_sign_in_link=uses_sign_in_link,
        token=token,
        error_message=error_message,
    )


async def _show_login(services: Services) -> Response:
    """Show the sign-in page without redeeming the link, because link previews also fetch it."""
    return await _render_login_page(services, request.args.get("token", ""))


async def _redeem_link(services: Services) -> Response:
    form = await _read_same_origin_form()
    try:
        return _start_session(
            services, await sign_in.redeem_link_token(services, form.get("token"))
        )
    except Unauthenticated as error:
        return await _render_login_page(services, error_message=error.message)


async def _redirect_to_provider(services: Services) -> Response:
    url, attempt = await sign_in.begin_sign_in(services, _build_callback_url(services))
    response = build_redirect(url)
    set_cookie(services, response, "attempt", attempt, SIGN_IN_SECONDS)
    return response


async def _handle_provider_callback(services: Services) -> Response:
    try:
        session = await sign_in.finish_sign_in(
            services, _build_callback_url(services), get_cookie("attempt"), request.args
        )
        response = _start_session(services, session)
    except (Unauthenticated, Forbidden) as error:
        response = await _render_login_page(services, error_message=error.message)
    delete_cookie(response, "attempt")
    return response


def _build_callback_url(services: Services) -> str:
    return f"{get_base_url(services)}{ROOT_PATH}/callback"


def _start_session(services: Services, session: sign_in.SignInSession) -> Response:
    return_path = get_cookie("return")
    response = build_redirect(return_path if _RETURN_PATH.fullmatch(return_path) else ROOT_PATH)
    set_cookie(
        services, response, "session", session.token, session.expires_at - services.clock.now()
    )
    delete_cookie(response, "return")
    return response


async def _sign_out(services: Services) -> Response:
    form = await read_submission(services)
    await sign_in.sign_out(services, get_cookie("session"), everywhere=bool(form.get("everywhere")))
    response = build_redirect(LOGIN_PATH)
    delete_cookie(response, "session")
    return response
