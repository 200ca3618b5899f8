"""The Console's blueprint, and the handling of page requests and form submissions."""

from contextlib import suppress
from functools import partial
from importlib import import_module

from quart import Blueprint, Response, request
from werkzeug.exceptions import HTTPException

from zupflow import logs
from zupflow.console import rendering, sessions
from zupflow.console.error_text import describe_error
from zupflow.console.forms import Submission
from zupflow.console.frame import OPERATOR_SECTIONS, PageFrame
from zupflow.console.merging import merge_fields
from zupflow.console.rendering import build_redirect, render_template
from zupflow.console.request_context import (
    ROOT_PATH,
    RequestContext,
    WorkspaceRequiredError,
    format_scope_segment,
    get_edit_method,
)
from zupflow.console.routing import ActionResult, FormAction, Screen
from zupflow.console.uploads import UPLOAD_ACTIONS, receive_upload
from zupflow.core.errors import (
    Conflict,
    NotFound,
    PreconditionFailed,
    Unauthenticated,
    ValidationError,
    ZupflowError,
)
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import has_role, require_role
from zupflow.core.tenancy.tenants import WorkspaceQuery
from zupflow.services.context import Services
from zupflow.services.tenancy import access

_PAGE_MODULES = (
    *("overview", "start", "runs", "memories", "inbox", "conversations", "contacts", "segments"),
    *(
        "agents",
        "knowledge",
        "flows",
        "flow_builder",
        "message_templates",
        "apps",
        "connect",
        "connections",
        "slack_apps",
    ),
    "broadcasts",
    *("evaluations", "releases", "webhooks", "team", "controls", "storage", "exports"),
)
_NOTICE_SECONDS = 30
_MAX_EDIT_ATTEMPTS = 4
_ERROR_TITLES = {
    403: "You cannot do that",
    404: "There is nothing here",
    500: "Something went wrong",
}
_NOT_FOUND_MESSAGE = "It may have been deleted, or it belongs to another workspace or environment."


def list_screens() -> list[Screen]:
    """Import the page modules and return all of their screens."""
    return [
        screen
        for module_name in _PAGE_MODULES
        for screen in import_module(f"zupflow.console.pages.{module_name}").pages
    ]


def build_blueprint(services: Services) -> Blueprint:
    """Return a blueprint that serves sign-in, static files and every screen with `services`."""
    console = Blueprint("console", __name__, url_prefix=ROOT_PATH)
    sessions.register_routes(console, services)
    for path in ("", "/", "/<scope_segment>", "/<scope_segment>/"):
        console.add_url_rule(path, f"home{len(path)}", partial(_redirect_to_overview, services))
    console.add_url_rule("/static/<name>", "static", rendering.serve_static_file)
    console.add_url_rule("/<scope_segment>/<path:rest>", "unknown", _raise_not_found)
    for name, action in UPLOAD_ACTIONS.items():
        upload_view = partial(receive_upload, services, action)
        console.add_url_rule(f"/<scope_segment>/{name}", name, upload_view, methods=["POST"])
    for index, screen in enumerate(list_screens()):
        view, methods = partial(_handle_request, services, screen), ["GET", "POST"]
        console.add_url_rule(
            f"/<scope_segment>{screen.path}", f"page{index}", view, methods=methods
        )
    console.after_request(rendering.add_security_headers)

    @console.errorhandler(Exception)
    async def handle_error(error: Exception) -> Response:
        if isinstance(error, Unauthenticated):
            return sessions.redirect_to_login(services)
        # A removed member has a session but no account menu, so this page offers sign-out.
        token = sessions.get_form_token(services) if sessions.get_cookie("session") else ""
        return await _render_error_page(error, sign_out_token=token)

    return console


async def redirect_to_console() -> Response:
    """Redirect a request for the server's root path to the Console."""
    return build_redirect(ROOT_PATH)


async def _redirect_to_overview(services: Services, scope_segment: str = "") -> Response:
    user = await sessions.authenticate_user(services)
    if scope_segment:
        return build_redirect(
            (
                await RequestContext.create_authorized(
                    services, user, json_codec.sanitize_text(scope_segment)
                )
            ).build_url("/overview")
        )
    identity = await access.describe_principal(services, user)
    if not identity.workspace_id:
        identity = await access.describe_principal(services, user, "production")
    scope = Scope(identity.organization_id, identity.environment)
    if not (
        await services.stores.workspaces.list_workspaces(scope, WorkspaceQuery(limit=1))
    ).next_cursor:
        scope = scope.workspace(identity.workspace_id)  # The only workspace.
    return build_redirect(f"{ROOT_PATH}/{format_scope_segment(scope)}/overview")


async def _raise_not_found(**path: str) -> Response:
    raise NotFound("page")


