import pytest
import trio

from tests.support.connect import (
    CustomerBrowser,
    create_connect_link,
    create_shop_app,
    get_redirect_url,
    list_installations,
    parse_query,
)
from tests.support.runs import expect_api_error
from zupflow.ports.tools import ToolServerError
from zupflow.testing import call

BACK = "https://product.example/done?tab=apps"


async def test_viewing_does_not_consume_the_link_and_token_submission_does(zf):
    await zf.org.put("/connect", return_urls=[BACK])
    app = await create_shop_app(zf, "token")
    link, customer = (
        await create_connect_link(zf, app, return_url=BACK, name="Main store"),
        CustomerBrowser(zf),
    )
    for method in ("GET", "HEAD", "GET"):
        assert (await customer.http.request(method, link["url"])).status_code == 200

    page = await customer.submit(link, token=" Bearer shop-token-1\r\n")

    (installation,) = await list_installations(zf)
    assert (installation["name"], installation["status"]) == ("Main store", "active")
    expected_query = {
        "status": "completed",
        "link_id": link["id"],
        "installation_id": installation["id"],
    }
    assert parse_query(get_redirect_url(page)) == {"tab": "apps", **expected_query}
    assert (await customer.http.post(link["url"], data={"token": "x"})).status_code == 410
    zf.model.script(call("look_up"), "Done.")
    await zf.run(await zf.agent(app))
    assert zf.tools.calls[0].token == "shop-token-1"


async def test_invalid_token_attempts_are_limited(zf):
    link, customer = (
        await create_connect_link(zf, await create_shop_app(zf, "token")),
        CustomerBrowser(zf),
    )
    for typed in ("", "two\nlines", "clé"):
        assert "Paste the whole token" in (await customer.submit(link, token=typed)).text
    zf.tools.failure = ToolServerError("401", unauthorized=True)
    pages = [await customer.submit(link, token="wrong-token") for _ in range(21)]
    assert [page.status_code for page in pages] == [400] * 20 + [429]
    assert "did not accept" in pages[0].text and "wrong-token" not in pages[0].text
    assert await list_installations(zf) == []


async def test_token_is_not_saved_while_the_server_is_down(zf):
    link, customer = (
        await create_connect_link(zf, await create_shop_app(zf, "token")),
        CustomerBrowser(zf),
    )
    zf.tools.failure = ToolServerError("down")
    page = await customer.submit(link, token="shop-token-1")
    assert page.status_code == 502 and "could not be checked" in page.text
    assert await list_installations(zf) == []
    zf.tools.failure = None
    assert "is connected" in (await customer.submit(link, token="shop-token-1")).text


async def test_token_is_not_saved_when_the_check_times_out(zf, monkeypatch, nursery):
    link, pages = await create_connect_link(zf, await create_shop_app(zf, "token")), []
    monkeypatch.setattr(
        "zupflow.testing.tools._FakeToolSession.open", lambda *_: trio.sleep_forever()
    )

    async def submit_token():
        pages.append(await CustomerBrowser(zf).submit(link, token="shop-token-1"))

    nursery.start_soon(submit_token)
    await zf.advance(20)
    assert pages[0].status_code == 502 and await list_installations(zf) == []


@pytest.mark.both_databases
async def test_link_closes_on_expiry_revocation_cancellation_or_app_deletion(zf):
    app, customer = await create_shop_app(zf, "none"), CustomerBrowser(zf)
    links = [
        await create_connect_link(zf, app, expires_in=seconds) for seconds in (60, 600, 600, 600)
    ]
    await zf.advance(61)
    await zf.ws.delete(f"/connect-links/{links[1]['id']}")
    await customer.submit(links[2], cancel="1")
    listed = (await zf.ws.get("/connect-links"))["data"]
    assert [link["status"] for link in listed] == ["open", "cancelled", "revoked", "expired"]
    assert [
        (await CustomerBrowser(zf).http.get(link["url"])).status_code for link in links[:3]
    ] == [410] * 3
    await zf.org.delete(f"/apps/{app['id']}")
    assert (await customer.http.get(links[3]["url"])).status_code == 410


async def test_return_url_must_match_exactly_at_creation_and_at_use(zf):
    app = await create_shop_app(zf, "none")
    for bad in (
        "javascript:alert(1)",
        "http://product.example/",
        "https://*.example/",
        "https://[",
    ):
        with expect_api_error(400):
            await zf.org.put("/connect", return_urls=[bad])
    await zf.org.put("/connect", return_urls=[BACK])
    for near in (f"{BACK}&x=1", BACK.upper(), "https://product.example/done"):
        with expect_api_error(400, "return_url"):
            await create_connect_link(zf, app, return_url=near)
    link = await create_connect_link(zf, app, return_url=BACK)
    await zf.org.put("/connect", return_urls=[])
    page = await CustomerBrowser(zf).submit(link)
    assert "is connected" in page.text and "refresh" not in page.headers


async def test_another_site_cannot_submit_the_form(zf):
    link, visitor = (
        await create_connect_link(zf, await create_shop_app(zf, "none")),
        CustomerBrowser(zf),
    )
    assert (await visitor.http.post(link["url"])).status_code == 403
    assert (await visitor.http.post(link["url"], data={"proof": "é"})).status_code == 403
    assert await list_installations(zf) == []


async def test_names_are_html_escaped(zf):
    app = await create_shop_app(zf, "token", name="<b>{{ 7*7 }}", token_help='"><script>')
    page = await CustomerBrowser(zf).http.get((await create_connect_link(zf, app))["url"])
    assert "&lt;b&gt;{{ 7*7 }}" in page.text
    assert "<b>" not in page.text and "<script" not in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'none'")


async def test_replayed_request_does_not_show_the_url_again(zf):
    options = {
        "json": {"app_id": (await create_shop_app(zf, "none"))["id"]},
        "headers": {"Idempotency-Key": "k"},
    }
    original, replay = [
        (await zf.ws.request("POST", "/connect-links", **options)).json() for _ in "12"
    ]
    assert original["url"] and replay == original | {"url": None}


@pytest.mark.parametrize("shared", [True, False])
async def test_link_is_created_in_the_installations_scope(zf, shared):
    app = await create_shop_app(zf, "none", shared=shared)
    with expect_api_error(400, "app_id"):
        await (zf.ws if shared else zf.org).post("/connect-links", app_id=app["id"])


async def test_other_workspaces_installation_cannot_be_reconnected(zf):
    app = await zf.app()
    with expect_api_error(404):
        await (await zf.workspace()).post("/connect-links", installation_id=app["installation_id"])
