"""Requests to a model provider whose responses are not streamed."""

from zupflow.adapters.models import failures
from zupflow.ports.clock import Clock
from zupflow.ports.outbound import OutboundError, OutboundHttp, Request


async def fetch_response_body(outbound: OutboundHttp, clock: Clock, request: Request) -> bytes:
    """Send `request`, and return the body of a 200 response. Raises `ProviderError` otherwise."""
    try:
        response = await outbound.send(request)
    except OutboundError as error:
        raise failures.classify_outbound_error(error) from None
    if response.status != 200:
        raise failures.classify_error_response(
            response.status, response.headers, response.body, clock.now()
        )
    return response.body
