"""The `http` and `tool` nodes, which call an external system and wait for its response."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from msgspec import Meta

from zupflow.core.errors import ValidationError
from zupflow.core.flows.fields import (
    Config,
    Duration,
    FieldError,
    HeaderName,
    Hint,
    Text,
    UrlTemplate,
    Value,
    Variable,
)
from zupflow.core.flows.handlers import (
    CallHttp,
    CallTool,
    Context,
    Event,
    Finished,
    NodeHandler,
    Problem,
    Result,
    Wait,
    build_changes,
)
from zupflow.core.formats import escaping, json_codec
from zupflow.core.records import Key, Name

DEFAULT_RETRIES = 2
JOB_TIMEOUT_SECONDS = 3600  # for a node whose job never reports a result
NON_IDEMPOTENT_METHODS = ("POST", "PATCH")
_MAX_HTTP_TIMEOUT_SECONDS = 120
_SECRET_HEADERS = ("authorization", "proxy-authorization", "x-api-key")
_MANAGED_HEADERS = ("host", "content-length", "transfer-encoding", "connection")


def parse_json_or_text(text: str) -> Any:
    """Return `text` decoded as JSON, or as a sanitized string if it is invalid or too deep."""
    try:
        value = json_codec.decode(text.encode(), object)
    except ValidationError:
        return json_codec.sanitize_text(text)
    return json_codec.sanitize_text(text) if json_codec.is_too_deep([[[value]]]) else value


class HttpConfig(Config, frozen=True):
    url: Annotated[UrlTemplate, Hint("URL")]
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"] | None,
        Hint(help="By default, GET, or POST if there is a body."),
    ] = None
    query: Annotated[dict[str, Text], Hint("Query parameters")] = {}
    headers: Annotated[dict[HeaderName, Text], Hint(advanced=True)] = {}
    json: Annotated[Value | None, Hint("JSON body")] = None
    form: Annotated[dict[str, Text], Hint("Form fields", advanced=True)] = {}
    credential: Annotated[
        Key | None, Hint(help="Add one in the flow's settings.", picker="credential")
    ] = None
    timeout: Annotated[Duration, Hint(advanced=True)] = Duration(15)
    retries: Annotated[int | None, Meta(ge=0, le=5), Hint(advanced=True)] = None
    variable: Annotated[
        Variable | None, Hint("Save the response in", "It has a status and a body.")
    ] = None

    def faults(self) -> Iterator[FieldError]:
        if self.json and self.form:
            yield "form", "Send either json or form."
        if self.method == "GET" and (self.json or self.form):
            yield "method", "A GET has no body. Use query, or another method."
        if self.timeout > _MAX_HTTP_TIMEOUT_SECONDS:
            yield "timeout", f"The timeout must be at most {_MAX_HTTP_TIMEOUT_SECONDS} seconds."
        for name, text in self.headers.items():
            if name.lower() in _MANAGED_HEADERS:
                yield f"headers.{name}", "Zupflow sets this header. Remove it."
            if name.lower() in _SECRET_HEADERS and not text.versions()[0].names:
                yield (
                    f"headers.{name}",
                    "A flow definition must not contain a secret. Use `credential`.",
                )


class HttpNode(NodeHandler[HttpConfig]):
    """Sends an HTTP request. A non-2xx status exits by `error`."""

    name, config = "http", HttpConfig
    title, category = "HTTP request", "Integrations"

    def enter(self, config: HttpConfig, context: Context) -> Result:
        def encode_fields(fields: dict[str, Text]) -> str:
            return urlencode({name: context.text(text) for name, text in fields.items()})

        url, body, headers = context.address(config.url).partition("#")[0], "", {}
        if config.query:
            url += ("&" if "?" in url else "?") + encode_fields(config.query)
        if config.json:
            body = json_codec.encode(context.value(config.json))
            headers["content-type"] = "application/json"
        elif config.form:
            body = encode_fields(config.form)
            headers["content-type"] = "application/x-www-form-urlencoded"
        headers["idempotency-key"] = context.token
        for name, text in config.headers.items():
            headers[name.lower()] = escaping.escape_header(context.text(text).strip())
        method = config.method or ("POST" if body else "GET")
        call = CallHttp(
            method,
            url,
            headers,
            body,
            config.credential,
            timeout=float(config.timeout),
            retries=DEFAULT_RETRIES if config.retries is None else config.retries,
            repeatable=config.retries is not None or method not in NON_IDEMPOTENT_METHODS,
        )
        return Result(Wait("http", JOB_TIMEOUT_SECONDS), effects=[call], note=f"{method} {url}")

    def resume(self, config: HttpConfig, context: Context, event: Event, memo: Any) -> Result:
        if not isinstance(event, Finished):
            return Result.failed(Problem("timeout", "The call did not finish within an hour."))
        changes = build_changes(config.variable, event.output)
        if event.problem:
            return Result.failed(event.problem, changes)
        status = event.output["status"]
        if not 200 <= status < 300:
            return Result.failed(Problem("http_status", f"The server answered {status}."), changes)
        return Result(changes=changes, note=str(status))


class ToolConfig(Config, frozen=True):
    app: Annotated[Key, Hint(picker="app")]
    tool: Annotated[Name, Hint(picker="tool")]
    arguments: Annotated[dict[str, Value], Hint(picker="tool_arguments")] = {}
    variable: Annotated[Variable | None, Hint("Save the result in")] = None


class ToolNode(NodeHandler[ToolConfig]):
    """Calls one tool and stores its result."""

    name, config = "tool", ToolConfig
    title, category = "Tool", "Integrations"

    def enter(self, config: ToolConfig, context: Context) -> Result:
        call = CallTool(config.app, config.tool, context.values(config.arguments))
        return Result(Wait("run"), effects=[call], note=f"{config.app}/{config.tool}")

    def resume(self, config: ToolConfig, context: Context, event: Event, memo: Any) -> Result:
        assert isinstance(event, Finished)
        if event.problem:
            return Result.failed(event.problem)
        return Result(changes=build_changes(config.variable, parse_json_or_text(event.output)))
