"""Template rendering, static files and security headers."""

import hashlib
import re
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

import jinja2
import trio
from quart import Response, request
from werkzeug.local import LocalProxy

from zupflow.console import formats
from zupflow.console.request_context import ROOT_PATH
from zupflow.core.errors import NotFound

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MIME_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_TEMPLATE_NAME = re.compile(r'"(\w+\.html)"')

_compiled_names: set[str] = set()
# `frame` is a template global, so that Jinja evaluates each macro file once and not per page.
_frame = ContextVar[Any]("frame")


@cache
def _load_static_files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}


@cache
def _build_static_url(name: str) -> str:
    return (
        f"{ROOT_PATH}/static/{name}?v={hashlib.sha256(_load_static_files()[name]).hexdigest()[:10]}"
    )


async def serve_static_file(name: str) -> Response:
    """Return the static file `name` with immutable caching, or raise `NotFound`."""
    if name not in _load_static_files():
        raise NotFound("file")
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(
        _load_static_files()[name], headers=headers, mimetype=_MIME_TYPES[PurePath(name).suffix]
    )


def _build_current_page_url(**changes: object) -> str:
    """Return the current URL with `changes` applied to its query, and without its cursor."""
    query = request.args.to_dict() | {"cursor": None} | changes
    return f"{request.path}?{urlencode({name: value for name, value in query.items() if value})}"


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(formats.FILTERS)
    environment.globals.update(
        frame=LocalProxy(_frame),
        request=request,
        static=_build_static_url,
        this_page=_build_current_page_url,
    )
    return environment


def _compile_templates(root_name: str) -> None:
    """Compile the template `root_name`, and those that it extends, imports or includes."""
    names = [root_name]
    for name in names:
        _get_environment().get_template(name)
        source = (files(__package__) / "templates" / name).read_text("utf-8")
        names += set(_TEMPLATE_NAME.findall(source)).difference(names)
    _compiled_names.update(names)


async def render_template(
    template: str, status: int = 200, frame: object = None, /, **variables: Any
) -> Response:
    """Return a response with `status` that renders `template` with `frame` and `variables`."""
    if template not in _compiled_names:  # Compiling a page can take a quarter of a second.
        await trio.to_thread.run_sync(_compile_templates, template)
    _frame.set(frame)
    html = _get_environment().get_template(template).render(variables)
    return Response(html, status, mimetype="text/html")


def build_redirect(url: str) -> Response:
    """Return a 303 response that redirects to `url`."""
    return Response("", 303, {"Location": url})


async def add_security_headers(response: Response) -> Response:
    """Add the security headers to `response`, and `no-store` unless it sets `Cache-Control`."""
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
