"""Request construction, retries and ETag tracking."""

import random
import re
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx
import msgspec

from zupflow.client.decoding import build_error, decode_response
from zupflow.client.modes import AsyncMode, BlockingMode
from zupflow.core.errors import NotFound, ValidationError, ZupflowError
from zupflow.core.jobs import compute_backoff
from zupflow.core.records import Json
from zupflow.core.tenancy.members import Me

PATH_PARAMETER = re.compile(r"\{\w+\}")

_RETRYABLE_STATUSES = frozenset({429, 502, 503, 504})
_MAX_RETRY_AFTER_SECONDS = 60


class Unreachable(ZupflowError):
    """No response was received. A write that raises this may or may not have been applied."""

    status, code = 503, "unreachable"


@dataclass(frozen=True)
class ClientSession:
    """The immutable configuration of a client or view, and the requests made with it."""

    mode: BlockingMode | AsyncMode
    url: str
    headers: dict[str, str] = field(repr=False)
    retries: int
    timeout: float
    organization_id: str | None
    workspace_id: str | None
    shared: bool = False  # use a route's `O` form if it also has a `W` form
    idempotency_key: str | None = None
    if_match: str | None = None
    etags: dict[str, str] | None = None  # by resource URL, oldest first; None records nothing
    identity_cache: dict[str, Me] = field(default_factory=dict)  # shared by all views of one client

    async def build_request(
        self, route: str, ids: Sequence[str], fields: Json, content: bytes | None = None
    ) -> httpx.Request:
        """Return the request for `route`, such as `GET O|W/agents/{id}`.

        `ids` fill the path parameters. `fields` are the query of a GET, a DELETE or a request with
        raw `content`, or else the body.
        """
        method, path = route.split()
        scope_prefix, separator, path_template = path.partition("/")
        segments = map(_encode_path_segment, ids)
        url = (
            self.url
            + await self._resolve_path_prefix(scope_prefix)
            + separator
            + PATH_PARAMETER.sub(lambda _: next(segments), path_template)
        )
        headers, query = dict(self.headers), None
        if method in ("GET", "DELETE") or content is not None:
            query = {name: value for name, value in fields.items() if value is not None}
        else:
            headers["Content-Type"], content = "application/json", msgspec.json.encode(fields)
        if method == "POST":
            headers["Idempotency-Key"] = self.idempotency_key or str(uuid.uuid4())
        if method != "GET" and (etag := self.if_match or self._find_etag(method, url)):
            headers["If-Match"] = etag
        return self.mode.http.build_request(
            method, url, params=query, headers=headers, content=content, timeout=self.timeout
        )

    async def fetch_body(
        self, route: str, ids: Sequence[str] = (), fields: Json | None = None
    ) -> bytes:
        """Send a request with retries, and return the response body. Raises `ZupflowError`."""
        return await self.send_with_retries(await self.build_request(route, ids, fields or {}))

    async def send_with_retries(self, request: httpx.Request) -> bytes:
        """Send `request` until it succeeds or must not be retried, and return the response body."""
        failure_count = 0
        while True:
            try:
                return b"".join([chunk async for chunk in self.stream_response(request)])
            except ZupflowError as error:
                if failure_count and request.method == "DELETE" and isinstance(error, NotFound):
                    return b""  # An earlier attempt, whose response was lost, deleted it.
                failure_count += 1
                await self.wait_before_retry(error, failure_count)

    async def stream_response(self, request: httpx.Request) -> AsyncGenerator[bytes, None]:
        """Send `request` once and yield the response body in chunks. Raises `ZupflowError`."""
        try:
            response = await self.mode.send_request(request)
            async with aclosing(self.mode.iterate_chunks(response)) as chunks:
                if not response.is_success:
                    raise build_error(response, b"".join([chunk async for chunk in chunks]))
                async for chunk in chunks:
                    yield chunk
            self._record_etag(request, response)
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(f"No response from {self.url} ({cause}). Is it running?") from error

    async def wait_before_retry(self, error: ZupflowError, failure_count: int) -> None:
        """Sleep before the next attempt, or raise `error` if it must not be retried."""
        retry_after = error.retry_after or 0
        if (
            error.status not in _RETRYABLE_STATUSES
            or failure_count > self.retries
            or retry_after > _MAX_RETRY_AFTER_SECONDS
        ):
            raise error
        backoff_seconds = compute_backoff(
            failure_count, random.random(), initial_seconds=0.25, max_seconds=8
        )
        await self.mode.sleep(max(retry_after, backoff_seconds))

    def _find_etag(self, method: str, url: str) -> str | None:
        if self.etags is None:
            return None
        etag = self.etags.get(_get_resource_url(method, httpx.URL(url)))
        if method == "PATCH" and not etag:
            raise ValidationError(
                f"Get {url} through this with_revision_checks() view before updating it."
            )
        return etag

    def _record_etag(self, request: httpx.Request, response: httpx.Response) -> None:
        if self.etags is not None and (url := _get_resource_url(request.method, request.url)):
            self.etags.pop(url, None)
            if etag := response.headers.get("etag"):
                self.etags[url] = etag

    async def _resolve_path_prefix(self, scope_prefix: str) -> str:
        if scope_prefix == "O" or (scope_prefix == "O|W" and self.shared):
            organization_id = self.organization_id or (await self._get_identity()).organization_id
            return f"/v1/organizations/{_encode_path_segment(organization_id)}"
        if not scope_prefix:
            return ""
        if self.workspace_id is not None:
            return f"/v1/workspaces/{_encode_path_segment(self.workspace_id)}"
        me = await self._get_identity()
        if not me.workspace_id or self.organization_id not in (None, me.organization_id):
            self.identity_cache.clear()
            raise ValidationError("There is no workspace to assume. Create one, or name one.")
        return f"/v1/workspaces/{me.workspace_id}"

    async def _get_identity(self) -> Me:
        if "me" not in self.identity_cache:
            self.identity_cache["me"] = decode_response(await self.fetch_body("GET /v1/me"), Me)
        return self.identity_cache["me"]


def _get_resource_url(method: str, url: httpx.URL) -> str:
    """Return the URL of the resource that a request reads or edits, or "" for any other POST."""
    path = str(url.copy_with(query=None))
    if method != "POST":
        return path
    return path.rpartition("/")[0] if path.endswith(("/publish", "/rollback")) else ""


def _encode_path_segment(value: object) -> str:
    """Encode `value` as one path segment, so that a malformed ID cannot address another route."""
    text = str(value)
    # A name may contain slashes, but no part that a proxy could resolve to another path.
    parts = text.split("/")
    is_unsafe = not parts[0] or any(part in (".", "..") for part in parts)
    if not isinstance(value, str | int) or is_unsafe:
        raise ValidationError(f"{text[:60]!r} is not an id.")
    return quote(text, safe="")
