"""Suites for the member, sign-in and Connect stores of the `zf` fixture."""

from functools import partial

import pytest
import trio

from zupflow.core.errors import Conflict, Forbidden, ZupflowError
from zupflow.core.records import PageQuery
from zupflow.core.tenancy.access import Caller, NewApiKey
from zupflow.core.tenancy.members import MAX_SESSIONS_PER_USER, MemberChange, NewInvitation, Person
from zupflow.core.tenancy.tenants import NewWorkspace
from zupflow.core.tools.connect import (
    LinkGoneError,
    NewConnectLink,
    OAuthClient,
    OAuthConsentRequest,
)
from zupflow.services.tenancy.access import create_api_key


def build_user(name):
    return Person("https://id.example", name, name, f"{name}@example.com")


async def gather_successes(*calls):
    """Run `calls` concurrently, and return the results of those that raise no `ZupflowError`."""
    results = []

    async def attempt(call):
        try:
            results.append(await call())
        except ZupflowError:
            return

    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(attempt, call)
    return results


class MemberStoreSuite:
    @pytest.fixture
    async def members(self, zf):
        return zf.services.stores.members

    @pytest.fixture
    async def add_member(self, zf, members):
        async def add_member(name, role):
            added = await members.add_member(Caller(zf.scope.shared), build_user(name), role)
            return Caller(zf.scope.shared, added.id, role, "admin")

        return add_member

    async def test_concurrent_owner_removals_leave_one_owner(self, zf, members, add_member):
        owners = [await add_member(name, "owner") for name in "ab"]
        assert (
            len(
                await gather_successes(
                    *(partial(members.remove_member, o, o.actor) for o in owners)
                )
            )
            == 1
        )
        (remaining_member,) = (await members.list_members(zf.scope, PageQuery())).data
        last = next(owner for owner in owners if owner.actor == remaining_member.id)
        with pytest.raises(Conflict):
            await members.update_member(last, last.actor, MemberChange("admin"))

    async def test_owner_from_previous_issuer_does_not_count_as_last_owner(
        self, zf, members, add_member
    ):
        former = await members.add_member(Caller(zf.scope.shared), Person("old", "x", "X"), "owner")
        owner = await add_member("a", "owner")
        with pytest.raises(Conflict):
            await members.remove_member(owner, owner.actor)
        await members.remove_member(owner, former.id)

    async def test_role_is_reread_in_the_transaction(self, zf, members, add_member):
        owner, stale = await add_member("a", "owner"), await add_member("b", "owner")
        await members.update_member(owner, stale.actor, MemberChange("admin"))
        with pytest.raises(Forbidden):
            await create_api_key(zf.services, stale, NewApiKey("Parting gift", "owner"))
        await members.remove_member(owner, stale.actor)
        with pytest.raises(Forbidden):
            await zf.services.stores.workspaces.create_workspace(stale, NewWorkspace("Late"))

    async def test_invitation_is_accepted_by_one_user(self, members, add_member):
        await members.create_invitation(
            await add_member("a", "owner"), NewInvitation("b@example.com", "admin")
        )
        same_email_users = [
            Person("https://id.example", subject, "B", "b@example.com") for subject in "12"
        ]
        memberships = await gather_successes(
            *(partial(members.resolve_memberships, user) for user in same_email_users)
        )
        assert sorted(map(len, memberships)) == [0, 1]

    async def test_demotion_withdraws_invitations_above_the_new_role(self, members, add_member):
        owner, other = await add_member("a", "owner"), await add_member("b", "owner")
        await members.create_invitation(other, NewInvitation("c@example.com", "owner"))
        await members.create_invitation(other, NewInvitation("d@example.com", "viewer"))
        await members.update_member(owner, other.actor, MemberChange("admin"))
        assert await members.resolve_memberships(build_user("c")) == []
        assert [
            membership.role for membership in await members.resolve_memberships(build_user("d"))
        ] == ["viewer"]


class SignInStoreSuite:
    async def test_token_is_consumed_once_and_only_as_its_kind(self, zf):
        store = zf.services.stores.sign_ins
        await store.create_token("link", "token", build_user("a"), zf.services.clock.now() + 60)
        assert await store.find_user("session", "token") is None
        results = await gather_successes(*[partial(store.consume_token, "link", "token")] * 4)
        assert [result for result in results if result] == [build_user("a")]

    async def test_oldest_sessions_beyond_the_limit_are_deleted(self, zf):
        store, now = zf.services.stores.sign_ins, zf.services.clock.now()
        for number in range(MAX_SESSIONS_PER_USER + 1):
            await store.create_token("session", str(number), build_user("a"), now + 60 + number)
        assert [await store.find_user("session", token) for token in "01"] == [
            None,
            build_user("a"),
        ]


class ConnectStoreSuite:
    URL = "https://shop.example/mcp"

    @pytest.fixture
    async def store(self, zf):
        app = await zf.org.post("/apps", key="shop", name="Shop", mcp_url=self.URL, auth="none")
        store, new = zf.services.stores.connect, NewConnectLink(app["id"])
        await store.create_link(Caller(zf.scope), "link_1", new, "digest", "https://z.example/back")
        return store

    async def test_link_is_completed_once(self, zf, store):
        complete = partial(store.complete_link, zf.scope, "link_1", self.URL)
        assert (
            len(await gather_successes(*(partial(complete, f"ins_{n}", None, []) for n in "123")))
            == 1
        )
        assert len((await zf.ws.get("/installations"))["data"]) == 1
        with pytest.raises(LinkGoneError):
            await store.get_page_state("digest")

    async def test_credential_for_another_url_is_rejected(self, zf, store):
        with pytest.raises(Conflict):
            await store.complete_link(zf.scope, "link_1", "https://old.example/", "ins_1", None, [])
        assert (await store.get_page_state("digest")).link.status == "open"

    async def test_consent_is_consumed_once(self, zf, store):
        urls = {"authorization_url": "https://a.example", "token_url": "https://t.example"}
        client = OAuthClient(client_id="c", client_auth="none", issuer=None, **urls)
        consent = OAuthConsentRequest(
            client=client, mcp_url=self.URL, resource=None, scopes=["read"]
        )
        await store.save_pending_consent(zf.scope, "link_1", "state", consent)
        results = await gather_successes(*[partial(store.consume_consent, "state")] * 3)
        assert [result[1] for result in results if result] == [consent]

    async def test_renewal_lease_is_exclusive_until_released_or_expired(self, zf):
        store = zf.services.stores.installations
        claim = partial(store.claim_renewal, zf.scope, "ins_1", lease_seconds=60)
        assert sum(await gather_successes(*(partial(claim, lease) for lease in "abc"))) == 1
        await store.release_renewal(zf.scope, "ins_1", "d")
        assert not await claim("d")
        await zf.advance(61)
        assert await claim("d")
        await store.release_renewal(zf.scope, "ins_1", "d")
        assert await claim("e")
