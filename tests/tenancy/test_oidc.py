import httpx
import jwt
import pytest
from oidc_provider_mock import run_server_in_thread

from tests.support.connect import parse_query
from tests.support.oidc import SETTINGS, FakeOidcIssuer
from tests.support.runs import expect_api_error
from zupflow.adapters.local.clock import SystemClock
from zupflow.core.errors import Conflict, Forbidden, StartupError, Unauthenticated
from zupflow.core.settings import Settings
from zupflow.services.tenancy import organizations, sign_in
from zupflow.testing import Api, Harness, TrioClock

CALLBACK = "https://zupflow.example/console/callback"


@pytest.fixture
async def zf(clock):
    issuer = FakeOidcIssuer(TrioClock())
    async with Harness.start(SETTINGS, outbound=issuer, clock=issuer.clock) as harness:
        harness.issuer = issuer
        await organizations.invite_member(harness.services, None, " A@Example.com ", "owner")
        yield harness


def create_org_api(zf, token=None, **claims):
    return Api(zf.http, zf.org.path, token or zf.issuer.token(**claims))


async def test_operator_invites_the_first_owner_who_invites_others(zf):
    await create_org_api(zf).post("/invitations", email="B@example.com", role="developer")
    invited = create_org_api(zf, sub="b", email="b@example.com", name="Bé")
    assert [(m["name"], m["role"]) for m in (await invited.get("/members"))["data"]] == [
        ("Bé", "developer"),
        ("a@example.com", "owner"),
    ]
    assert (await create_org_api(zf).get("/invitations"))["data"] == []
    with pytest.raises(Conflict):
        await sign_in.create_link_token(zf.services)


@pytest.mark.parametrize(
    "claims",
    [{"email": "stranger@example.com"}, *({"email_verified": v} for v in (False, "false", None))],
)
async def test_non_member_with_a_valid_token_has_no_access(zf, claims):
    stranger = create_org_api(zf, **claims)
    with expect_api_error(404):
        await stranger.get()
    with expect_api_error(403):
        await Api(zf.http, "/v1/me", stranger.key).get()


async def test_invitation_expires_and_does_not_match_a_homoglyph_address(zf):
    await create_org_api(zf).post("/invitations", email="kim@example.com", role="admin")
    with expect_api_error(404):
        await create_org_api(zf, sub="x", email="\N{KELVIN SIGN}im@example.com").get()
    await zf.advance(days=7.1)
    with expect_api_error(404):
        await create_org_api(zf, sub="kim", email="kim@example.com").get()


async def test_member_can_be_added_by_subject_without_an_email(zf):
    await organizations.add_member_by_subject(zf.services, None, "0017", "viewer")
    assert await create_org_api(zf, sub="0017", email=None).get()


async def test_invalid_tokens_are_rejected(zf):
    issuer, now = zf.issuer, zf.issuer.clock.now()
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    other = FakeOidcIssuer(issuer.clock)
    embedded = jwt.algorithms.ECAlgorithm.to_jwk(other.key.public_key(), as_dict=True)
    tokens = [
        *(issuer.token(**{claim: None}) for claim in ("exp", "iat", "iss", "aud", "sub")),
        *(issuer.token(iss=iss) for iss in ("https://id.exam", "https://id.example/")),
        *(issuer.token(sub=sub) for sub in (7, "", "a\0")),
        issuer.token(aud="another"),
        issuer.token(aud=["zupflow", "another"], azp="another"),
        issuer.token(exp=now - 61),
        issuer.token(exp="never"),
        issuer.token(nbf=now + 61),
        issuer.token(iat=now + 61),
        issuer.token(iat=now - 25 * 3600),
        issuer.token({"crit": ["unknown"], "unknown": 1}),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "s" * 32, "HS256", {"kid": issuer.kid}),
        other.token({"jwk": embedded, "jku": "https://other.example/keys"}),
    ]
    for token in tokens:
        with expect_api_error(401):
            await create_org_api(zf, token).get()
    assert await create_org_api(zf, iat=now + 30, aud=["zupflow", "another"], azp="zupflow").get()
    assert len(issuer.requests) == 2


async def test_key_rotation_accepts_the_new_key_and_rejects_the_old(zf):
    old = create_org_api(zf)
    await old.get()
    await zf.advance(11)
    zf.issuer.rotate()
    await create_org_api(zf).get()
    for _ in range(20):
        with expect_api_error(401):
            await old.get()
    assert len(zf.issuer.requests) == 4


async def test_cached_keys_survive_an_outage_until_they_expire(zf):
    await create_org_api(zf).get()
    zf.issuer.down = True
    await zf.advance(hours=2)
    await create_org_api(zf).get()
    await zf.advance(hours=23)
    with expect_api_error(503):
        await create_org_api(zf).get()


