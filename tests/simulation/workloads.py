"""The actions of customers, their backends and their admins. Each seed selects a subset."""

from collections.abc import Awaitable, Callable

import trio

from tests.simulation import model_spending
from tests.simulation.activities import ClientActivities
from tests.simulation.broadcasts import BroadcastWorkload
from tests.simulation.contactless_flows import run_contactless_flow
from tests.simulation.evaluations import evaluate_task
from tests.simulation.history import (
    Json,
    Restriction,
    SimulatedOrganization,
    SimulatedWorkspace,
)
from tests.simulation.knowledge import replace_document_repeatedly
from tests.simulation.simulator import WORKLOADS
from tests.simulation.system import MAX_TURNS
from tests.simulation.whatsapp import WhatsAppWorkload

BUSY_SECONDS = 30


class Workloads(ClientActivities):
    """Has a method `simulate_NAME` for each name in `WORKLOADS`."""

    def start_workloads(self) -> None:
        for name in self._simulator.plan:
            if name in WORKLOADS:
                self._start_activity(getattr(self, f"simulate_{name}"))
        self._start_activity(self._create_run, self._choose_workspace())

    async def simulate_runs(self) -> None:
        for _ in range(self._simulator.choose(1, 2, 4)):
            self._start_activity(self._create_run, self._choose_workspace())
            await self._sleep_up_to(8)

    async def simulate_session(self) -> None:
        workspace = self._choose_workspace()
        for _ in range(self._simulator.choose(2, 3, 4)):
            self._start_activity(self._create_run, workspace, "session")
            await self._sleep_up_to(self._simulator.choose(0.01, 1, 5))

    async def simulate_run_trees(self) -> None:
        """A director calls a manager or the clerk, or hands off. The manager calls the clerk."""
        workspace = self._choose_workspace()
        clerk_id = workspace.organization.agent_id
        model_id = (await self._request_json(workspace, "GET", f"/agents/{clerk_id}"))["model_id"]
        fields = {"instructions": "Delegate.", "model_id": model_id, "approval_seconds": 20}
        sub_agents = [{"agent_id": clerk_id, "name": "clerk"}]
        manager = await self._request_json(
            workspace, "POST", "/agents", name="Manager", sub_agents=sub_agents, **fields
        )
        sub_agents += [
            {"agent_id": manager["id"], "name": "manager"},
            {"agent_id": clerk_id, "name": "specialist", "mode": "handoff"},
        ]
        fields["max_turns"] = self._simulator.choose(6, 16)
        director = await self._request_json(
            workspace, "POST", "/agents", name="Director", sub_agents=sub_agents, **fields
        )
        for _ in range(self._simulator.choose(1, 2)):
            self._start_activity(self._create_run, workspace, None, director["id"])
            await self._sleep_up_to(8)

    async def simulate_memory(self) -> None:
        """Runs save memories, while a client deletes some of them."""
        workspace = self._choose_workspace()
        clerk_path = f"/agents/{workspace.organization.agent_id}"
        model_id = (await self._request_json(workspace, "GET", clerk_path))["model_id"]
        fields = {"instructions": "Remember.", "model_id": model_id, "memory": True}
        agent = await self._request_json(workspace, "POST", "/agents", name="Memory", **fields)
        for _ in range(3):
            user = self._simulator.choose("ada", "bo")
            self._start_activity(self._create_run, workspace, None, agent["id"], user)
            await self._sleep_up_to(8)
            for memory in (await self._request_json(workspace, "GET", "/memories"))["data"][:1]:
                await self._send_request(workspace, "DELETE", f"/memories/{memory['id']}")
                self._history.deleted_memories.add(memory["text"])

    async def simulate_knowledge(self) -> None:
        await replace_document_repeatedly(self._system, self._choose_workspace().organization)

    async def simulate_evaluation(self) -> None:
        await evaluate_task(self._system, self._create_task(self._choose_workspace()))

    async def simulate_flood(self) -> None:
        workspace = self._choose_workspace()
        for _ in range(5):
            self._start_activity(self._create_run, workspace)

    async def simulate_organization_flood(self) -> None:
        """Two workspaces use the same app and the same model connection at once."""
        for workspace in self._tenants.workspaces[:2] * 3:
            self._start_activity(self._create_run, workspace)

    async def simulate_chat(self) -> None:
        await self._run_conversations(self._tenants.bots[0])

    async def simulate_slack_chat(self) -> None:
        await self._run_conversations(self._tenants.bots[2])

    async def simulate_flow(self) -> None:
        bot = self._tenants.bots[1]
        self._start_activity(
            run_contactless_flow, self._simulator, self._request_json, bot.workspace
        )
        await self._run_conversations(bot)

    async def simulate_broadcast(self) -> None:
        await BroadcastWorkload(self._system, self._deliver_update).run()

    async def simulate_whatsapp(self) -> None:
        await WhatsAppWorkload(self._system, self._start_activity).run()

    async def simulate_files(self) -> None:
        workspace = self._choose_workspace()
        for _ in range(self._simulator.choose(2, 4)):
            name = f"upload-{next(self._numbers)}"
            file = await self._request_json(workspace, "POST", f"/files?name={name}", text=name)
            await self._sleep_up_to(5)
            path = f"/files/{file['id']}"
            content = await self._request_json(workspace, "GET", f"{path}/download")
            self._simulator.check_invariant(content == {"text": name}, 1, f"{name} has changed.")
            if self._simulator.choose(False, True):
                await self._client.request_with_retries(
                    workspace.key, "DELETE", workspace.path + path
                )

    async def simulate_schedule(self) -> None:
        task = self._create_task(
            workspace := self._choose_workspace(), turns=self._simulator.choose(0, 1)
        )
        self._history.schedules.append(task)
        fields = {"agent_id": workspace.organization.agent_id, "input": task.text}
        created = await self._request_json(
            workspace, "POST", "/schedules", cron="* * * * *", overlap="allow", **fields
        )
        path = f"/schedules/{created['id']}"
        await trio.sleep(self._simulator.choose(30, 90))
        while not (await self._request_json(workspace, "GET", path))["last_run_id"]:
            await trio.sleep(30)
        await self._request_json(workspace, "PATCH", path, enabled=False)

    async def simulate_level_changes(self) -> None:
        org = self._choose_workspace().organization
        path = f"{org.path}/apps/{org.app_id}/tool-levels"

        async def set_level(level: str = "allow") -> None:
            await self._client.request_json(org.key, "PATCH", path, levels={"refund": level})

        for _ in range(2):
            await self._sleep_up_to(3)
            await set_level(level := self._simulator.choose("approve", "deny"))
            await self._record_restriction(
                self._tenants.list_workspaces(org), "refund", level, "its level", set_level
            )

    async def simulate_grant_changes(self) -> None:
        org = self._choose_workspace().organization
        path = f"{org.path}/agents/{org.agent_id}/grants/{org.grant_id}"

        async def update_grant(tool: str = "notify", *, requires_approval: bool = False) -> None:
            fields = {"tools": [tool], "approval_required": [tool] if requires_approval else []}
            await self._client.request_json(org.key, "PATCH", path, **fields)

        for _ in range(2):
            await self._sleep_up_to(3)
            level = self._simulator.choose("approve", "deny")
            await (
                update_grant("lookup") if level == "deny" else update_grant(requires_approval=True)
            )
            await self._record_restriction(
                self._tenants.list_workspaces(org), "notify", level, "its grant", update_grant
            )

    async def simulate_tool_change(self) -> None:
        """The server changes a tool, an admin has it listed again, and later reviews it."""
        workspace = self._choose_workspace()
        org = workspace.organization
        owner_path = workspace.path if len(self._tenants.list_workspaces(org)) > 1 else org.path
        path = f"{owner_path}/installations/{workspace.installation_id}"
        await self._sleep_up_to(3)
        self._system.mcp_servers[org].tool_version += 1
        edited, changed = self._simulator.next_tick(), list[Json]()
        while not changed:
            await self._client.request_json(org.key, "POST", f"{path}/discover")
            await trio.sleep(3)
            tools = (await self._client.request_json(org.key, "GET", f"{path}/tools"))["data"]
            changed = [tool for tool in tools if tool["status"] == "changed"]

        async def review_tool() -> None:
            reviews = f"{org.path}/apps/{org.app_id}/tool-reviews"
            await self._client.request_json(org.key, "POST", reviews, hash=changed[0]["hash"])

        await self._record_restriction(
            [workspace], "refund", "approve", "its change", review_tool, edited
        )

    async def simulate_installation_change(self) -> None:
        """A customer replaces a token, or removes the installation and creates it again."""
        workspace = self._tenants.workspaces[0]
        path, token = f"/installations/{workspace.installation_id}", f"{workspace.tool_token}-new"
        await self._sleep_up_to(8)
        if "tool_change" in self._simulator.plan or self._simulator.draw_boolean(0.4):
            await self._request_json(workspace, "PATCH", path, token=token)
            self._history.new_tokens[workspace] = self._simulator.next_tick()
            return
        await self._send_request(workspace, "DELETE", path)
        fields = {"app_id": workspace.organization.app_id, "token": token}
        await self._record_restriction(
            *([workspace], None, "deny", "its app's removal"),
            lambda: self._request_json(workspace, "POST", "/installations", **fields),
        )

    async def simulate_workspace_deletion(self) -> None:
        workspace = self._tenants.workspaces[-1]
        org = workspace.organization
        for _ in range(2):
            path = f"/agents/{org.agent_id}/runs"
            await self._request_json(
                workspace, "POST", path, input=self._create_task(workspace).text
            )
        await self._sleep_up_to(self._simulator.choose(0.1, 2, 6))
        self._history.deleted.append(workspace)
        await self._client.request_with_retries(org.key, "DELETE", workspace.path)
        restriction = Restriction(
            [workspace], None, "deny", "its deletion", self._simulator.next_tick()
        )
        self._history.restrictions.append(restriction)

    async def simulate_pause(self) -> None:
        workspace = self._choose_workspace()
        org, paused = workspace.organization, self._tenants.list_workspaces(workspace.organization)
        path = self._simulator.choose(workspace.path, org.path, f"{org.path}/apps/{org.app_id}")
        await self._sleep_up_to(10)
        await self._client.request_json(org.key, "POST", f"{path}/pause")
        await self._record_restriction(
            *([workspace] if path == workspace.path else paused, None, "deny", "a pause"),
            lambda: self._client.request_json(org.key, "POST", f"{path}/resume"),
        )

    async def simulate_budget(self) -> None:
        org: SimulatedOrganization = self._choose_workspace().organization
        tokens = self._simulator.choose(2500, 4000, 1_000_000)
        await self._client.request_json(
            org.key, "PUT", f"{org.path}/budget", tokens=tokens, period="month"
        )

    async def simulate_money_budget(self) -> None:
        """Two users start, at once, more turns than the budget in money can pay for."""
        workspace, simulator = self._choose_workspace(), self._simulator
        budget = {simulator.choose("cost", "user_cost"): simulator.choose("0.02", "0.045")}
        org = workspace.organization
        await self._client.request_json(org.key, "PUT", f"{workspace.path}/budget", **budget)
        agent_id = await self._create_fallback_agent(workspace)
        self._history.spending.budgets[agent_id] = budget
        for user in ("ann", "ann", "ann", "bob"):
            self._start_activity(self._create_run, workspace, None, agent_id, user)

    async def simulate_fallback(self) -> None:
        """An agent's first model fails for good, possibly in the middle of a run."""
        workspace, spending = self._choose_workspace(), self._history.spending
        spending.outage = self._simulator.choose("error", "rate_limit", "hang")
        spending.answers_before_outage = self._simulator.choose(0, 1, 2)
        agent_id = await self._create_fallback_agent(workspace)
        for _ in range(self._simulator.choose(1, 3)):
            self._start_activity(self._create_run, workspace, None, agent_id)
            await self._sleep_up_to(3)

    async def _create_fallback_agent(self, workspace: SimulatedWorkspace) -> str:
        org = workspace.organization

        async def create_resource(path: str, /, **body: object) -> str:
            created = await self._client.request_json(org.key, "POST", org.path + path, **body)
            return str(created["id"])

        connections = await self._client.request_json(
            org.key, "GET", f"{org.path}/model-connections"
        )
        model_fields = {"max_output_tokens": 500, "context_tokens": 128_000}
        model_fields["connection_id"] = connections["data"][-1]["id"]
        first_id, spare_id = [
            await create_resource("/models", name=name, prices=prices, **model_fields)
            for name, prices in model_spending.PRICES.items()
        ]
        agent_id = await create_resource(
            "/agents",
            name=f"Resilient {next(self._numbers)}",
            instructions="Help.",
            model_id=first_id,
            fallback_model_ids=[spare_id],
            fallback_after_seconds=model_spending.FALLBACK_AFTER_SECONDS,
            max_turns=MAX_TURNS,
            approval_seconds=20,
        )
        await create_resource(f"/agents/{agent_id}/grants", app_id=org.app_id, tools=["lookup"])
        self._history.spending.agent_ids.add(agent_id)
        return agent_id

    async def _record_restriction(
        self,
        workspaces: list[SimulatedWorkspace],
        tool: str | None,
        level: str,
        reason: str,
        remove_restriction: Callable[[], Awaitable[object]],
        voids_before: int = 0,
    ) -> None:
        restriction = Restriction(workspaces, tool, level, reason, self._simulator.next_tick())
        restriction.voids_before = voids_before
        self._history.restrictions.append(restriction)
        await self._sleep_up_to(15)
        restriction.until = self._simulator.next_tick()
        await remove_restriction()
