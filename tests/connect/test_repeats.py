"""Repeated requests on one Connect link, and repeated links for one app."""

import re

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
from zupflow.testing import call

RETURN_URL = "https://product.example/done"


async def create_link(zf, auth):
    await zf.org.put("/connect", return_urls=[RETURN_URL])
    return await create_connect_link(zf, await create_shop_app(zf, auth), return_url=RETURN_URL)


async def load_form(customer, link):
    page = await customer.http.get(link["url"])
    return {"proof": re.search(r'name="proof" value="(\w+)"', page.text)[1]}


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("fields", "status"), [({"token": "shop-token-1"}, "completed"), ({"cancel": "1"}, "cancelled")]
)
async def test_repeated_submission_gets_the_first_outcome(zf, fields, status):
    link, customer, pages = await create_link(zf, "token"), CustomerBrowser(zf), []
    form = await load_form(customer, link) | fields

    async def submit_form():
        pages.append(await customer.http.post(link["url"], data=form))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(submit_form)
        nursery.start_soon(submit_form)
    await submit_form()
    pages.append(await customer.http.get(link["url"]))

    [destination] = {get_redirect_url(page) for page in pages}
    assert parse_query(destination)["status"] == status
    assert len(await list_installations(zf)) == (status == "completed")


async def test_unsaved_token_is_never_reported_as_connected(zf):
    link, customer, other = await create_link(zf, "token"), CustomerBrowser(zf), CustomerBrowser(zf)
    forms = {browser: await load_form(browser, link) for browser in (customer, other)}
    await customer.submit(link, token="shop-token-1")
    for browser, token in ((customer, "shop-token-2"), (other, "shop-token-1")):
        page = await browser.http.post(link["url"], data=forms[browser] | {"token": token})
        assert page.status_code == 410 and "has been used" in page.text
        assert "refresh" not in page.headers and f"{RETURN_URL}?status=failed" in page.text


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("change", "expected"), [({}, "is connected"), ({"error": "access_denied"}, "access_denied")]
)
async def test_reloading_the_oauth_callback_repeats_its_outcome(zf, provider, change, expected):
    customer = CustomerBrowser(zf)
    first = await customer.consent(await create_link(zf, "mcp_oauth"), provider, **change)
    second = await customer.http.get(first.url)
    assert expected in first.text and RETURN_URL in first.text
    assert (second.status_code, second.text) == (first.status_code, first.text)
    assert len(provider.grants) == (not change)


async def test_reload_during_the_code_exchange_waits_for_it(zf, provider, nursery):
    link, customer = await create_link(zf, "mcp_oauth"), CustomerBrowser(zf)
    callback_query = provider.grant_consent(get_redirect_url(await customer.submit(link)))
    provider.seconds = 5

    async def request_callback(cancel_scope):
        with cancel_scope:
            return await customer.http.get(link["redirect_uri"], params=callback_query)

    nursery.start_soon(request_callback, first_request := trio.CancelScope())
    await zf.advance(1)
    first_request.cancel()
    assert (await request_callback(trio.CancelScope())).headers["refresh"] == "1"
    await zf.advance(5)
    assert (
        parse_query(get_redirect_url(await request_callback(trio.CancelScope())))["status"]
        == "completed"
    )
    assert len(provider.grants) == len(await list_installations(zf)) == 1


@pytest.mark.both_databases
@pytest.mark.parametrize("created_early", [False, True])
async def test_second_link_replaces_the_credential_in_use(zf, created_early):
    app = await create_shop_app(zf, "token")
    early_link = await create_connect_link(zf, app)
    await CustomerBrowser(zf).submit(await create_connect_link(zf, app), token="shop-token-1")
    [installation], agent = await list_installations(zf), await zf.agent(app)

    link = early_link if created_early else await create_connect_link(zf, app)
    assert "Reconnect" in (await CustomerBrowser(zf).http.get(link["url"])).text
    await CustomerBrowser(zf).submit(link, token="shop-token-2")

    assert [current["id"] for current in await list_installations(zf)] == [installation["id"]]
    zf.model.script(call("look_up"), "Done.")
    await zf.run(agent)
    assert zf.tools.calls[0].token == "shop-token-2"


async def test_concurrent_links_create_one_installation(zf, provider, nursery):
    app = await create_shop_app(zf, "mcp_oauth")
    await CustomerBrowser(zf).submit(await create_connect_link(zf, app))  # registers the client
    provider.seconds = 5
    links = [await create_connect_link(zf, app) for _ in range(2)]
    for link in links:
        nursery.start_soon(CustomerBrowser(zf).consent, link, provider)
    await zf.advance(1)
    await zf.advance(10)
    [installation] = await list_installations(zf)
    for link in links:
        link = await zf.ws.get(f"/connect-links/{link['id']}")
        assert (link["status"], link["installation_id"]) == ("completed", installation["id"])


async def test_link_with_another_name_keeps_the_existing_credential(zf):
    app = await create_shop_app(zf, "token")
    for name in ("Main", "Outlet"):
        await CustomerBrowser(zf).submit(
            await create_connect_link(zf, app, name=name), token=f"token-of-{name}"
        )
    tokens = {
        installation["name"]: await zf.services.vault.read_secret(zf.scope, installation["id"])
        for installation in await list_installations(zf)
    }
    assert tokens == {"Main": "token-of-Main", "Outlet": "token-of-Outlet"}


async def test_second_account_must_be_explicit(zf):
    app = await create_shop_app(zf, "token")
    for name in ("Main", "Outlet"):
        link = await create_connect_link(zf, app, name=name, new_installation=True)
        await CustomerBrowser(zf).submit(link, token=f"token-of-{name}")
    ids = {
        installation["name"]: installation["id"] for installation in await list_installations(zf)
    }
    assert (await create_connect_link(zf, app, name="Outlet"))["installation_id"] == ids["Outlet"]
    with expect_api_error(409):
        await create_connect_link(zf, app)
    with expect_api_error(400):
        await create_connect_link(zf, app, installation_id=ids["Main"], new_installation=True)
