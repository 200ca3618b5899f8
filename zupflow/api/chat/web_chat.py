"""The web chat routes that browsers call, and the route that serves the widget."""

import hashlib
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from importlib.resources import files

from quart import Blueprint, Response, g, request

from zupflow.api.framework import sse
from zupflow.api.framework.downloads import build_download_response
from zupflow.api.framework.proxies import get_base_url
from zupflow.api.framework.routing import Routes
from zupflow.core.ag_ui.run_input import AgUiRunInput
from zupflow.core.chat.conversations import TranscriptQuery
from zupflow.core.chat.web_chat import (
    ChatSettings,
    ChatThread,
    ChatToken,
    Draft,
    HistoryQuery,
    NewVisitor,
    ShownMessage,
    StreamQuery,
    ThreadListQuery,
    ThreadQuery,
    TranscriptReset,
    VisitorDelivery,
    VisitorOpening,
    VisitorPress,
    VisitorText,
    VisitorUploadQuery,
)
from zupflow.core.errors import RateLimited
from zupflow.core.feedback import VisitorFeedback
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.core.records import Page
from zupflow.core.runs.records import ClientToolResult
from zupflow.services.ag_ui import visitor_threads
from zupflow.services.chat import web_chat, web_client_tools, web_files, web_stream
from zupflow.services.chat.web_chat import VisitorSession
from zupflow.services.context import Services
from zupflow.services.files.storage import Upload

CHAT = "/chat/{public_hash}"
MAX_STREAMS_PER_USER = 20
MAX_STREAMS_PER_ADDRESS = 200

_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID",
    "Access-Control-Max-Age": "600",
}

_open_stream_counts = Counter[str]()


class _ChatRoutes(Routes):
    """Resolves the connection before a body is read, and applies its `allowed_origins`."""

    def build_blueprint(self, services: Services) -> Blueprint:
        async def resolve_connection() -> None:
            public_hash = json_codec.sanitize_text((request.view_args or {})["public_hash"])
            g.resolved_connection = await web_chat.resolve_web_connection(services, public_hash)
            if request.origin in g.resolved_connection.connection.allowed_origins:
                g.allowed_origin = request.origin
                if request.method == "OPTIONS":  # Lets the page read the actual request's error.
                    return
            web_chat.check_chat_access(g.resolved_connection.connection, request.origin)

        blueprint = super().build_blueprint(services)
        blueprint.before_request(resolve_connection)
        blueprint.after_request(_add_response_headers)
        return blueprint


routes = _ChatRoutes("web chat")


@routes.options(f"{CHAT}/{{resource}}", role=None, status=204)
async def answer_chat_preflight() -> Response:
    """Respond to a CORS preflight request."""
    return Response(b"", 204, _PREFLIGHT_HEADERS)


@routes.options(f"{CHAT}/files/{{file_id}}", role=None, status=204)
async def answer_chat_file_preflight() -> Response:
    """Respond to the CORS preflight request for a download."""
    return await answer_chat_preflight()


@routes.get(f"{CHAT}/widget.js", role=None)
async def get_chat_widget() -> Response:
    """Return the chat widget's JavaScript."""
    script, etag = _load_widget()
    headers = {"Cache-Control": "max-age=300", "Cross-Origin-Resource-Policy": "cross-origin"}
    response = Response(script, content_type="text/javascript; charset=utf-8", headers=headers)
    response.set_etag(etag)
    await response.make_conditional(request)
    return response


@routes.post(f"{CHAT}/visitors", role=None, status=201)
async def create_anonymous_visitor(services: Services, body: NewVisitor) -> ChatToken:
    """Create an anonymous visitor's token, or renew the one sent. Requires `allow_anonymous`."""
    authorization = request.headers.get("authorization", "")
    return web_chat.create_anonymous_token(
        services, g.resolved_connection, authorization, body, get_base_url(services)
    )


