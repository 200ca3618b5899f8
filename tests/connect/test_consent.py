from pathlib import Path

import pytest

from tests.support.connect import (
    CustomerBrowser,
    create_connect_link,
    create_shop_app,
    get_redirect_url,
    list_installations,
    parse_query,
)
from tests.support.runs import expect_api_error
from zupflow.core.tools import mcp_auth
from zupflow.ports.tools import ToolServerError
from zupflow.testing import Harness


async def complete_consent(zf, provider, app, **changes):
    return await CustomerBrowser(zf).consent(
        await create_connect_link(zf, app), provider, **changes
    )


async def test_discovery_registers_one_client_for_all_customers(zf, provider):
    app = await create_shop_app(zf, "mcp_oauth")
    provider.metadata["scopes_supported"] = ["offline_access"]
    for _ in range(2):
        link = await create_connect_link(zf, app, new_installation=True)
        assert "is connected" in (await CustomerBrowser(zf).consent(link, provider)).text
    assert [record["status"] for record in await list_installations(zf)] == ["active"] * 2
    assert [record["application_type"] for record in provider.registrations] == ["web"]
    authorization_request = provider.authorization_requests[0]
    assert (authorization_request["tenant"], authorization_request["scope"]) == (
        "1",
        "read offline_access",
    )
    assert (
        authorization_request["resource"]
        == provider.grants[0]["resource"]
        == "https://shop.example/mcp"
    )
    assert provider.clients == ["client-1:registered-secret-1"] * 2


async def test_no_secret_is_stored_in_plaintext_or_returned(zf, provider, caplog):
    caplog.set_level("INFO", "zupflow")
    link = await create_connect_link(zf, await create_shop_app(zf, "mcp_oauth"))
    await CustomerBrowser(zf).consent(link, provider)
    responses = [
        await list_installations(zf),
        await zf.org.get("/audit"),
        await zf.ws.get("/connect-links"),
    ]
    files = Path(zf.settings.database).parent.glob("zupflow.db*")
    everything = f"{responses}{[vars(r) for r in caplog.records if r.name == 'zupflow']}".encode()
    everything += b"".join(file.read_bytes() for file in files)
    secrets = [*provider.access_tokens, *provider.refresh_tokens, "registered-secret-1"]
    secrets += [link["url"].rpartition("/")[2], provider.grants[0]["code_verifier"]]
    assert [secret for secret in secrets if secret.encode() in everything] == []


async def test_challenge_metadata_url_takes_precedence_over_well_known_urls(zf, provider):
    provider.documents["https://shop.example/meta"] = provider.documents.pop(provider.resource_url)
    challenge = 'Bearer resource_metadata="https://shop.example/meta", scope="orders"'
    zf.tools.failure = ToolServerError("401", unauthorized=True, challenge=challenge)
    await complete_consent(zf, provider, await create_shop_app(zf, "mcp_oauth"))
    assert provider.authorization_requests[0]["scope"] == "orders"


@pytest.mark.parametrize(
    ("document", "change", "reason"),
    [
        ("resource", {"resource": "https://shop.example/m"}, "does not match its mcp_url"),
        ("resource", {"authorization_servers": ["http://login.example"]}, "OUTBOUND_ALLOW"),
        ("metadata", {"issuer": "https://login.example/tenant/"}, "another issuer"),
        ("metadata", {"code_challenge_methods_supported": None}, "PKCE"),
        ("metadata", {"authorization_endpoint": "javascript:alert(1)"}, "refused"),
        ("metadata", {"registration_endpoint": None}, "An admin must"),
    ],
)
async def test_noncompliant_provider_is_rejected(zf, provider, document, change, reason):
    getattr(provider, document).update(change)
    page = await CustomerBrowser(zf).submit(
        await create_connect_link(zf, await create_shop_app(zf, "mcp_oauth"))
    )
    assert page.status_code == 502 and reason in page.text and "refresh" not in page.headers


@pytest.mark.parametrize(
    "change",
    [{"state": "x"}, {"iss": None}, {"iss": "https://other.example"}, {"error": "access_denied"}],
)
async def test_invalid_callback_exchanges_no_code_and_leaves_the_link_open(zf, provider, change):
    link = await create_connect_link(zf, await create_shop_app(zf, "mcp_oauth"))
    assert (await CustomerBrowser(zf).consent(link, provider, **change)).status_code == 400
    assert provider.grants == []
    assert (await CustomerBrowser(zf).consent(link, provider)).status_code == 200


