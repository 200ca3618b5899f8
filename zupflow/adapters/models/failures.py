"""Classification of provider-specific errors into `ProviderError`s."""

import re
from collections.abc import Mapping
from typing import Any

from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.formats.json_codec import as_object
from zupflow.core.retry_after import parse_retry_after
from zupflow.ports.models import FailureCode, ProviderError
from zupflow.ports.outbound import OutboundError

_MAX_QUOTED_CHARACTERS = 500
_BILLING_LABEL_PATTERN = re.compile(
    "insufficient_quota|credit_balance_exhausted|billing_|usage_limit_exceeded|spend_limit"
    "|payment_required"
)
_BILLING_TEXT_PATTERN = re.compile("credit balance|usage limits?|spend(ing)? limit", re.IGNORECASE)
_INVALID_KEY_PATTERN = re.compile(
    "invalid_api_key|valid api key|api key (not valid|expired)", re.IGNORECASE
)
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model_not_found|not a valid model|(invalid|unknown) model|^model: "
    r"|model.{0,250}(not found|does not exist)|no endpoints found for",
    re.IGNORECASE,
)
_CONTEXT_TOO_LONG_PATTERN = re.compile(
    "context[_ ](length|window|size|limit)|prompt is too long|request_too_large"
    "|maximum number of tokens|maximum (prompt|model|allowed input) length|input is too long"
    "|reduce the length of the messages|range of input length|model token limit"
    "|input token count|`inputs` (tokens|must have less)",
    re.IGNORECASE,
)
# OpenAI's 429 for one request above the account's tokens per minute, which no wait resolves.
_EXCEEDS_RATE_LIMIT = re.compile("request too large for", re.IGNORECASE)
# Groq's codes for model output that it could not parse. It reports them with status 400.
_GENERATION_FAILED_PATTERN = re.compile("tool_use_failed|output_parse_failed|json_validate_failed")
# An error inside a stream has no status of its own.
_STATUS_BY_LABEL = {
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "rate_limit": 429,
    "invalid_": 400,
    "context_length": 400,
    "_policy": 400,
}
_ERROR_MESSAGES: dict[FailureCode, str] = {
    "key_refused": "The provider refused the key. Give the model connection a valid api_key.",
    "billing": "The provider's account is out of credit or over its spending limit.",
    "rate_limited": "The provider's rate limit was reached.",
    "unknown_model": "The provider does not serve this model. Check the model's name.",
    "context_too_long": "The request is too long for the model. Shorten the input or the agent's "
    "instructions, grant fewer tools, or lower the model's max_output_tokens.",
    "invalid_turn": "The provider refused the request.",
    "provider_error": "The provider failed.",
}
# Their text names the account or part of the key, which a run's caller must not see.
_REDACTED_CODES = frozenset({"key_refused", "billing", "rate_limited"})


class ProviderErrorBody:
    """The labels, text and code extracted from a provider's `error` value."""

    def __init__(self, error: Any) -> None:
        fields = as_object(error) or {"message": error}
        metadata = as_object(fields.get("metadata"))
        labels = (
            *(fields.get("type"), fields.get("code"), metadata.get("error_type")),
            as_object(fields.get("details")).get("error_code"),
        )
        texts = (fields.get("message") or fields.get("detail"), metadata.get("raw"))
        self.labels = " ".join(label for label in labels if isinstance(label, str))[:500]
        self.text = " ".join(str(text) for text in texts if text)[:4000]
        if fields.get("param"):  # first, so that it is not cut off a long message
            self.text = f"({str(fields['param'])[:200]}) {self.text}"
        self.code = fields.get("code")

    @property
    def implied_status(self) -> int:
        """The HTTP status that the error's code or labels imply, or else 500."""
        if isinstance(self.code, int) and 400 <= self.code < 600:
            return self.code
        return next(
            (status for label, status in _STATUS_BY_LABEL.items() if label in self.labels), 500
        )


