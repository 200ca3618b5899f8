"""The suite for the contract that all stores of the `zf` fixture share."""

import pytest
import trio
from msgspec.structs import replace

from zupflow.core.agents.models import ModelChange, ModelConnectionChange
from zupflow.core.agents.records import AgentChange, GrantChange, NewAgent, NewGrant
from zupflow.core.errors import Conflict, Forbidden, NotFound, Unauthenticated, ValidationError
from zupflow.core.policy import ToolLevelsChange
from zupflow.core.records import PageQuery
from zupflow.core.runs.records import ApprovalDecision, NewRun, RunQuery
from zupflow.core.scope import SYSTEM, Scope
from zupflow.core.tenancy.access import Caller, Idempotency, NewApiKey
from zupflow.core.tenancy.tenants import AuditQuery, NewWorkspace, WorkspaceQuery
from zupflow.core.tools.apps import AppChange, InstallationChange, ToolDefinition
from zupflow.services.tenancy.access import create_api_key

PAGE = PageQuery()


def refund():
    return "refunded"


async def list_audit_actions(zf):
    page = await zf.services.stores.audit.list_entries(zf.scope.shared, AuditQuery(limit=200))
    return [entry.action for entry in page.data]


class StoresSuite:
    async def test_secrets_are_paged_across_scopes_and_rewrapped_unless_changed(self, zf):
        store, vault = zf.services.stores.secrets, zf.services.vault
        unchanged, changed = [
            await vault.encrypt(zf.scope, name, "old") for name in ("kept", "changed")
        ]
        newer = await vault.encrypt(zf.scope, "changed", "new")
        for secret in unchanged, changed, newer:
            await store.put_secret(zf.scope, secret)
        await store.rewrap_keys([(unchanged, b"rewrapped"), (changed, b"rewrapped")])

        seen = []
        while page := await store.list_secrets_after(seen[-1].context if seen else None, 2):
            seen += page
        assert seen[0].context.scope == SYSTEM
        assert seen[1:] == [newer, replace(unchanged, wrapped_key=b"rewrapped")]

    @pytest.fixture
    async def stores(self, zf):
        return zf.services.stores

    @pytest.fixture
    async def admin(self, zf):
        return Caller(zf.scope.shared)

    async def test_environment_records_are_not_found_in_another_environment(
        self, zf, stores, admin
    ):
        app = await zf.app(refund)
        agent = await zf.agent(app)
        model = await stores.models.get_model(zf.scope, agent["model_id"])
        grant = (await stores.grants.list_grants(admin.scope, agent["id"], PAGE)).data[0]
        key = (await stores.api_keys.list_keys(admin.scope, PAGE)).data[0]
        tool = (await stores.tools.list_app_tools(admin.scope, app["id"], PAGE)).data[0]
        other_organization = await stores.organizations.create_organization("Another team")
        for scope in (
            Scope(other_organization.id, "sandbox"),
            Scope(admin.organization_id, "production"),
        ):
            caller = Caller(scope)
            no_edit = ModelConnectionChange()
            for method, *arguments in [
                (stores.api_keys.get_key, scope, key.id),
                (stores.api_keys.revoke_key, caller, key.id),
                (stores.apps.get_app, scope, app["id"]),
                (stores.apps.update_app, caller, app["id"], AppChange(), None),
                (stores.apps.delete_app, caller, app["id"]),
                (stores.tools.list_app_tools, scope, app["id"], PAGE),
                (stores.tools.review_tool, caller, app["id"], tool.hash),
                (stores.tool_policies.get_policy, scope, app["id"]),
                (stores.tool_policies.update_policy, caller, app["id"], ToolLevelsChange()),
                (stores.models.get_model, scope, model.id),
                (stores.models.update_model, caller, model.id, ModelChange()),
                (stores.models.delete_model, caller, model.id),
                (stores.models.get_connection, scope, model.connection_id),
                (stores.models.update_connection, caller, model.connection_id, no_edit, None),
                (stores.models.delete_connection, caller, model.connection_id),
                (
                    stores.agents.create_agent,
                    caller,
                    NewAgent(name="A", instructions="", model_id=model.id),
                ),
                (stores.agents.get_agent, scope, agent["id"]),
                (stores.agents.update_agent, caller, agent["id"], AgentChange()),
                (stores.agents.list_versions, scope, agent["id"], PAGE),
                (stores.agents.roll_back_agent, caller, agent["id"], 1),
                (stores.agents.delete_agent, caller, agent["id"]),
                (stores.grants.get_grant, scope, agent["id"], grant.id),
                (stores.grants.update_grant, caller, agent["id"], grant.id, GrantChange()),
                (stores.grants.delete_grant, caller, agent["id"], grant.id),
            ]:
                with pytest.raises(NotFound):
                    await method(*arguments)
            for list_records in (
                stores.apps.list_apps,
                stores.agents.list_agents,
                stores.models.list_models,
                stores.api_keys.list_keys,
            ):
                assert (await list_records(scope, PAGE)).data == []
            assert await stores.secrets.find_secret(scope, model.connection_id) is None

    async def test_workspace_records_are_not_found_in_another_workspace(self, zf, stores, admin):
        installation = (await zf.app(refund))["installation_id"]
        shared = await zf.agent()
        run = (await zf.run(shared))["id"]
        new = NewAgent(name="Own", instructions="", model_id=shared["model_id"])
        own = await stores.agents.create_agent(Caller(zf.scope), new)
        scope = (await stores.workspaces.create_workspace(admin, NewWorkspace("Other"))).scope
        caller = Caller(scope)
        grant = NewGrant(installation_id=installation, tools=["refund"])
        for method, *arguments in [
            (stores.installations.get_installation, scope, installation),
            (stores.installations.get_target, scope, installation),
            (
                stores.installations.update_installation,
                caller,
                installation,
                InstallationChange(),
                None,
            ),
            (stores.installations.request_discovery, caller, installation),
            (stores.installations.delete_installation, caller, installation),
            (stores.tools.list_installation_tools, scope, installation, PAGE),
            (stores.grants.create_grant, caller, shared["id"], grant),
            (stores.agents.get_agent, scope, own.id),
            (stores.runs.create_run, caller, own.id, NewRun("Hello")),
            (stores.runs.get_run, scope, run),
            (stores.runs.list_events, scope, run, 0, 10),
            (stores.runs.decide_approval, caller, run, ApprovalDecision("call_1", "approved")),
            (stores.runs.cancel_run, caller, run),
            (stores.runs.retry_run, caller, run),
        ]:
            with pytest.raises(NotFound):
                await method(*arguments)
        assert (await stores.runs.list_runs(scope, RunQuery())).data == []
        assert (await stores.audit.list_entries(scope, AuditQuery(action="run.created"))).data == []
        assert (await stores.setups.load_setup(scope, own.id, 1)).agent is None

    async def test_write_is_atomic_with_its_audit_entry(self, zf, stores, admin):
        await stores.workspaces.create_workspace(admin, NewWorkspace("One", "customer-1"))
        before = await list_audit_actions(zf)
        assert before[0] == "workspace.created"
        with pytest.raises(Conflict):
            await stores.workspaces.create_workspace(admin, NewWorkspace("Two", "customer-1"))
        assert await list_audit_actions(zf) == before

    async def test_failed_write_does_not_affect_its_batch(self, stores, admin):
        created = []

        async def create(number):
            try:
                new = NewWorkspace("Customer", f"customer-{number % 10}")
                created.append((await stores.workspaces.create_workspace(admin, new)).external_id)
            except Conflict:
                pass

        async with trio.open_nursery() as nursery:
            for number in range(30):
                nursery.start_soon(create, number)
        workspaces = (
            await stores.workspaces.list_workspaces(admin.scope, WorkspaceQuery(q="customer-"))
        ).data
        assert len(created) == len(set(created)) == len(workspaces) == 10

    async def test_write_commits_even_if_its_caller_is_cancelled(self, zf, stores, admin):
        with trio.move_on_after(0):
            await stores.workspaces.create_workspace(admin, NewWorkspace("Abandoned"))
        await zf.settle()
        assert (
            await stores.workspaces.list_workspaces(admin.scope, WorkspaceQuery(q="abandoned"))
        ).data

    async def test_idempotency_key_replays_the_result_without_repeating_the_write(
        self, zf, stores, admin
    ):
        caller = replace(admin, idempotency=Idempotency("key", "request"))
        assert not await stores.idempotency.is_replay(caller)
        first = await stores.workspaces.create_workspace(caller, NewWorkspace("Once"))
        before = await list_audit_actions(zf)
        assert await stores.idempotency.is_replay(caller)
        assert await stores.workspaces.create_workspace(caller, NewWorkspace("Once")) == first
        assert await list_audit_actions(zf) == before
        with pytest.raises(Conflict):
            different = replace(admin, idempotency=Idempotency("key", "another request"))
            await stores.workspaces.create_workspace(different, NewWorkspace("Twice"))
        await zf.advance(hours=25)
        assert await stores.workspaces.create_workspace(caller, NewWorkspace("Once")) != first

    async def test_caller_role_is_reread_in_the_transaction(self, zf, stores, admin):
        key = await create_api_key(zf.services, admin, NewApiKey("Reader", "viewer"))
        claimed = Caller(admin.scope, key.id, role="admin", needs="admin")
        with pytest.raises(Forbidden):
            await stores.workspaces.create_workspace(claimed, NewWorkspace("Refused"))
        await stores.api_keys.revoke_key(admin, key.id)
        with pytest.raises(Unauthenticated):
            await stores.workspaces.create_workspace(
                replace(claimed, needs="viewer"), NewWorkspace("No")
            )

    async def test_lists_are_paged_and_searched_literally(self, stores, admin):
        names = [f"Größe {number}" for number in range(7)]
        for name in [*names, "100% wool", "100 sheep"]:
            await stores.workspaces.create_workspace(admin, NewWorkspace(name))
        query, seen = WorkspaceQuery(limit=3, q="GRÖSSE"), []
        while query:
            page = await stores.workspaces.list_workspaces(admin.scope, query)
            seen += [workspace.name for workspace in page.data]
            query = page.next_cursor and replace(query, cursor=page.next_cursor)
        assert seen == names[::-1]
        page_of_matches = await stores.workspaces.list_workspaces(
            admin.scope, WorkspaceQuery(q="100%")
        )
        assert [workspace.name for workspace in page_of_matches.data] == ["100% wool"]

    async def test_grant_of_a_denied_tool_is_rejected(self, zf, stores, admin):
        app, agent = await zf.app(refund, level="deny"), await zf.agent()
        with pytest.raises(ValidationError, match="deny refund"):
            new = NewGrant(app_id=app["id"], tools=["refund"])
            await stores.grants.create_grant(admin, agent["id"], new)
        assert (await stores.grants.list_grants(admin.scope, agent["id"], PAGE)).data == []

    async def test_record_in_use_cannot_be_deleted(self, zf, stores, admin):
        app = await zf.app(refund)
        agent = await zf.agent(app)
        model = await stores.models.get_model(admin.scope, agent["model_id"])
        in_use = [
            (stores.apps.delete_app, app["id"]),
            (stores.models.delete_model, model.id),
            (stores.models.delete_connection, model.connection_id),
        ]
        for delete, record_id in in_use:
            with pytest.raises(Conflict):
                await delete(admin, record_id)
        await stores.installations.delete_installation(Caller(zf.scope), app["installation_id"])
        await stores.agents.delete_agent(admin, agent["id"])
        for delete, record_id in in_use:
            await delete(admin, record_id)
        assert await stores.secrets.find_secret(admin.scope, model.connection_id) is None

    async def test_one_review_activates_a_definition_for_all_installations(self, zf, stores, admin):
        app = await zf.app(refund)
        await stores.tool_policies.update_policy(admin, app["id"], ToolLevelsChange({}, ["refund"]))
        await (await zf.workspace()).post("/installations", app_id=app["id"])
        await zf.settle()
        scoped_installations = [
            (admin.scope.workspace(installation.workspace_id), installation)
            for installation in (
                await stores.installations.list_installations(admin.scope, PAGE)
            ).data
        ]

        async def list_app_tools():
            pages = [
                await stores.tools.list_installation_tools(s, i.id, PAGE)
                for s, i in scoped_installations
            ]
            return [tool for page in pages for tool in page.data]

        assert [(t.status, t.repeatable) for t in await list_app_tools()] == [("active", True)] * 2
        for scope, installation in scoped_installations:
            await stores.tools.record_discovery(
                scope, installation, [ToolDefinition("refund", "Now more.")]
            )
        assert [tool.status for tool in await list_app_tools()] == ["changed"] * 2
        await stores.tools.review_tool(admin, app["id"], (await list_app_tools())[0].hash)
        assert [(t.status, t.repeatable) for t in await list_app_tools()] == [("active", False)] * 2