@routes.get(f"{CHAT}/settings", role=None)
async def get_chat_settings(services: Services) -> ChatSettings:
    """Return the greeting, the suggested prompts and the features that the chat offers."""
    connection = _authenticate_visitor(services).resolved.connection
    return ChatSettings(
        greeting=connection.greeting,
        suggested_prompts=connection.suggested_prompts,
        has_opening_flow=bool(connection.opening_flow_id),
        allow_threads=connection.allow_threads,
        allow_uploads=connection.allow_uploads,
        allow_client_tools=connection.allow_client_tools,
    )


@routes.get(f"{CHAT}/threads", role=None)
async def list_visitor_threads(services: Services, query: ThreadListQuery) -> Page[ChatThread]:
    """List the conversations of the token's visitor, most recently active first."""
    session = _authenticate_visitor(services)
    store = services.stores.web_chat
    return await store.list_threads(session.resolved.scope, session.contact_id, query)


@routes.post(f"{CHAT}/openings", role=None)
async def send_visitor_opening(
    services: Services, body: VisitorOpening, query: ThreadQuery
) -> None:
    """Start the connection's opening flow. It has no effect if the conversation has messages."""
    await web_chat.receive_opening(services, _authenticate_visitor(services, query.thread), body)


@routes.get(f"{CHAT}/messages", role=None)
async def list_visitor_messages(services: Services, query: HistoryQuery) -> Page[ShownMessage]:
    """List the messages in the conversation of the token's visitor, newest first."""
    transcript_query = TranscriptQuery(cursor=query.cursor, limit=query.limit, order="newest")
    session = _authenticate_visitor(services, query.thread)
    return await web_chat.list_history(services, session, transcript_query)


@routes.post(f"{CHAT}/messages", role=None)
async def send_visitor_message(services: Services, body: VisitorText, query: ThreadQuery) -> None:
    """Send a message, which is stored before the response. A repeated `key` has no effect."""
    visitor_session = _authenticate_visitor(services, query.thread)
    if body.client_tools:
        await web_client_tools.validate_declaration(services, visitor_session, body.client_tools)
    await web_chat.receive_delivery(
        services, visitor_session, VisitorDelivery(visitor_session.visitor, text=body)
    )


@routes.post(f"{CHAT}/files", role=None, status=201)
async def upload_visitor_file(
    services: Services, query: VisitorUploadQuery, upload: Upload
) -> FileReference:
    """Store the request body as a file, whose id a message can name in `file_ids`."""
    session = _authenticate_visitor(services, query.thread)
    return (await web_files.upload_file(services, session, query.name, upload)).reference


@routes.get(f"{CHAT}/files/{{file_id}}", role=None)
async def download_visitor_file(services: Services, file_id: str) -> Response:
    """Download a file that the visitor has uploaded or has been sent."""
    session = _authenticate_visitor(services)
    file = await web_files.get_accessible_file(services, session, file_id)
    return await build_download_response(services, session.resolved.scope, file)


@routes.post(f"{CHAT}/presses", role=None)
async def send_visitor_press(services: Services, body: VisitorPress, query: ThreadQuery) -> None:
    """Send a button press, which is stored before the response. A repeated `key` has no effect."""
    visitor_session = _authenticate_visitor(services, query.thread)
    await web_chat.receive_delivery(
        services, visitor_session, VisitorDelivery(visitor_session.visitor, press=body)
    )


@routes.post(f"{CHAT}/feedback", role=None)
async def send_visitor_feedback(
    services: Services, body: VisitorFeedback, query: ThreadQuery
) -> None:
    """Rate an agent's answer in the conversation of the token's visitor."""
    await web_chat.receive_feedback(services, _authenticate_visitor(services, query.thread), body)


@routes.post(f"{CHAT}/tool-results", role=None)
async def send_visitor_tool_result(
    services: Services, body: ClientToolResult, query: ThreadQuery
) -> None:
    """Return the result of one of the `tool_calls` of the conversation's `state` event."""
    session = _authenticate_visitor(services, query.thread)
    await web_client_tools.submit_results(services, session, [body])


