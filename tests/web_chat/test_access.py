import pytest

from tests.support.web_chat import (
    ORIGIN,
    VisitorClient,
    create_web_connection,
    get_chat_path,
    mint_visitor_token,
)
from zupflow.testing import Chat
from zupflow.testing.harness import Api, ApiError


@pytest.fixture
async def connection(zf):
    return await create_web_connection(zf, await zf.agent())


async def test_token_accesses_only_its_users_conversation(zf, connection):
    ada, bob = [
        await VisitorClient.create_authenticated(zf, connection, user, name="N")
        for user in ("ada", 7)
    ]
    assert await ada.say("Mine", key="same") == ["Mine", "You said: Mine"]
    assert await bob.say("His", key="same") == ["His", "You said: His"]
    assert [run["user"] for run in (await zf.ws.get("/runs"))["data"]] == ["7", "ada"]

    head, _, signature = ada.key.split(".")
    for path, token in [
        (f"{get_chat_path(await create_web_connection(zf))}/messages", ada.key),
        (f"{zf.ws.path}/conversations", ada.key),
        (f"{ada.path}/messages", zf.ws.key),
        (f"{ada.path}/messages", f"{head}.{bob.key.split('.')[1]}.{signature}"),
        (f"{ada.path}/events", ""),
    ]:
        with pytest.raises(ApiError, match="401"):
            await Api(zf.http, path, token).get()
    delivery = {"visitor": {"user": "bob", "until": 1}, "text": {"key": "k", "text": "Hi"}}
    with pytest.raises(ApiError, match="401"):
        await Api(zf.http, f"/webhook/web/{connection['public_hash']}", ada.key).post(**delivery)


async def test_token_survives_restart_but_not_expiry_or_rotation(zf, connection):
    ada = await VisitorClient.create_authenticated(zf, connection, expires_in=60)
    await zf.restart()
    await ada.say("Hi")
    await zf.advance(61)
    with pytest.raises(ApiError, match="401"):
        await ada.history()
    ada = await VisitorClient.create_authenticated(zf, connection)
    rotated = await zf.ws.post(f"/connections/{connection['id']}/rotate")
    assert rotated["chat_url"] == f"http://zupflow.test{get_chat_path(rotated)}"
    with pytest.raises(ApiError, match="404"):
        await ada.history()
    with pytest.raises(ApiError, match="401"):
        await Api(zf.http, get_chat_path(rotated), ada.key).get("/messages")
    assert len(await (await VisitorClient.create_authenticated(zf, rotated)).history()) == 2


async def test_invalid_token_request_names_the_field(zf, connection):
    for fields in ({"user": "Anonymous:1"}, {"user": " "}, {"expires_in": 3601}):
        with pytest.raises(ApiError, match="400") as raised:
            await mint_visitor_token(zf, connection, **fields)
        assert raised.value.error["fields"].keys() == fields.keys()
    await Chat.connect(zf)
    with pytest.raises(ApiError, match="not_a_web_connection"):
        await mint_visitor_token(zf, (await zf.ws.get("/connections", q="slack"))["data"][0])
    with pytest.raises(ApiError, match="404"):
        await (await zf.workspace()).post(f"/connections/{connection['id']}/tokens", user="ada")


async def test_allowed_origin_gets_cors_headers_on_every_response(zf, connection):
    ada, headers = await VisitorClient.create_authenticated(zf, connection), {"Origin": ORIGIN}
    preflight = await zf.http.options(f"{ada.path}/messages", headers=headers)
    assert "Authorization" in preflight.headers["access-control-allow-headers"]
    responses = [
        preflight,
        await ada.request("GET", "/messages", headers=headers),
        await ada.request("POST", "/messages", headers=headers, content=b"{"),
        await zf.http.get(f"{ada.path}/messages", headers=headers),
    ]
    await zf.ws.patch(f"/connections/{connection['id']}", enabled=False)
    responses.append(await zf.http.options(f"{ada.path}/events", headers=headers))
    responses.append(await ada.request("GET", "/events", headers=headers))
    assert [response.status_code for response in responses] == [204, 200, 400, 401, 204, 403]
    for response in responses:
        assert response.headers["access-control-allow-origin"] == ORIGIN
        assert (response.headers["vary"], response.headers["cache-control"]) == (
            "Origin",
            "no-store",
        )
        assert "access-control-allow-credentials" not in response.headers


