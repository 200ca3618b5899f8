"""Classification of provider error responses."""

import json

import pytest

from zupflow.adapters.models import failures
from zupflow.ports.outbound import OutboundError

SPEND_LIMIT_ERROR = {
    "type": "rate_limit_error",
    "details": {"error_code": "enforced_spend_limit_reached"},
}
BILLING_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "organization_usage_limit_exceeded",
    "api_key_spend_limit_exceeded",
)


def classify_response(status, error, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return failures.classify_error_response(
        status, headers, json.dumps({"error": error}).encode(), 0
    )


@pytest.mark.parametrize(
    ("status", "error", "code"),
    [
        *[(429, {"code": code}, "billing") for code in BILLING_CODES],
        (429, SPEND_LIMIT_ERROR, "billing"),
        (402, {"code": 402}, "billing"),
        (400, {"message": "You have reached your specified API usage limits."}, "billing"),
        (400, {"message": "Please pass a valid API key"}, "key_refused"),
        (403, {"type": "permission_error"}, "key_refused"),
        (403, {"code": 403, "message": "Your input was flagged."}, "invalid_turn"),
        (400, {"code": 400, "message": "a/b is not a valid model ID"}, "unknown_model"),
        (404, 'model "llama" not found, try pulling it first', "unknown_model"),
        (404, {"message": "Not Found"}, "provider_error"),
        (400, {"code": "context_length_exceeded"}, "context_too_long"),
        (400, {"message": "prompt is too long: 250000 tokens"}, "context_too_long"),
        (400, {"type": "exceed_context_size_error"}, "context_too_long"),
        (400, {"metadata": {"error_type": "context_length_exceeded"}}, "context_too_long"),
        (413, None, "context_too_long"),
        (400, {"message": "Unsupported value", "param": "reasoning_effort"}, "invalid_turn"),
        (302, None, "provider_error"),
    ],
)
def test_permanent_errors_map_to_failure_codes(status, error, code):
    failure = classify_response(status, error)
    assert (failure.code, failure.transient) == (code, False)


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 529])
def test_retryable_statuses_are_transient(status):
    failure = failures.classify_error_response(status, {}, b"<html>Try later</html>", 0)
    assert failure.transient
    assert "html" not in failure.message
    assert not classify_response(status, {}, x_should_retry="false").transient


def test_billing_error_is_transient_only_for_402_with_retry_after():
    assert classify_response(402, {"code": 402}, retry_after="5").transient
    assert not classify_response(
        429, SPEND_LIMIT_ERROR, retry_after="5", x_should_retry="true"
    ).transient


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry_after": "7"}, 7),
        ({"retry_after": "7", "retry_after_ms": "1500"}, 1.5),
        ({"retry_after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 60),
        *[({"retry_after": text}, None) for text in ("soon", "nan", "inf", "-1", "")],
    ],
)
def test_retry_after_headers_are_parsed(headers, seconds):
    assert classify_response(429, {}, **headers).retry_after == seconds


def test_gemini_error_list_is_unwrapped():
    body = b'[{"error": {"code": 404, "message": "models/x is not found"}}]'
    assert failures.classify_error_response(404, {}, body, 0).code == "unknown_model"


def test_account_details_are_redacted_from_error_message():
    assert (
        "sk-" not in classify_response(401, {"message": "Incorrect API key: sk-ab***wxyz"}).message
    )
    assert (
        "org-7" not in classify_response(429, {"message": "Rate limit reached for org-7"}).message
    )


@pytest.mark.parametrize(("failure", "transient"), [("refused", False), ("connect", True)])
def test_connect_error_is_transient_and_blocked_address_is_not(failure, transient):
    assert (
        failures.classify_outbound_error(OutboundError(failure, "No.", sent=False)).transient
        == transient
    )


@pytest.mark.parametrize("status", [413, 429])
def test_request_over_token_rate_limit_is_redacted_context_overflow(status):
    message = "Request too large for gpt-4o in organization org-7 on tokens per min (TPM)"
    error = classify_response(status, {"code": "rate_limit_exceeded", "message": message})
    assert (error.code, error.transient) == ("context_too_long", False)
    assert "tokens per minute" in error.message and "org-7" not in error.message