def classify_error_response(
    status: int, headers: Mapping[str, str], body: bytes, now: float
) -> ProviderError:
    """Return the error for a response with a failure `status`. `now` resolves `Retry-After`."""
    try:
        document: Any = json_codec.decode(body, object)
    except ValidationError:
        document = {}  # such as a proxy's HTML page
    if isinstance(document, list) and document:
        document = document[0]  # Gemini
    error = _classify_error(status, ProviderErrorBody(as_object(document).get("error") or document))
    error.retry_after = parse_retry_after(headers, now)
    if status == 402:
        error.transient = error.retry_after is not None  # OpenRouter, while credit is reserved
    elif "x-should-retry" in headers and error.code != "billing" and not error.generation_failed:
        error.transient = headers["x-should-retry"] == "true"
    return error


def classify_error_payload(error: Any) -> ProviderError:
    """Return the error for an `error` value inside a response with status 200."""
    error_body = ProviderErrorBody(error)
    return _classify_error(error_body.implied_status, error_body)


def classify_outbound_error(error: OutboundError) -> ProviderError:
    """Return the provider error for the transport failure `error`."""
    message = f"The call to the provider failed. {error.message}"
    code: FailureCode = "model_unavailable" if error.failure == "refused" else "provider_error"
    is_permanent = error.failure in ("refused", "tls", "too_large")
    return ProviderError(code, message, transient=not is_permanent)


def build_invalid_response_error(reason: str, *, transient: bool = True) -> ProviderError:
    """Return the error for a response that is unusable for `reason`."""
    message = f"The provider's answer cannot be used. {reason}"
    return ProviderError("provider_error", message, transient=transient, generation_failed=True)


def _classify_error(status: int, error_body: ProviderErrorBody) -> ProviderError:
    if _GENERATION_FAILED_PATTERN.search(error_body.labels):
        return build_invalid_response_error(f"It said: {error_body.text[:_MAX_QUOTED_CHARACTERS]}")
    code = _get_failure_code(status, error_body)
    message = _ERROR_MESSAGES[code]
    if code == "provider_error":
        hint = " Check the connection's base_url." if status < 400 or status in (404, 405) else ""
        message = f"The provider failed with status {status}.{hint}"
    if code == "context_too_long" and _EXCEEDS_RATE_LIMIT.search(error_body.text):
        # Its text names the account, so it is not quoted.
        message += " It exceeds the tokens per minute that the provider's account allows."
    elif error_body.text and code not in _REDACTED_CODES:
        message += f" It said: {error_body.text[:_MAX_QUOTED_CHARACTERS]}"
    is_retryable_status = status in (408, 409, 429) or status >= 500
    transient = is_retryable_status and code in ("rate_limited", "provider_error")
    return ProviderError(code, message, transient=transient)


def _get_failure_code(status: int, error_body: ProviderErrorBody) -> FailureCode:
    error_text = f"{error_body.text} {error_body.labels}"
    if status == 402 or _BILLING_LABEL_PATTERN.search(error_body.labels):
        return "billing"
    if status == 429:
        return "context_too_long" if _EXCEEDS_RATE_LIMIT.search(error_text) else "rate_limited"
    if status == 401 or (status == 400 and _INVALID_KEY_PATTERN.search(error_text)):
        return "key_refused"
    if status == 400 and _BILLING_TEXT_PATTERN.search(error_text):
        return "billing"
    if status in (400, 403, 404) and _UNKNOWN_MODEL_PATTERN.search(error_text):
        return "unknown_model"
    if status == 413 or (
        status in (400, 422, 500) and _CONTEXT_TOO_LONG_PATTERN.search(error_text)
    ):
        return "context_too_long"
    if status == 403:  # OpenRouter's, with a number for a code, is also for flagged content.
        return "invalid_turn" if error_body.code == 403 else "key_refused"
    return "invalid_turn" if status in (400, 422) else "provider_error"