async def test_issuer_mismatch_error_names_the_setting(zf):
    zf.issuer.name += "/tenant"
    reply = await create_org_api(zf).request("GET")
    assert reply.status_code == 503 and "ZUPFLOW_OIDC_ISSUER" in reply.text
    with pytest.raises(StartupError, match="ZUPFLOW_OIDC_ISSUER"):
        Settings(identity="oidc")


async def test_issuer_without_path_matches_with_trailing_slash(zf):
    zf.issuer.name += "/"
    assert await create_org_api(zf, iss=zf.issuer.name).get()


async def test_email_verified_is_read_from_userinfo_when_id_token_omits_it(zf):
    async def sign_in_with(userinfo):
        url, cookie = await sign_in.begin_sign_in(zf.services, CALLBACK)
        token = zf.issuer.token(nonce=parse_query(url)["nonce"], email_verified=None)
        zf.issuer.answers["token_endpoint"] = {"id_token": token, "access_token": "t"}
        zf.issuer.answers["userinfo_endpoint"] = userinfo
        query = {"code": "c", "state": parse_query(url)["state"]}
        return (await sign_in.finish_sign_in(zf.services, CALLBACK, cookie, query)).person

    userinfo = {"sub": "a", "email": "a@example.com", "email_verified": True}
    for change in ({"email_verified": False}, {"email": "b@example.com"}):
        with pytest.raises(Forbidden):
            await sign_in_with(userinfo | change)
    assert (await sign_in_with(userinfo)).email == "a@example.com"
    assert (await sign_in_with(None)).subject == "a"  # a member, while userinfo fails


@pytest.mark.both_databases
async def test_callback_is_valid_only_for_its_own_attempt(zf):
    (url, cookie), (_, another) = [
        await sign_in.begin_sign_in(zf.services, CALLBACK) for _ in range(2)
    ]
    authorization_query = parse_query(url)
    answer = {"code": "c", "state": authorization_query["state"]}

    async def finish(cookie=cookie, nonce=authorization_query["nonce"], **changes):
        token = zf.issuer.token(nonce=nonce, email=None)
        zf.issuer.answers["token_endpoint"] = {"id_token": token, "access_token": "t"}
        return await sign_in.finish_sign_in(zf.services, CALLBACK, cookie, answer | changes)

    profile = {"sub": "a", "email": "a@example.com", "email_verified": "true"}
    zf.issuer.answers["userinfo_endpoint"] = profile | {"sub": "somebody else"}
    with pytest.raises(Forbidden):
        await finish()
    zf.issuer.answers["userinfo_endpoint"] = profile
    overrides = {"cookie": another}, {"cookie": None}, {"nonce": "x"}, {"state": "é"}, {"iss": "x"}
    for override in (*overrides, {"code": ""}):
        with pytest.raises(Unauthenticated):
            await finish(**override)
    assert (await finish()).person.email == "a@example.com"
    await zf.advance(601)
    with pytest.raises(Unauthenticated):
        await finish()


@pytest.mark.filterwarnings("ignore")
async def test_sign_in_with_an_independent_provider(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    with run_server_in_thread(require_client_registration=True, require_nonce=True) as server:
        issuer = f"http://localhost:{server.server_port}"
        async with httpx.AsyncClient(base_url=issuer, trust_env=False, timeout=60) as browser:
            client = (
                await browser.post("/oauth2/clients", json={"redirect_uris": [CALLBACK]})
            ).json()
            await browser.put("/users/u1", json={"email": "a@example.com", "email_verified": True})
            settings = SETTINGS | {"oidc_issuer": issuer, "oidc_audience": client["client_id"]}
            settings |= {"oidc_client_secret": client["client_secret"]}
            settings |= {"outbound_allow": ("localhost",)}
            async with Harness.start(settings, clock=SystemClock()) as zf:
                await organizations.invite_member(zf.services, None, "a@example.com", "owner")

                async def answer(subject):
                    url, cookie = await sign_in.begin_sign_in(zf.services, CALLBACK)
                    back = await browser.post(url, data={"sub": subject})
                    return zf.services, CALLBACK, cookie, parse_query(back.headers["location"])

                callback_arguments = await answer("u1")
                session = await sign_in.finish_sign_in(*callback_arguments)
                me = await Api(zf.http, "/v1/me", session.token).get()
                assert (me["email"], me["role"]) == ("a@example.com", "owner")
                with pytest.raises(Unauthenticated):
                    await sign_in.finish_sign_in(*callback_arguments)
                with pytest.raises(Forbidden):
                    await sign_in.finish_sign_in(*await answer("stranger"))
