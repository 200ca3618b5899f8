"""An HTTP client that acts as a customer's browser, and a configurable fake OAuth provider."""

import base64
import hashlib
import re
import secrets
from urllib.parse import parse_qsl, urlsplit

import httpx
import msgspec
import trio

from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.outbound import Response


def parse_query(url):
    return dict(parse_qsl(urlsplit(url).query))


def get_redirect_url(page):
    """Return the URL to which the page redirects the browser."""
    return page.headers["refresh"].removeprefix("0; url=")


class CustomerBrowser:
    def __init__(self, zf):
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(zf.node.app))

    async def submit(self, link, **fields):
        page = await self.http.get(link["url"])
        proof = re.search(r'name="proof" value="(\w+)"', page.text)
        return (
            await self.http.post(link["url"], data={"proof": proof[1], **fields}) if proof else page
        )

    async def consent(self, link, provider, **changes):
        authorization_url = get_redirect_url(await self.submit(link))
        callback_query = {
            name: value
            for name, value in (provider.grant_consent(authorization_url) | changes).items()
            if value
        }
        return await self.http.get(
            parse_query(authorization_url)["redirect_uri"], params=callback_query
        )


class FakeOAuthProvider:
    """An OAuth provider behind `OutboundHttp`, for use on a mock clock. Refresh tokens rotate."""

    issuer = "https://login.example/tenant"
    metadata_url = "https://login.example/.well-known/oauth-authorization-server/tenant"
    resource_url = "https://shop.example/.well-known/oauth-protected-resource/mcp"

    def __init__(self):
        self.check = SafeHttpClient(()).check
        self.metadata = {
            "issuer": self.issuer,
            "authorization_endpoint": "https://login.example/authorize?tenant=1",
            "token_endpoint": "https://login.example/token",
            "registration_endpoint": "https://login.example/register",
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
        self.resource = {
            "resource": "https://shop.example/mcp",
            "authorization_servers": [self.issuer],
            "scopes_supported": ["read"],
        }
        self.documents = {self.metadata_url: self.metadata, self.resource_url: self.resource}
        self.authorization_requests, self.grants, self.registrations, self.clients = [], [], [], []
        self.access_tokens, self.refresh_tokens = [], []
        self.failure = None  # the status and body with which to answer token requests
        self.seconds = 0  # the duration of a token request, after its refresh token is consumed
        self._codes = {}

    @property
    def refreshes(self):
        return [grant for grant in self.grants if grant["grant_type"] == "refresh_token"]

    def grant_consent(self, url):
        authorization_request, code = parse_query(url), secrets.token_hex(8)
        self.authorization_requests.append(authorization_request)
        self._codes[code] = authorization_request
        return {"code": code, "state": authorization_request["state"], "iss": self.issuer}

    async def send(self, request):
        self.check(request.url)
        status, body = 404, {}
        if request.url in self.documents:
            status, body = 200, self.documents[request.url]
        elif request.url == self.metadata.get("registration_endpoint"):
            self.registrations.append(msgspec.json.decode(request.body))
            client_id = f"client-{len(self.registrations)}"
            status, body = 201, {"client_id": client_id, "client_secret": "registered-secret-1"}
        elif request.url == self.metadata["token_endpoint"]:
            self.grants.append(dict(parse_qsl(request.body.decode())))
            basic = request.credential and base64.b64decode(request.credential.secret).decode()
            self.clients.append(basic)
            status, body = self.failure or self._issue_tokens(self.grants[-1])
        if request.method == "POST":
            await trio.sleep(self.seconds)
        return Response(status, {}, msgspec.json.encode(body))

    def _issue_tokens(self, grant):
        if grant["grant_type"] == "refresh_token":
            is_valid = grant["refresh_token"] == self.refresh_tokens[-1]
        else:
            authorization_request = self._codes.pop(grant["code"], {})
            hashed = hashlib.sha256(grant["code_verifier"].encode()).digest()
            challenge = base64.urlsafe_b64encode(hashed).decode().rstrip("=")
            is_valid = (challenge, grant["redirect_uri"]) == (
                authorization_request.get("code_challenge"),
                authorization_request.get("redirect_uri"),
            )
        if not is_valid:
            return 400, {"error": "invalid_grant"}
        self.access_tokens.append(f"access-{secrets.token_hex(8)}")
        self.refresh_tokens.append(f"refresh-{secrets.token_hex(8)}")
        tokens = {"access_token": self.access_tokens[-1], "refresh_token": self.refresh_tokens[-1]}
        return 200, {**tokens, "token_type": "Bearer", "expires_in": 600}


def look_up():
    return "found"


async def create_shop_app(zf, auth, **fields):
    """Create an app with no installation, whose one tool is allowed."""
    zf.tools.add("shop", look_up)
    defaults = {"key": "shop", "name": "Shop", "mcp_url": "https://shop.example/mcp"}
    app = await zf.org.post("/apps", auth=auth, **defaults | fields)
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels={"look_up": "allow"})
    return app


async def create_connect_link(zf, app, **fields):
    return await (zf.org if app["shared"] else zf.ws).post(
        "/connect-links", app_id=app["id"], **fields
    )


async def list_installations(zf):
    await zf.settle()
    return (await zf.org.get("/installations"))["data"]
