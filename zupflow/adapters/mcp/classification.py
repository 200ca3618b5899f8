"""Classification of MCP responses. Any ambiguous failure counts as a call that may have run."""

from zupflow.adapters.mcp import messages
from zupflow.adapters.mcp.transport import McpHandshake, McpResponse
from zupflow.core.retry_after import is_transient_status
from zupflow.core.tools.outcomes import NotExecuted, Outcome, OutcomeLost, ToolResult
from zupflow.ports.outbound import OutboundError
from zupflow.ports.tools import ToolServerError

# Statuses that reject a request without executing it.
_NOT_EXECUTED_STATUSES = {307, 308, 400, 403, 404, 405, 406, 411, 413, 414, 415, 421, 429, 431}


def is_handshake_stale(handshake: McpHandshake, response: McpResponse) -> bool:
    """Return whether `response` rejects the session or version of `handshake` before dispatch."""
    if response.status == 404:
        return bool(handshake.session_id) and not response.has_matching_id
    if response.status != 400 or not response.error:
        return False
    return response.error.code == messages.UNSUPPORTED_VERSION or not response.has_matching_id


def is_header_mismatch(response: McpResponse) -> bool:
    """Return whether `response` rejects routing headers that do not match the request body."""
    return response.status == 400 and getattr(response.error, "code", 0) == messages.HEADER_MISMATCH


def classify_failed_call(app_name: str, response: McpResponse) -> Outcome:
    """Return the outcome of a `tools/call` whose `response` has no usable result."""
    challenge = response.headers.get("www-authenticate")
    needs_scope = response.status == 403 and "insufficient_scope" in (challenge or "")
    reason = _describe_failure(app_name, response)
    if response.status == 401 or needs_scope:
        return NotExecuted(reason, unauthorized=True, challenge=challenge)
    error = response.error
    if (
        error
        and response.has_matching_id
        and response.status < 500
        and error.code != messages.TIMED_OUT
    ):
        return ToolResult(f"{error.message or ''} (error {error.code})", is_error=True)
    if response.status in _NOT_EXECUTED_STATUSES:
        return NotExecuted(reason, transient=False)
    return OutcomeLost(reason)


def classify_error_response(app_name: str, response: McpResponse) -> ToolServerError:
    """Return the error for a failed `response` to any method other than `tools/call`."""
    unauthorized = response.status in (401, 403)
    return ToolServerError(
        _describe_failure(app_name, response),
        transient=is_transient_status(response.status) or response.status < 300,
        unauthorized=unauthorized,
        challenge=response.headers.get("www-authenticate") if unauthorized else None,
    )


def classify_outbound_error(app_name: str, error: OutboundError) -> ToolServerError:
    """Return the error for the transport failure `error` in a request to `app_name`."""
    transient = error.failure not in ("refused", "too_large")
    return ToolServerError(f"{app_name} could not be reached. {error.message}", transient=transient)


def _describe_failure(app_name: str, response: McpResponse) -> str:
    """Describe `response` without quoting the server, since reasons are stored and displayed."""
    status = response.status
    if status in (401, 403):
        return f"{app_name} refused the credential (HTTP {status})."
    if 300 <= status < 400:
        return f"{app_name} redirected. Set mcp_url to the final URL, with any trailing /."
    if response.error:
        return f"{app_name} answered with error {response.error.code} (HTTP {status})."
    if status in (404, 405):
        return (
            f"{app_name} answered HTTP {status}. "
            "mcp_url must be a Streamable HTTP endpoint, such as /mcp."
        )
    if status >= 400:
        return f"{app_name} answered HTTP {status}."
    return f"{app_name} sent no answer that could be read as MCP."
