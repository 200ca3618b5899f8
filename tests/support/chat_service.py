"""The base of the fake Telegram and Slack servers."""

import time
from collections import defaultdict, deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import httpx
import trio
from quart import request
from quart_trio import QuartTrio

from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_app
from zupflow.ports.outbound import Response


@dataclass
class PostedMessage:
    """A message in a chat. `text` is as a reader sees it on Telegram, and as sent on Slack."""

    id: str
    chat: str
    thread: str
    text: str
    fields: dict
    buttons: dict = field(default_factory=dict)  # values, by label
    reactions: set = field(default_factory=set)


class ApiRejectionError(Exception):
    def __init__(self, body, status=200, headers=None):
        self.reply = body, status, headers or {}


class FakeChatApi:
    """An API that keeps its chats in memory. A request that breaks its rules fails the test."""

    name = post_method = ""

    def __init__(self, now=time.time):
        self.now = now
        self.url = f"https://{self.name}.test"
        self.posts, self.calls, self.faults = [], [], []
        self.contents = {}  # of the files that can be downloaded, by id
        self.uploads = []  # the name and the content of each file that a bot has sent
        self.blocked, self.revoked = set(), set()  # chat ids, and tokens
        self.http = None  # the client that sends deliveries
        self._scripted_failures = defaultdict(deque)
        self._changed = trio.Event()
        self.app = QuartTrio(self.name, static_folder=None)
        self.app.add_url_rule("/<path:path>", "api", self._serve_request, methods=["POST"])
        self.app.add_url_rule("/<path:path>", "file", self._serve_download, methods=["GET"])

    @classmethod
    @asynccontextmanager
    async def serve(cls, **options):
        """Serve on a loopback port, which a server in another process can also reach."""
        service = cls(**options)
        async with (
            serve_app(service.app) as service.url,
            httpx.AsyncClient(trust_env=False, timeout=60) as service.http,
        ):
            yield service
        assert not service.faults

    @property
    def settings(self):
        return {f"{self.name}_api_url": self.url, "outbound_allow": LOOPBACK_ALLOWLIST}

    def texts(self, chat=None):
        return [post.text for post in self.posts if chat is None or post.chat == str(chat)]

    def called(self, method):
        return [fields for name, fields in self.calls if name == method]

    async def until(self, condition, seconds=120):
        """Wait for a call to the API after which the condition holds."""
        with trio.fail_after(seconds):
            while not condition():
                await self._changed.wait()

    def rate_limit(self, seconds=1, method=None):
        """Return 429 for one upcoming call to `method`, by default the method that posts."""
        self.refuse(self._create_rate_limit_error(seconds), method)

    def refuse(self, rejection, method=None):
        self._scripted_failures[method or self.post_method].append((False, rejection))

    def lose_response(self, method=None, *, done=True):
        """Return 502 for one upcoming call, as a proxy would, after or before executing it."""
        self._scripted_failures[method or self.post_method].append(
            (done, ApiRejectionError("Bad Gateway", 502))
        )

    def _notify_waiters(self):
        self._changed.set()
        self._changed = trio.Event()

    def _find_post(self, chat, message_id):
        key = str(chat), str(message_id)
        return next((post for post in self.posts if (post.chat, post.id) == key), None)

    async def _serve_request(self, path):
        method = path.rpartition("/")[2]
        fields = await request.get_json(silent=True) or dict(await request.form)
        fields |= dict(await request.files)
        self.calls.append((method, fields))
        script = self._scripted_failures[method]
        done, rejection = script.popleft() if script else (True, None)
        try:
            response = await self._handle_method(path, method, fields) if done else None
            return rejection.reply if rejection else response
        except ApiRejectionError as rejection_error:
            return rejection_error.reply
        except Exception as error:
            self.faults.append((method, fields, error))
            raise
        finally:
            self._notify_waiters()


class _BufferedStream:
    def __init__(self, response):
        self.status, self.headers, self._body = response.status, response.headers, response.body

    async def __aiter__(self):
        yield self._body


class InProcessOutbound:
    """An `OutboundHttp` that calls one fake server directly, so that it works on a mock clock."""

    def __init__(self, service):
        self._http = httpx.AsyncClient(transport=httpx.ASGITransport(service.app))

    def check(self, url):
        pass

    @asynccontextmanager
    async def stream(self, request):
        yield _BufferedStream(await self.send(request))

    async def send(self, request):
        url, headers, credential = request.url, dict(request.headers), request.credential
        if credential and credential.header:
            headers[credential.header] = credential.prefix + credential.secret
        elif credential:
            url = url.replace("{credential}", credential.secret)
        response = await self._http.request(
            request.method, url, headers=headers, content=request.body
        )
        return Response(response.status_code, dict(response.headers), response.content)
