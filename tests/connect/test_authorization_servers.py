"""Authorization servers that differ in how they read the OAuth specifications."""

import msgspec
import pytest

from tests.support.connect import (
    CustomerBrowser,
    FakeOAuthProvider,
    create_connect_link,
    create_shop_app,
    list_installations,
)
from zupflow.ports.outbound import Response


class StrictProvider(FakeOAuthProvider):
    """Like `mcp` 1.x: it needs `client_id` in the body, and grants only registered scopes."""

    refuses_client_id = refuses_registration_scope = False

    async def send(self, request):
        if request.url == self.metadata["token_endpoint"]:
            if (b"client_id=" in request.body) == self.refuses_client_id:
                return Response(401, {}, b'{"error": "unauthorized_client"}')
        elif self.refuses_registration_scope and "scope" in msgspec.json.decode(
            request.body or "{}"
        ):
            return Response(400, {}, b'{"error": "invalid_client_metadata"}')
        return await super().send(request)


@pytest.fixture
def provider():
    return StrictProvider()


async def connect_app(zf, provider, app):
    """Connect `app` in a new workspace, and return the installation's status."""
    zf.ws = await zf.workspace()
    await CustomerBrowser(zf).consent(await create_connect_link(zf, app), provider)
    return (await list_installations(zf))[0]["status"]


async def test_registration_names_the_scopes_and_is_repeated_only_for_a_new_one(zf, provider):
    app = await create_shop_app(zf, "mcp_oauth")
    for scopes in (["read"], ["read"], ["write"], ["read"]):
        provider.resource["scopes_supported"] = scopes
        assert await connect_app(zf, provider, app) == "active"
    assert [metadata["scope"] for metadata in provider.registrations] == ["read", "write read"]


async def test_registration_is_retried_without_scope(zf, provider):
    provider.refuses_registration_scope = True
    assert await connect_app(zf, provider, await create_shop_app(zf, "mcp_oauth")) == "active"
    assert provider.authorization_requests[0]["scope"] == "read"


@pytest.mark.parametrize("refuses_client_id", [False, True])
async def test_configured_client_connects_whether_client_id_is_required_or_refused(
    zf, provider, refuses_client_id
):
    provider.refuses_client_id = refuses_client_id
    app = await create_shop_app(zf, "mcp_oauth")
    await zf.org.put(f"/apps/{app['id']}/oauth-client", client_id="ours", client_secret="secret-1")
    assert await connect_app(zf, provider, app) == "active"


@pytest.mark.parametrize(("listed_suffix", "metadata_suffix"), [("/", ""), ("", "/")])
async def test_issuer_without_path_matches_with_trailing_slash(
    zf, provider, listed_suffix, metadata_suffix
):
    origin = "https://login.example"
    provider.issuer = provider.metadata["issuer"] = origin + metadata_suffix
    provider.resource["authorization_servers"] = [origin + listed_suffix]
    provider.documents[f"{origin}/.well-known/oauth-authorization-server"] = provider.metadata
    assert await connect_app(zf, provider, await create_shop_app(zf, "mcp_oauth")) == "active"
