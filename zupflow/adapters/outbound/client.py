"""An HTTP/1.1 client that enforces the outbound address rules."""

import functools
import re
import ssl
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, urlencode

import httpx
import trio

import zupflow
from zupflow.adapters.outbound.connections import OutboundConnection
from zupflow.adapters.outbound.dialing import Dialer, Resolver, build_blocked_address_error
from zupflow.adapters.outbound.pool import IdleConnectionPool
from zupflow.adapters.outbound.response import StreamingResponse
from zupflow.core.outbound import Origin, OutboundRules
from zupflow.ports.outbound import Credential, OutboundError, Request, Response
from zupflow.trace_context import current_trace

_CONNECT_TIMEOUT_SECONDS = 15
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_PATTERN = re.compile(r"[a-z0-9_.:-]{1,254}")
_CREDENTIAL_PLACEHOLDER = re.compile(r"\{credential\}|%7Bcredential%7D")
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9a-zA-Z]+")  # a method or a header's name
_TARGET = re.compile(r"[!-~]+")
_HEADER_VALUE = re.compile(r"(?![ \t])[^\0\n\v\f\r\ud800-\udfff]*(?<![ \t])")
_FORBIDDEN_CHARACTER_MESSAGE = "A header or credential holds a character that HTTP forbids."
_USER_AGENT = f"zupflow/{zupflow.__version__}"
# The caller cannot override the host or the message framing.
_RESERVED_HEADERS = frozenset({"host", "content-length", "transfer-encoding", "upgrade"})


class _ParsedUrl(NamedTuple):
    origin: Origin
    authority: str
    target: str


class SafeHttpClient:
    """`OutboundHttp` over HTTP/1.1.

    Args:
        allow: The operator's allowlist.
        public: Whether public HTTPS addresses are allowed too.
        resolve: Replaces the system's DNS resolver.
        tls: Replaces the default TLS context.
    """

    def __init__(
        self,
        allow: Iterable[str] = (),
        *,
        public: bool = True,
        resolve: Resolver | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._rules = OutboundRules(allow, public=public)
        self._dialer = Dialer(self._rules, resolve, tls)
        self._idle_pool = IdleConnectionPool()
        self._validate_url_cached = functools.lru_cache(1024)(self._validate_url)

    async def run(self) -> None:
        """Close expired idle connections until cancelled."""
        await self._idle_pool.run_expiry_loop()

    def check(self, url: str) -> None:
        self._validate_url_cached(url)

    async def send(self, request: Request) -> Response:
        async with self.stream(request) as response:
            return Response(response.status, response.headers, await response.read())

    def stream(self, request: Request) -> "_Exchange":
        return _Exchange(self, request)

    async def start_exchange(self, request: Request) -> StreamingResponse:
        """Send `request`, and return the response, which must be passed to `finish_exchange`."""
        deadline = trio.current_time() + request.timeout
        url = self._validate_url_cached(request.url)
        head = _encode_request_head(request, url)
        await trio.lowlevel.checkpoint_if_cancelled()
        connection = await self._acquire_connection(url.origin, request)
        try:
            response = StreamingResponse(connection, request, deadline)
            await response.send_request(head)
        except BaseException:
            connection.close()
            raise
        return response

    def finish_exchange(self, response: StreamingResponse) -> None:
        """Return the connection of `response` to the pool, or close it if it is not reusable."""
        if response.connection.is_reusable():
            self._idle_pool.release_connection(response.connection)
        else:
            response.connection.close()

    def _validate_url(self, text: str) -> _ParsedUrl:
        url = _parse_url(text)
        if not self._rules.is_possibly_allowed(url.origin):
            raise build_blocked_address_error(url.origin, self._rules)
        return url

    async def _acquire_connection(self, origin: Origin, request: Request) -> OutboundConnection:
        timeout = max(0, min(request.timeout, _CONNECT_TIMEOUT_SECONDS))
        if timeout:
            if connection := self._idle_pool.acquire_connection(origin, request.repeatable):
                return connection
            with trio.move_on_after(timeout):
                return OutboundConnection(origin, await self._dialer.open_socket(origin))
        message = f"{origin.host} could not be reached within {timeout:.0f} s."
        raise OutboundError("timeout", message, sent=False)


class _Exchange:
    """The context manager of one request. A class costs less than `asynccontextmanager`."""

    __slots__ = ("_client", "_request", "_response")

    def __init__(self, client: SafeHttpClient, request: Request) -> None:
        self._client, self._request = client, request

    async def __aenter__(self) -> StreamingResponse:
        self._response = await self._client.start_exchange(self._request)
        return self._response

    async def __aexit__(self, *exc_info: object) -> None:
        self._client.finish_exchange(self._response)


def _parse_url(text: str) -> _ParsedUrl:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    host = url.raw_host.decode().lower()
    port = _DEFAULT_PORTS.get(url.scheme, 0) if url.port is None else url.port
    if (
        url.scheme not in _DEFAULT_PORTS
        or not _HOST_PATTERN.fullmatch(host)
        or not 0 < port < 65536
    ):
        raise _build_invalid_request_error("Use a whole URL, such as https://example.com/path.")
    if url.userinfo:
        raise _build_invalid_request_error("Take the user name and password out of the URL.")
    return _ParsedUrl(Origin(url.scheme, host, port), url.netloc.decode(), url.raw_path.decode())


def _encode_request_head(request: Request, url: _ParsedUrl) -> bytes:
    headers = {"host": url.authority, "user-agent": _USER_AGENT, "accept-encoding": "identity"}
    if trace := current_trace.get():
        headers["traceparent"] = trace.format_traceparent()
    try:
        target, credential_headers = _place_credential(url.target, request.credential)
    except UnicodeError:
        raise _build_invalid_request_error(_FORBIDDEN_CHARACTER_MESSAGE) from None
    for name, value in (*request.headers.items(), *credential_headers):
        if not (_TOKEN.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise _build_invalid_request_error(_FORBIDDEN_CHARACTER_MESSAGE)
        if (name := name.lower()) not in _RESERVED_HEADERS:
            headers[name] = value
    if not (_TOKEN.fullmatch(request.method) and _TARGET.fullmatch(target)):
        raise _build_invalid_request_error(_FORBIDDEN_CHARACTER_MESSAGE)
    if request.body or request.method not in ("GET", "HEAD"):
        headers["content-length"] = str(len(request.body))
    header_lines = "\r\n".join(map(": ".join, headers.items()))
    return f"{request.method} {target} HTTP/1.1\r\n{header_lines}\r\n\r\n".encode()


def _place_credential(
    target: str, credential: Credential | None
) -> tuple[str, list[tuple[str, str]]]:
    """Return the request target and the additional headers, one of which carries `credential`."""
    if not credential:
        return target, []
    if credential.query_parameter:
        pair = urlencode({credential.query_parameter: credential.secret}, quote_via=quote)
        return target + ("&" if "?" in target else "?") + pair, []
    if credential.header:
        return target, [(credential.header, credential.prefix + credential.secret)]
    return _CREDENTIAL_PLACEHOLDER.sub(quote(credential.secret, safe=":"), target), []


def _build_invalid_request_error(error_message: str) -> OutboundError:
    return OutboundError("refused", error_message, sent=False)
