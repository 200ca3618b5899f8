"""HTTP requests to a provider's API, with failures translated to `ChannelError`."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar
from urllib.parse import urljoin

from zupflow.core.chat.channels import ChannelError, Failure
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import MAX_FILE_BYTES
from zupflow.core.formats import json_codec
from zupflow.core.retry_after import parse_retry_after
from zupflow.ports.outbound import (
    Credential,
    OutboundError,
    OutboundHttp,
    Request,
    Response,
    Stream,
)

T = TypeVar("T")

REQUEST_TIMEOUT_SECONDS = 20
TRANSFER_TIMEOUT_SECONDS = 120  # for a file
_MAX_REDIRECTS = 3
_DEFAULT_RETRY_AFTER_SECONDS, _MAX_RETRY_AFTER_SECONDS = 5, 3600
_BLOCKED_RETRY_AFTER_SECONDS = 60  # An outbound rule that blocks a request rarely changes.


async def fetch_response(outbound: OutboundHttp, request: Request) -> Response:
    """Send `request` and return any response. A network error raises `ChannelError`."""
    try:
        return await outbound.send(request)
    except OutboundError as error:
        raise _convert_outbound_error(error) from None


async def send_request(outbound: OutboundHttp, request: Request) -> Response:
    """Send `request` and return the response. A network error or a 5xx raises `ChannelError`."""
    response = await fetch_response(outbound, request)
    if response.status >= 500:  # The request may have taken effect before the failure.
        raise ChannelError("lost", f"The provider responded with HTTP {response.status}.")
    return response


@asynccontextmanager
async def open_download(
    outbound: OutboundHttp, url: str, credential: Credential | None
) -> AsyncIterator[Stream]:
    """Yield the response to a GET of the file at `url`. A network error raises `ChannelError`."""
    request = Request(
        "GET",
        url,
        credential=credential,
        timeout=TRANSFER_TIMEOUT_SECONDS,
        idle_timeout=REQUEST_TIMEOUT_SECONDS,
        max_bytes=MAX_FILE_BYTES,
    )
    try:
        async with outbound.stream(request) as response:
            yield response
    except OutboundError as error:
        if error.failure == "too_large":
            raise ChannelError("rejected", error.message) from None
        raise _convert_outbound_error(error) from None


@asynccontextmanager
async def open_redirected_download(
    outbound: OutboundHttp, url: str, token: str, is_trusted: Callable[[str], bool]
) -> AsyncIterator[Stream]:
    """Like `open_download`, but follow redirects and require the status 200.

    A redirect may lead to another host, so `token` is sent only to a URL that `is_trusted`.
    """
    for _ in range(_MAX_REDIRECTS + 1):
        credential = Credential(token) if is_trusted(url) else None
        async with open_download(outbound, url, credential) as response:
            if not (300 <= response.status < 400 and "location" in response.headers):
                check_download_status(response)
                yield response
                return
            url = urljoin(url, response.headers["location"])
    raise ChannelError("rejected", f"The download redirected over {_MAX_REDIRECTS} times.")


def check_download_status(response: Stream) -> None:
    """Raise `ChannelError` unless `response` has the status 200."""
    if (status := response.status) != 200:
        failure: Failure = "unavailable" if status == 429 or status >= 500 else "rejected"
        raise ChannelError(failure, f"The download failed with HTTP {status}.")


def _convert_outbound_error(error: OutboundError) -> ChannelError:
    retry_delay = _BLOCKED_RETRY_AFTER_SECONDS if error.failure == "refused" else 0
    failure: Failure = "lost" if error.sent else "unavailable"
    return ChannelError(failure, error.message, retry_after=retry_delay)


def parse_response(response: Response, model_type: type[T]) -> T:
    """Decode `response` as `model_type`, or raise `ChannelError` according to its status."""
    try:
        return json_codec.decode(response.body, model_type)
    except ValidationError:
        if response.status == 429:
            raise build_rate_limit_error(response) from None
        error_message = f"The provider's response (HTTP {response.status}) could not be parsed."
        raise ChannelError(
            "lost" if response.status < 300 else "unavailable", error_message
        ) from None


def build_rate_limit_error(response: Response, seconds: float | None = None) -> ChannelError:
    """Return a `rate_limited` error with a delay of `seconds`, or else that of Retry-After."""
    requested_delay = seconds or parse_retry_after(response.headers)
    retry_delay = _DEFAULT_RETRY_AFTER_SECONDS if requested_delay is None else requested_delay
    return ChannelError(
        "rate_limited",
        "The provider's rate limit was exceeded.",
        retry_after=min(retry_delay, _MAX_RETRY_AFTER_SECONDS),
    )
