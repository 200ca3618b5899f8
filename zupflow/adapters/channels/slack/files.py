"""Downloading the files that Slack users share, and uploading files to a conversation."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from msgspec import Struct

from zupflow.adapters.channels.common import exchange
from zupflow.adapters.channels.slack.client import (
    SlackClient,
    SlackError,
    SlackResponse,
    suppress_slack_errors,
)
from zupflow.adapters.channels.slack.inbound import SlackFile
from zupflow.core.chat.channels import Address, Attachment, ChannelError
from zupflow.core.files.records import FileReference
from zupflow.core.formats import json_codec
from zupflow.ports.outbound import OutboundHttp, Request

_SLACK_HOST_SUFFIXES = (".slack.com", ".slack-gov.com")


class _FileInfoResponse(Struct):
    file: SlackFile


class _FileShares(Struct):
    shares: dict[str, object] = {}  # the conversations, under `public` and `private`


class _FileSharesResponse(Struct):
    file: _FileShares


class _UploadUrlResponse(Struct):
    upload_url: str
    file_id: str


class SlackFiles:
    """Needs the scopes `files:read` and `files:write`."""

    def __init__(self, outbound: OutboundHttp, api: SlackClient) -> None:
        self._outbound = outbound
        self._api = api

    @asynccontextmanager
    async def open_attachment(
        self, token: str, attachment: Attachment
    ) -> AsyncIterator[AsyncIterable[bytes]]:
        """Yield the content of `attachment`, whose `download_key` is a URL or else a file's ID."""
        url, content_type = attachment.download_key, attachment.content_type
        if "/" not in url:
            info = await self._api.post_form(token, "files.info", {"file": url}, _FileInfoResponse)
            url, content_type = info.file.download_url, info.file.mimetype or ""
        async with exchange.open_redirected_download(
            self._outbound, url, token, self._is_slack_url
        ) as response:
            is_page = response.headers.get("content-type", "").startswith("text/html")
            if is_page and content_type != "text/html":
                raise ChannelError(
                    "rejected",
                    "Slack sent a sign-in page for the file. The app needs the scope files:read.",
                )
            yield response

    async def upload_file(self, token: str, file: FileReference, content: bytes) -> str:
        """Upload `content` without sharing it, and return Slack's ID for the file."""
        fields = {"filename": file.name, "length": len(content)}
        target = await self._api.post_form(
            token, "files.getUploadURLExternal", fields, _UploadUrlResponse
        )
        headers = {"content-type": "application/octet-stream"}
        request = Request(
            "POST", target.upload_url, headers, content, timeout=exchange.TRANSFER_TIMEOUT_SECONDS
        )
        response = await exchange.send_request(self._outbound, request)
        if response.status != 200:
            raise ChannelError("rejected", f"Slack rejected the upload: HTTP {response.status}.")
        return target.file_id

    async def share_file(
        self, token: str, address: Address, file: FileReference, upload_id: str
    ) -> None:
        """Share `upload_id` at `address`. Slack completes an upload once, and rejects a repeat."""
        fields = {
            "files": json_codec.encode([{"id": upload_id, "title": file.name}]),
            "channel_id": address.chat_id,
            "thread_ts": address.thread_id,
        }
        try:
            await self._api.post_form(token, "files.completeUploadExternal", fields, SlackResponse)
        except SlackError as error:
            if error.failure != "rejected" or not await self._is_shared(token, upload_id):
                raise

    async def _is_shared(self, token: str, upload_id: str) -> bool:
        with suppress_slack_errors("file_not_found", "file_deleted", "missing_scope"):
            fields = {"file": upload_id}
            info = await self._api.post_form(token, "files.info", fields, _FileSharesResponse)
            return any(info.file.shares.values())
        return False

    def _is_slack_url(self, url: str) -> bool:
        try:
            parts, api_parts = urlsplit(url), urlsplit(self._api.url)
        except ValueError:
            return False
        is_slack_host = (parts.hostname or "").endswith(_SLACK_HOST_SUFFIXES)
        return parts[:2] == api_parts[:2] or (parts.scheme == "https" and is_slack_host)
