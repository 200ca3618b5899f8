"""Chromium on a product's page, which has its own origin and a strict policy."""

import json
import queue
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
from playwright.sync_api import sync_playwright

from tests.support.chromium import TIMEOUT_MS, launch_chromium
from tests.support.web_chat import create_web_connection, get_chat_path, mint_visitor_token
from zupflow.testing import Harness

SVG_IMAGE = """<svg xmlns="http://www.w3.org/2000/svg" width="240" height="110">
<rect width="240" height="110" fill="#f3d9b1"/>
<circle cx="120" cy="55" r="34" fill="#a9632c"/></svg>"""


class HostSite(ThreadingHTTPServer):
    """The product, with its backend's route for tokens, and Zupflow on a thread beside it."""

    user, ahead, minted = "ada", 0, 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HostPageHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"

    def now(self):
        return time.time() + self.ahead

    def call(self, function, *args, **fields):
        return trio.from_thread.run(partial(function, *args, **fields), trio_token=self._token)

    def call_sync(self, function):
        return trio.from_thread.run_sync(function, trio_token=self._token)

    def connect(self, *agents, attributes='data-token-url="/chat-token"', **fields):
        fields = {"allowed_origins": [self.origin]} | fields
        self.connection, self.attributes = (
            self.call(create_web_connection, self.zf, *agents, **fields),
            attributes,
        )

    async def run_zupflow(self, ready):
        async with Harness.start(clock=self) as self.zf:
            self.url, self.done = await self.zf.listen(), trio.Event()
            self._token = trio.lowlevel.current_trio_token()
            ready.put(True)
            await self.done.wait()

    async def restart(self):
        await self.zf.restart()
        await self.zf._node_nursery.start(self.zf.node.listen, self.url.removeprefix("http://"))


class HostPageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        if self.path != "/":
            return self._send_page("image/svg+xml", SVG_IMAGE)
        source = f"{site.url}{get_chat_path(site.connection)}/widget.js"
        script = f'<script src="{source}" data-title="Shop help" {site.attributes} defer></script>'
        viewport = '<meta name="viewport" content="width=device-width">'
        return self._send_page(
            "text/html", f"<!doctype html>{viewport}<h1>Shop</h1>{script}<main></main>"
        )

    def do_POST(self):
        site = self.server
        site.minted += 1
        token = site.call(mint_visitor_token, site.zf, site.connection, site.user)
        self._send_page("application/json", json.dumps(token))

    def _send_page(self, content_type, text):
        url = self.server.url
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header(
            "Content-Security-Policy",
            f"default-src 'none'; script-src {url}; connect-src 'self' {url}; img-src 'self'; "
            "require-trusted-types-for 'script'",
        )
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with HostSite() as site:
        ready = queue.Queue()
        threads = [
            threading.Thread(target=trio.run, args=(site.run_zupflow, ready), daemon=True),
            threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True),
        ]
        for thread in threads:
            thread.start()
        ready.get(timeout=60)
        yield site
        site.shutdown()
        site.call_sync(site.done.set)
        for thread in threads:
            thread.join()


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(site, chromium):
    """An uncaught error, or anything that the page's policy blocks, fails the test."""
    with chromium.new_context(viewport={"width": 900, "height": 720}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
        assert errors == []
