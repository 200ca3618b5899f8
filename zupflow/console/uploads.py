"""The routes to which the Console's scripts upload a file."""

from collections.abc import Awaitable, Callable

from quart import Response, request

from zupflow.api import files
from zupflow.api.chat import segments
from zupflow.api.framework.routing import build_json_response
from zupflow.api.framework.uploads import read_upload
from zupflow.console import sessions
from zupflow.console.request_context import RequestContext
from zupflow.core.errors import ZupflowError
from zupflow.core.formats import json_codec
from zupflow.services.context import Services
from zupflow.services.files.storage import Upload

_UploadAction = Callable[[RequestContext, Upload], Awaitable[Response]]


async def _store_file(context: RequestContext, upload: Upload) -> Response:
    """Store `upload` as the file `name`. With `shared`, the file is the environment's."""
    file = await context.call(
        files.upload_file,
        within=context.scope.shared if context.args.get("shared") else None,
        query={"name": context.args.get("name", ""), "user": context.args.get("user")},
        upload=upload,
    )
    return build_json_response(file, 201)


async def _import_contacts(context: RequestContext, upload: Upload) -> Response:
    result = await context.call(segments.import_contacts, query=context.args, upload=upload)
    return build_json_response(result)


UPLOAD_ACTIONS: dict[str, _UploadAction] = {
    "files": _store_file,
    "contact-imports": _import_contacts,
}
"""The action for each path."""


async def receive_upload(services: Services, action: _UploadAction, scope_segment: str) -> Response:
    """Pass the request body to `action`, and respond with its result or with an `error`.

    The header `X-Form-Token` has the CSRF token.
    """
    try:
        user = await sessions.authenticate_user(services)
        sessions.check_form_token(services, request.headers.get("x-form-token", ""))
        segment = json_codec.sanitize_text(scope_segment)
        context = await RequestContext.create_authorized(services, user, segment)
        return await action(context, read_upload(request))
    except ZupflowError as error:
        return build_json_response({"error": error.message, "fields": error.fields}, error.status)