async def test_unlisted_origin_is_rejected_even_with_a_valid_token(zf, connection):
    ada = await VisitorClient.create_authenticated(zf, connection)
    for origin in (f"{ORIGIN}.test", f"{ORIGIN}:8443", "http://shop.example", "null", ""):
        for method in ("OPTIONS", "POST"):
            options = {"headers": {"Origin": origin}, "json": {"key": "k", "text": "Hi"}}
            response = await ada.request(method, "/messages", **options)
            assert response.json()["error"]["code"] == "origin_not_allowed"
            assert "access-control-allow-origin" not in response.headers
    assert await ada.history() == []


async def test_origins_are_normalized_to_browser_form(zf):
    typed = [" HTTPS://Shop.Example:443/ ", ORIGIN, "http://[::1]:3000", "https://bücher.example"]
    stored_origins = (await create_web_connection(zf, allowed_origins=typed))["allowed_origins"]
    assert stored_origins == [ORIGIN, "http://[::1]:3000", "https://xn--bcher-kva.example"]
    for bad in ("*", "null", "shop.example", "https://*.a.example", f"{ORIGIN}/a", f"{ORIGIN}:x"):
        with pytest.raises(ApiError, match="allowed_origins"):
            await create_web_connection(zf, allowed_origins=[bad])
    with pytest.raises(ApiError, match="Only a web connection"):
        await Chat.connect(zf, allow_anonymous=True)


async def test_anonymous_visitors_are_opt_in_and_keep_their_identity(zf, connection):
    with pytest.raises(ApiError, match="sign_in_required"):
        await VisitorClient.anonymous(zf, connection)
    await zf.ws.patch(f"/connections/{connection['id']}", allow_anonymous=True)
    first = await VisitorClient.anonymous(zf, connection)
    await first.say("Hi")
    again = await VisitorClient.anonymous(zf, connection, token=first.key)
    assert await again.texts() == ["Hi", "You said: Hi"]
    # A signed-in user's token cannot be exchanged for a long-lived anonymous one.
    traded = await VisitorClient.anonymous(
        zf, connection, token=(await mint_visitor_token(zf, connection))["token"]
    )
    assert traded.user.startswith("anonymous:") and traded.user != first.user
    with pytest.raises(ApiError, match="4000 characters"):
        await first.say("x" * 4001)
    await zf.ws.patch(f"/connections/{connection['id']}", allow_anonymous=False)
    with pytest.raises(ApiError, match="sign_in_required"):
        await first.say("Still here")


@pytest.mark.both_databases
async def test_new_identities_and_addresses_do_not_raise_the_quota(zf):
    rates = {"anonymous_messages_per_day": 4, "anonymous_messages_per_address": 2}
    connection = await create_web_connection(zf, await zf.agent(), allow_anonymous=True, **rates)

    async def create_anonymous_visitor(address):
        visitor = await VisitorClient.anonymous(zf, connection, address)
        body = {"key": "k", "text": "Hi"}
        # A duplicate is accepted even when the quota is exhausted.
        [status] = {
            (await visitor.request("POST", "/messages", json=body)).status_code for _ in "12"
        }
        return status

    assert [await create_anonymous_visitor(f"2001:db8::{n}") for n in (1, 2, 3)] == [204, 204, 429]
    await zf.restart()
    assert [await create_anonymous_visitor(f"192.0.2.{n}") for n in (1, 2, 3)] == [204, 204, 429]
    await (await VisitorClient.create_authenticated(zf, connection)).say("Signed in")
    assert len((await zf.ws.get("/runs"))["data"]) == 5
    await zf.advance(hours=24.01)
    assert await create_anonymous_visitor("2001:db8::1") == 204


async def test_widget_is_served_with_an_etag(zf, connection):
    path = f"{get_chat_path(connection)}/widget.js"
    first = await zf.http.get(path)
    assert first.headers["content-type"].startswith("text/javascript")
    again = await zf.http.get(path, headers={"If-None-Match": first.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")