async def _handle_request(
    services: Services, screen: Screen, /, scope_segment: str, **raw_parameters: str
) -> Response:
    path = {name: json_codec.sanitize_text(value) for name, value in raw_parameters.items()}
    context = await RequestContext.create_authorized(
        services,
        await sessions.authenticate_user(services),
        json_codec.sanitize_text(scope_segment),
    )
    # Other screens may read stores directly, without a handler that checks the role.
    if screen.section not in OPERATOR_SECTIONS:
        if screen.section == "overview" and not has_role(context.role, "viewer"):
            return build_redirect(context.build_url("/inbox"))
        require_role(context.role, "viewer")
    if request.method != "POST":
        return await _render_screen(
            context, screen, path, ActionResult(sessions.get_cookie("notice"))
        )
    context.submission = await sessions.read_submission(services)
    action = screen.actions.get(context.submission.get("_action"))
    if not action:
        raise ValidationError("This page has no such form. Reload it.")
    try:
        result = await _perform_action(context, screen, action, path)
    except ZupflowError as error:
        context.submission.error = error
        if context.has_edited:  # The input is stored, so it is the base of the next edit.
            context.submission.values.pop("_base", None)
        return await _render_screen(context, screen, path, ActionResult())
    if result.response is not None:
        return result.response
    if result.variables is not None:
        return sessions.confirm_saved(
            await _render_screen(context, screen, path, result), context.submission
        )
    response = build_redirect(result.url or request.full_path.rstrip("?"))
    if result.notice:
        sessions.set_cookie(services, response, "notice", result.notice, _NOTICE_SECONDS)
    return sessions.confirm_saved(response, context.submission)


async def _perform_action(
    context: RequestContext, screen: Screen, action: FormAction, path: dict[str, str]
) -> ActionResult:
    """Merge the form and perform `action`. Retry if another write occurs between the two."""
    # Check the role first, because an action may validate input before it calls the handler.
    await context.require_role(action.handler)
    submission, method = context.submission, get_edit_method(action.handler)
    for _ in range(_MAX_EDIT_ATTEMPTS):
        context.begin_attempt(Submission(dict(submission.values)))
        if method and submission.get("_base"):
            # A POST, such as publishing, acts on the unedited fields too.
            await _merge_submission(context, screen, path, strict=method == "POST")
        with suppress(PreconditionFailed):
            return await action.perform(context, **path)
    raise Conflict("This is being changed by others right now, so it was not saved. Try again.")


async def _merge_submission(
    context: RequestContext, screen: Screen, path: dict[str, str], *, strict: bool
) -> None:
    """Merge `context.submission` with the form's stored values, or raise `Conflict`."""
    variables = await screen.view(context, **path)
    frame = await PageFrame.load(context, screen, "", "")
    if not isinstance(variables, Response):
        await render_template(screen.template, 200, frame, **variables | {"context": context})
    form = next(
        (form for form in frame.forms if form.name == context.submission.get("_form")), None
    )
    if not form:
        raise Conflict("Nothing was saved: what you edited was deleted, or has left this page.")
    merged = merge_fields(context.submission.values, form.stored_values, strict=strict)
    context.submission = Submission(merged.values, None, merged.unedited, merged.conflicts)
    if merged.conflicts:
        raise Conflict(
            "Nothing was saved, because this was changed elsewhere after you opened it. "
            "Compare the values, then send the form again to save it as it stands below."
        )


async def _render_screen(
    context: RequestContext, screen: Screen, path: dict[str, str], result: ActionResult
) -> Response:
    load_frame = partial(
        PageFrame.load, context, screen, sessions.get_form_token(context.services), result.notice
    )
    try:
        variables = await screen.view(context, **path)
    except WorkspaceRequiredError:
        return await render_template(
            "choose_workspace.html", 200, await load_frame(), context=context
        )
    except ZupflowError as error:
        return await _render_error_page(error, await load_frame())
    if isinstance(variables, Response):
        return variables
    status = context.submission.error.status if context.submission.error else 200
    variables |= {"context": context, **(result.variables or {})}
    response = await render_template(screen.template, status, await load_frame(), **variables)
    if result.notice:
        sessions.delete_cookie(response, "notice")
    return response


async def _render_error_page(
    error: Exception, frame: PageFrame | None = None, sign_out_token: str = ""
) -> Response:
    if isinstance(error, ZupflowError):
        status, message = (
            error.status,
            _NOT_FOUND_MESSAGE if error.status == 404 else describe_error(error),
        )
    elif isinstance(error, HTTPException) and error.code:
        status, message = error.code, error.description or error.name
    else:
        logs.log_crash("request.crashed", error, method=request.method, route=str(request.url_rule))
        status, message = 500, "The server's log has the details."
    title = _ERROR_TITLES.get(status, "That did not work")
    context = frame and frame.context
    return await render_template(
        "error.html",
        status,
        frame,
        context=context,
        title=title,
        message=message,
        sign_out_token=sign_out_token,
    )
