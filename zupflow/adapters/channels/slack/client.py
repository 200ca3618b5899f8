"""A client for Slack's Web API, which reports most failures as HTTP 200 with `ok: false`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import urlencode

from msgspec import Struct

from zupflow.adapters.channels.common import exchange
from zupflow.core.chat.channels import ChannelError, Failure
from zupflow.core.formats import json_codec
from zupflow.core.records import Json
from zupflow.ports.outbound import Credential, OutboundHttp, Request

T = TypeVar("T")

_ERROR_CODES_BY_FAILURE: dict[Failure, str] = {
    "revoked": "invalid_auth not_authed token_revoked token_expired account_inactive "
    "invalid_refresh_token team_disabled",
    "blocked": "channel_not_found not_in_channel is_archived restricted_action user_disabled "
    "restricted_action_read_only_channel cannot_dm_bot messages_tab_disabled",
    "lost": "internal_error fatal_error",
    "unavailable": "service_unavailable request_timeout team_added_to_org org_login_required",
}
_FAILURE_BY_ERROR_CODE = {
    code: failure for failure, codes in _ERROR_CODES_BY_FAILURE.items() for code in codes.split()
}
_TOKEN_PATTERN = re.compile(r"[!-~]+")


class _SlackFieldError(Struct):
    message: str = ""
    pointer: str = ""


class SlackResponse(Struct):
    ok: bool
    error: str = ""
    needed: str = ""
    errors: list[_SlackFieldError | str] = []


class SlackError(ChannelError):
    """A response with `ok: false`. `code` is Slack's error code."""

    def __init__(self, slack_response: SlackResponse) -> None:
        details = [
            field_error
            if isinstance(field_error, str)
            else f"{field_error.pointer} {field_error.message}"
            for field_error in slack_response.errors
        ]
        details += (
            [f"the app needs the scope {slack_response.needed}"] if slack_response.needed else []
        )
        error_text = "; ".join((slack_response.error, *details))[:400]
        super().__init__(
            _FAILURE_BY_ERROR_CODE.get(slack_response.error, "rejected"),
            f"Slack says: {error_text}",
        )
        self.code = slack_response.error


@contextmanager
def suppress_slack_errors(*codes: str) -> Iterator[None]:
    """Suppress a `SlackError` whose code is one of `codes`."""
    try:
        yield
    except SlackError as error:
        if error.code not in codes:
            raise


class SlackClient:
    def __init__(self, outbound: OutboundHttp, api_url: str) -> None:
        self._outbound = outbound
        self.url = api_url.rstrip("/")

    async def post_form(
        self, token: str | Credential | None, method: str, fields: Json, model_type: type[T]
    ) -> T:
        """Call `method` with the non-empty `fields` as a form, and decode into `model_type`.

        Every method accepts a form, whereas read methods may ignore JSON. Raises `ChannelError`.
        """
        body = urlencode({name: value for name, value in fields.items() if value})
        return await self._call_api(
            token, method, "application/x-www-form-urlencoded", body, model_type
        )

    async def post_json(self, token: str, method: str, fields: Json, model_type: type[T]) -> T:
        """Like `post_form`, but send the `fields` that are not None as JSON."""
        body = json_codec.encode(
            {name: value for name, value in fields.items() if value is not None}
        )
        return await self._call_api(
            token, method, "application/json; charset=utf-8", body, model_type
        )

    async def _call_api(
        self,
        token: str | Credential | None,
        method: str,
        content_type: str,
        body: str,
        model_type: type[T],
    ) -> T:
        if isinstance(token, str) and not _TOKEN_PATTERN.fullmatch(token):
            raise SlackError(SlackResponse(False, "invalid_auth"))
        request = Request(
            "POST",
            f"{self.url}/{method}",
            {"content-type": content_type},
            body.encode(),
            Credential(token) if isinstance(token, str) else token,
            timeout=exchange.REQUEST_TIMEOUT_SECONDS,
            repeatable=method.startswith(("auth.", "conversations.", "users.")),
        )
        response = await exchange.send_request(self._outbound, request)
        slack_response = exchange.parse_response(response, SlackResponse)
        if response.status == 429 or slack_response.error in ("ratelimited", "rate_limited"):
            raise exchange.build_rate_limit_error(response)
        if not slack_response.ok:
            raise SlackError(slack_response)
        return exchange.parse_response(response, model_type)
