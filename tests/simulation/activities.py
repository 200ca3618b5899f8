"""The concurrent client actions that workloads consist of: runs, approvals and chat messages."""

import itertools
from collections.abc import Awaitable, Callable

import msgspec
import trio

from tests.simulation import chats
from tests.simulation.chats import GROUP_CHAT_ID, USER_IDS
from tests.simulation.client import SimulatedApiResponse
from tests.simulation.history import (
    Json,
    ObservedCall,
    SimulatedBot,
    SimulatedWorkspace,
    WorkloadTask,
)
from tests.simulation.system import MAX_TURNS, SimulatedSystem

_TERMINAL_STATUSES = ("completed", "failed", "cancelled")


class ClientActivities:
    """The base class of `Workloads`. It counts the activities that have not finished."""

    def __init__(self, system: SimulatedSystem) -> None:
        self._system, self._simulator, self._history = system, system.simulator, system.history
        self._client, self._tenants = system.client, system.tenants
        self._numbers = itertools.count(1)
        self.unfinished_count = 0
        system.backend.on_approval = lambda *args: self._start_activity(
            self._decide_approval, *args
        )
        system.telegram.on_buttons = lambda *args: self._start_activity(self._press_button, *args)

    async def _create_run(
        self,
        workspace: SimulatedWorkspace,
        session: str | None = None,
        agent_id: str = "",
        user: str | None = None,
    ) -> None:
        simulator, task = self._simulator, self._create_task(workspace)
        task.session = session
        wait = simulator.choose(0, 0, 0, 3)
        path = f"/agents/{agent_id or workspace.organization.agent_id}/runs?wait={wait}"
        run = await self._request_json(
            workspace, "POST", path, input=task.text, session_id=session, user=user
        )
        task.run_id, task.acknowledged = run["id"], simulator.next_tick()
        simulator.count_event("runs acknowledged", task.text, task.run_id)
        follow_ups = {
            self._cancel_run: 0.25,
            self._stream_run: 0.1,
            self._request_across_tenants: 0.12,
            self._retry_run: 0.15,
        }
        for follow_up, probability in follow_ups.items():
            if simulator.draw_boolean(probability):
                self._start_activity(follow_up, workspace, task.run_id)

    async def _cancel_run(self, workspace: SimulatedWorkspace, run_id: str) -> None:
        await self._sleep_up_to(self._simulator.choose(0.1, 2, 8))
        if run := await self._request_run(workspace, "POST", f"/runs/{run_id}/cancel"):
            status = run["status"] if run["status"] in _TERMINAL_STATUSES else "cancelled"
            self._history.cancels[run_id] = self._simulator.next_tick(), status
            self._simulator.count_event("cancels acknowledged", run_id)

    async def _retry_run(self, workspace: SimulatedWorkspace, run_id: str) -> None:
        while run := await self._request_run(workspace, "GET", f"/runs/{run_id}?wait=55"):
            if run["status"] == "failed" and not run["session_id"]:
                await self._request_json(workspace, "POST", f"/runs/{run_id}/retry")
                self._simulator.count_event("failed runs retried", run_id)
            if run["status"] in _TERMINAL_STATUSES:
                return
            await trio.sleep(10)

    async def _stream_run(self, workspace: SimulatedWorkspace, run_id: str) -> None:
        """Stream the run's events, reconnecting like a browser, until the run ends."""
        events: list[Json] = []
        headers = {"authorization": f"Bearer {workspace.key}", "accept": "text/event-stream"}
        while not events or events[-1]["type"].removeprefix("run.") not in _TERMINAL_STATUSES:
            headers["last-event-id"] = str(events[-1]["sequence"] if events else 0)
            path = f"{workspace.path}/runs/{run_id}/events"
            response = await self._client.request_once("GET", path, headers, None)
            if response.status == 404:
                return
            lines = [line[5:] for line in response.body.splitlines() if line.startswith(b"data:")]
            events += [event for event in map(msgspec.json.decode, lines) if "sequence" in event]
            await trio.sleep(1)
        self._history.streams.append((run_id, events))
        self._simulator.count_event("runs streamed", run_id)

    async def _request_across_tenants(self, owner: SimulatedWorkspace, run_id: str) -> None:
        """Request the run with another tenant's key, under either tenant's path."""
        simulator = self._simulator
        other = simulator.choose(
            *(candidate for candidate in self._tenants.workspaces[:-1] if candidate is not owner)
        )
        method, suffix = simulator.choose(("GET", ""), ("GET", "/events"), ("POST", "/cancel"))
        path = f"{simulator.choose(other, other, owner).path}/runs/{run_id}{suffix}"
        response = await self._client.request_with_retries(other.key, method, path)
        simulator.count_event("requests across tenants", path)
        simulator.check_invariant(
            response.status == 404, 6, f"{other.name} got {response.status} for {path}."
        )

    async def _decide_approval(self, workspace: SimulatedWorkspace, request: Json) -> None:
        await self._sleep_up_to(self._simulator.choose(0.1, 5, 25))
        decision = self._simulator.choose(*["approved"] * 4, "denied", None)
        if request["arguments"]["ref"] in self._history.tasks:
            decision = decision or "denied"  # A flow's call would wait a day before it expired.
        if not decision:
            return
        if decision == "approved":
            self._record_approval(request["arguments"]["ref"])
        run_id, call_id = request["run_id"], request["call_id"]
        path = f"/runs/{run_id}/approvals"
        org, body = workspace.organization, {"call_id": call_id, "decision": decision}
        # A workspace key cannot decide a shared app's call.
        key = org.key if org.shares_app else workspace.key
        response = await self._client.request_with_retries(
            key, "POST", workspace.path + path, **body
        )
        if workspace in self._history.deleted:
            return
        self._simulator.check_invariant(
            response.status in (200, 409), 5, f"{path} gave {response.status}."
        )
        if response.ok:
            self._history.decisions.append((workspace.id, run_id, call_id, decision))
            self._simulator.count_event("decisions acknowledged", call_id, decision)

    def _record_approval(self, ref: str) -> None:
        call = self._history.calls[ref]
        call.approved_at = min(call.approved_at, self._simulator.next_tick())

    async def _run_conversations(self, bot: SimulatedBot) -> None:
        simulator = self._simulator
        participants = [(7, 7), (8, 8), (GROUP_CHAT_ID, 7), (GROUP_CHAT_ID, 8)]
        participants = simulator.random.sample(participants, simulator.choose(1, 1, 2, 3))
        for _ in range(simulator.choose(2, 4, 7)):
            chat, author = simulator.choose(*participants)
            task = self._create_task(bot.workspace, turns=simulator.choose(0, 0, 1, 2))
            task.chat, task.author = (bot, chat), author
            task.command = (
                simulator.choose("/cancel", "/reset") if simulator.draw_boolean(0.12) else ""
            )
            # for the flow
            self._history.calls[task.text] = ObservedCall(task, "refund", 10, task.sent)
            self._start_activity(self._send_message, task)
            await self._sleep_up_to(simulator.choose(0.01, 1, 8))

    async def _send_message(self, task: WorkloadTask) -> None:
        assert task.chat
        await self._deliver_update(task.chat[0], chats.build_message_update(task))
        task.acknowledged = self._simulator.next_tick()
        self._simulator.count_event("messages acknowledged", task.text)

    async def _press_button(self, bot: SimulatedBot, chat: int, post: Json) -> None:
        """Press an approval button as a random chat member, who may not be an approver."""
        await self._sleep_up_to(5)
        user_id = chat if chat > 0 else self._simulator.choose(*USER_IDS)
        button = self._simulator.choose(*post["reply_markup"]["inline_keyboard"][0])
        if button["text"] == "Approve" and user_id == USER_IDS[0]:
            self._record_approval(post["text"].partition('"ref": "')[2].partition('"')[0])
        await self._deliver_update(bot, chats.build_press_update(bot, chat, user_id, button))
        self._simulator.count_event("buttons pressed", button["callback_data"])

    async def _deliver_update(self, bot: SimulatedBot, update: Json) -> None:
        update["update_id"] = self._simulator.next_tick()
        if bot.provider == "telegram" and not self._system.settings.public_url:
            return await self._system.telegram.queue_update(bot, update)
        if self._simulator.should_inject("delivery duplicated"):
            self._start_activity(
                self._post_webhook,
                bot,
                update,
                self._simulator.draw_seconds(self._simulator.choose(0.01, 20)),
            )
        late = self._simulator.should_inject("delivery reordered")
        return await self._post_webhook(bot, update, self._simulator.draw_seconds(5) if late else 0)

    async def _post_webhook(self, bot: SimulatedBot, update: Json, delay: float) -> None:
        await trio.sleep(delay)
        while True:
            headers = chats.build_signature_headers(bot, update, self._simulator.now())
            if (await self._client.request_once("POST", bot.webhook_path, headers, update)).ok:
                return
            await self._sleep_up_to(4)

    def _create_task(self, workspace: SimulatedWorkspace, turns: int | None = None) -> WorkloadTask:
        if turns is None:
            turns = self._simulator.choose(0, 1, 1, 1, 2, 2, MAX_TURNS)
        task = WorkloadTask(
            f"task{next(self._numbers)}", workspace, turns, self._simulator.next_tick()
        )
        self._history.tasks[task.text] = task
        return task

    def _choose_workspace(self) -> SimulatedWorkspace:
        """Usually return the same workspace, so that configuration changes race with its runs."""
        north, south, west, _ = self._tenants.workspaces
        return self._simulator.choose(north, north, north, south, west)

    async def _request_run(
        self, workspace: SimulatedWorkspace, method: str, path: str
    ) -> Json | None:
        response = await self._send_request(workspace, method, path)
        self._simulator.check_invariant(
            response.ok, 1, f"{path} of an acknowledged run gave {response.status}."
        )
        return response.json if response.ok else None

    async def _send_request(
        self, workspace: SimulatedWorkspace, method: str, path: str, **body: object
    ) -> SimulatedApiResponse:
        return await self._client.request_with_retries(
            workspace.key, method, workspace.path + path, **body
        )

    async def _request_json(
        self, workspace: SimulatedWorkspace, method: str, path: str, **body: object
    ) -> Json:
        response: Json = await self._client.request_json(
            workspace.key, method, workspace.path + path, **body
        )
        return response

    async def _sleep_up_to(self, max_seconds: float) -> None:
        await trio.sleep(self._simulator.draw_seconds(max_seconds))

    def _start_activity(self, activity: Callable[..., Awaitable[None]], *args: object) -> None:
        async def run_activity() -> None:
            try:
                await activity(*args)
            except AssertionError as error:
                self._simulator.check_invariant(False, 0, str(error))
            self.unfinished_count -= 1

        self.unfinished_count += 1
        self._simulator.spawn_task(run_activity)