async def test_callback_is_single_use_and_bound_to_the_browser(zf, provider):
    link, customer = (
        await create_connect_link(zf, await create_shop_app(zf, "mcp_oauth")),
        CustomerBrowser(zf),
    )
    callback_query = provider.grant_consent(get_redirect_url(await customer.submit(link)))
    await zf.restart()
    cookies, customer, stranger = customer.http.cookies, CustomerBrowser(zf), CustomerBrowser(zf)
    customer.http.cookies = cookies
    await stranger.http.get(link["url"])
    browsers = (stranger.http, customer.http, customer.http)
    pages = [await http.get(link["redirect_uri"], params=callback_query) for http in browsers]
    assert [page.status_code for page in pages] == [400, 200, 200] and len(provider.grants) == 1


async def test_metadata_document_takes_precedence_over_registration(clock, provider):
    provider.metadata["client_id_metadata_document_supported"] = True
    async with Harness.start({"public_url": "https://z.example/"}, outbound=provider) as zf:
        await complete_consent(zf, provider, await create_shop_app(zf, "mcp_oauth"))
        (authorization_request,) = provider.authorization_requests
        document = (await zf.http.get(authorization_request["client_id"])).json()
        assert (
            document["client_id"]
            == authorization_request["client_id"]
            == "https://z.example/connect/client.json"
        )
        assert document["redirect_uris"] == [authorization_request["redirect_uri"]]
        assert provider.registrations == [] and await list_installations(zf)


@pytest.mark.both_databases
async def test_configured_client_is_bound_to_its_issuer(zf, provider):
    app = await create_shop_app(zf, "mcp_oauth")
    path = f"/apps/{app['id']}/oauth-client"
    client = await zf.org.put(path, client_id="ours", client_secret="our secret:1")
    assert client["issuer"] == provider.issuer and "our secret" not in str(await zf.org.get(path))
    await complete_consent(zf, provider, app)
    assert (provider.registrations, provider.clients) == ([], ["ours:our%20secret%3A1"])
    provider.resource["authorization_servers"] = ["https://other.example"]
    assert (await CustomerBrowser(zf).submit(await create_connect_link(zf, app))).status_code == 502


async def test_shared_app_connects_with_oauth2(zf, provider):
    app = await create_shop_app(zf, "oauth2", shared=True)
    assert (await list_installations(zf))[0]["status"] == "reconnect_required"
    with expect_api_error(400, "app_id"):
        await create_connect_link(zf, app)
    await zf.org.put(
        f"/apps/{app['id']}/oauth-client",
        client_id="ours",
        client_secret="our-secret-1",
        client_auth="client_secret_post",
        authorization_url="https://login.example/authorize",
        token_url="https://login.example/token",
        scopes=["a", "b"],
        parameters={"access_type": "offline"},
    )
    await complete_consent(zf, provider, app)
    (record,) = await list_installations(zf)
    assert (record["id"], record["status"]) == (app["installation_id"], "active")
    assert (
        record["scopes"] == ["a", "b"]
        and provider.authorization_requests[0]["access_type"] == "offline"
    )
    assert provider.grants[0]["client_secret"] == "our-secret-1"


@pytest.mark.both_databases
async def test_failure_page_links_to_the_return_url(zf, provider):
    await zf.org.put("/connect", return_urls=["https://product.example/"])
    link = await create_connect_link(
        zf, await create_shop_app(zf, "mcp_oauth"), return_url="https://product.example/"
    )
    provider.failure = 200, {"error": "bad_verification_code", "error_description": "quoted"}
    page = await CustomerBrowser(zf).consent(link, provider)
    assert "bad_verification_code" in page.text and "quoted" not in page.text
    back = page.text.partition('href="')[2].partition("&")[0]
    assert parse_query(back) == {"status": "failed"}


def test_challenge_header_is_parsed():
    header = (
        r'Bearer error_description="a \"b\", scope=\"x\"", SCOPE = "a b",error=insufficient_scope'
    )
    assert mcp_auth.parse_missing_scopes(header) == ["a", "b"]
    assert mcp_auth.parse_missing_scopes('Bearer scope="a"') is None
    assert mcp_auth.is_within_resource(
        "https://SHOP.example:443/", "https://shop.example/mcp?key=1"
    )
    assert not mcp_auth.is_within_resource("https://shop.example", "https://shop.example.org/mcp")
