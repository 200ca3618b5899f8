"""Classification of a REST API's responses. An ambiguous one means the call may have run."""

import base64
from contextlib import suppress
from email.message import Message

from zupflow.core.errors import ValidationError
from zupflow.core.files.records import InlineFile
from zupflow.core.formats import json_codec
from zupflow.core.tools.outcomes import NotExecuted, Outcome, OutcomeLost, ToolResult
from zupflow.ports.outbound import Response

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_MAX_ERROR_CHARACTERS = 4000
_MAX_PARSED_BYTES = 1024 * 1024
_TEXT_TYPE_WORDS = ("text/", "json", "xml", "yaml", "javascript", "urlencoded")


def classify_response(
    app_name: str, method: str, response: Response, *, has_credential: bool
) -> Outcome:
    """Return the outcome of a call with the HTTP `method` that got `response`."""
    status, challenge = response.status, response.headers.get("www-authenticate")
    needs_scope = status == 403 and "insufficient_scope" in (challenge or "")
    if has_credential and (status == 401 or needs_scope):
        reason = f"{app_name} refused the credential (HTTP {status})."
        return NotExecuted(reason, unauthorized=True, challenge=challenge)
    if status >= 500:
        return OutcomeLost(f"{app_name} answered HTTP {status}.")
    if status >= 400:
        retry_after = response.headers.get("retry-after")
        heading = f"HTTP {status}" + (f" (Retry-After: {retry_after})" if retry_after else "")
        text = (_decode_text(response) or "")[:_MAX_ERROR_CHARACTERS]
        return ToolResult(f"{heading}: {text}" if text else heading, is_error=True)
    if status < 300 or status in (303, 304):
        return _build_result(response)
    reason = f"{app_name} redirected (HTTP {status}), and redirects are not followed."
    if status in (307, 308) or method in _SAFE_METHODS:
        return NotExecuted(f"{reason} Check the app's base_url.", transient=False)
    return OutcomeLost(reason)  # Many servers answer 302 after they have acted.


def _build_result(response: Response) -> ToolResult:
    text = _decode_text(response)
    if text is None:
        return ToolResult("", inline_files=(_build_file(response),))
    if not text.strip():
        location = response.headers.get("location")
        return ToolResult(f"HTTP {response.status}" + (f"\nLocation: {location}" * bool(location)))
    link = response.headers.get("link", "")
    if "next" not in link:
        return ToolResult(text)
    structured = None  # A flow reads this, and not the text with its suffix.
    with suppress(ValidationError):
        if len(response.body) <= _MAX_PARSED_BYTES:
            structured = json_codec.decode(response.body, object)
    return ToolResult(f"{text}\nLink: {link}", structured=structured)


def _build_file(response: Response) -> InlineFile:
    header = Message()
    header["content-disposition"] = response.headers.get("content-disposition", "")
    media_type = response.headers.get("content-type", "")
    return InlineFile(header.get_filename(""), media_type, base64.b64encode(response.body).decode())


def _decode_text(response: Response) -> str | None:
    """Return the body of `response` as text, or None if it is binary."""
    header = Message()
    header["content-type"] = content_type = response.headers.get("content-type", "")
    media_type = content_type.lower().partition(";")[0]
    is_text = any(word in media_type for word in _TEXT_TYPE_WORDS) and "office" not in media_type
    if not is_text and (media_type == "application/pdf" or b"\0" in response.body):
        return None
    for charset in (header.get_content_charset("utf-8"), "utf-8"):
        with suppress(LookupError, ValueError):
            text = response.body.decode(charset, "replace" if is_text else "strict")
            return json_codec.sanitize_text(text).removeprefix("\ufeff")
    return None
