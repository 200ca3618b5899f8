"""Fake webhook endpoints that need no network, so that they work on a mock clock."""

import json
from collections import defaultdict
from contextlib import asynccontextmanager

import trio

from zupflow.ports.outbound import OutboundError


class WebhookResponse:
    def __init__(self, status, headers=None):
        self.status, self.headers = status, headers or {}

    async def read(self):
        return b""


class FakeWebhookReceiver:
    """An `OutboundHttp` whose response for each URL is a status, a response, "down" or "slow"."""

    def __init__(self):
        self.answers = {}
        self.requests = defaultdict(list)

    def bodies(self, url):
        return [json.loads(request.body) for request in self.requests[url]]

    def check(self, url):
        pass

    @asynccontextmanager
    async def stream(self, request):
        self.requests[request.url].append(request)
        response = self.answers.get(request.url, 200)
        if response == "slow":
            await trio.sleep(request.timeout)
            raise OutboundError("timeout", "No answer came in time.", sent=True)
        if response == "down":
            raise OutboundError("connect", "The connection was refused.", sent=False)
        yield response if isinstance(response, WebhookResponse) else WebhookResponse(response)