@routes.get(f"{CHAT}/events", role=None)
async def follow_visitor_conversation(services: Services, query: StreamQuery) -> Response:
    """Streams `message`, `draft`, `state` and `reset`. Resumes from `Last-Event-ID` or `after`."""
    visitor_session = _authenticate_visitor(services, query.thread)
    if last_event_id := request.headers.get("last-event-id"):
        query = json_codec.convert({"after": json_codec.sanitize_text(last_event_id)}, StreamQuery)
    _check_stream_limit(visitor_session)
    relay = sse.EventWriter().create_relay(_encode_batch)
    batches = web_stream.stream_conversation(
        services, visitor_session, request.origin, query.after, relay
    )
    frames = sse.encode_batches(batches, _encode_batch)
    return sse.build_response(_count_stream(visitor_session, frames))


@routes.post(f"{CHAT}/ag-ui", role=None)
async def run_visitor_ag_ui_thread(services: Services, body: AgUiRunInput) -> Response:
    """Continue the visitor's conversation `threadId`, and stream AG-UI 1.0 events."""
    allows_threads = g.resolved_connection.connection.allow_threads
    thread = visitor_threads.get_thread_name(body) if allows_threads else None
    session = _authenticate_visitor(services, thread)
    _check_stream_limit(session)
    batches = await visitor_threads.run_thread(services, session, request.origin, body)
    frames = sse.encode_batches(batches, sse.encode_data_batch)
    return sse.build_response(_count_stream(session, frames))


def _check_stream_limit(session: VisitorSession) -> None:
    stream_limit = MAX_STREAMS_PER_ADDRESS if session.visitor.is_anonymous else MAX_STREAMS_PER_USER
    if _open_stream_counts[session.rate_limit_key] >= stream_limit:
        raise RateLimited(
            f"This chat has reached the limit of {stream_limit} open streams. Close some pages.",
            retry_after=15,
        )


def _authenticate_visitor(services: Services, thread: str | None = None) -> VisitorSession:
    address = (request.scope.get("client") or ("",))[0]
    return web_chat.authenticate_visitor(
        services, g.resolved_connection, request.headers.get("authorization", ""), address, thread
    )


def _encode_batch(batch: list[web_stream.ChatStreamEvent]) -> bytes:
    return b"".join(map(_encode_frame, batch)) or sse.HEARTBEAT


async def _count_stream(
    session: VisitorSession, frames: AsyncGenerator[bytes, None]
) -> AsyncGenerator[bytes, None]:
    """Yield `frames`, and count them as one of the visitor's open streams meanwhile."""
    _open_stream_counts[session.rate_limit_key] += 1
    try:
        async with aclosing(frames):
            async for frame in frames:
                yield frame
    finally:
        _open_stream_counts[session.rate_limit_key] -= 1
        if not _open_stream_counts[session.rate_limit_key]:
            del _open_stream_counts[session.rate_limit_key]


def _encode_frame(update: web_stream.ChatStreamEvent) -> bytes:
    if isinstance(update, ShownMessage):
        return sse.encode_frame("message", update, update.id)
    if isinstance(update, TranscriptReset):
        return sse.encode_frame("reset", update)
    return sse.encode_frame("draft" if isinstance(update, Draft) else "state", update)


async def _add_response_headers(response: Response) -> Response:
    response.vary.add("Origin")
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers["X-Content-Type-Options"] = "nosniff"
    if origin := g.get("allowed_origin"):
        response.headers["Access-Control-Allow-Origin"] = origin
        response.headers["Access-Control-Expose-Headers"] = "Retry-After"
    return response


@cache
def _load_widget() -> tuple[str, str]:
    """Return the widget's bundle and its ETag."""
    script = (files("zupflow") / "widget" / "widget.bundle.js").read_text("utf-8")
    return script, hashlib.sha256(script.encode()).hexdigest()[:32]
