"""Simulated peers: a model provider, MCP servers and a customer's backend."""

import base64
import hmac
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from urllib.parse import parse_qsl, urlsplit

import msgspec
import trio

from tests.simulation.history import (
    Json,
    ObservedCall,
    ObservedHistory,
    SimulatedOrganization,
    SimulatedWorkspace,
    WorkloadTask,
)
from tests.simulation.memories import create_memory_calls
from tests.simulation.model_spending import build_usage
from tests.simulation.network import (
    PeerExchange,
    PeerResponse,
    SimulatedPeer,
    build_json_response,
    build_sse_response,
)
from tests.simulation.run_trees import create_delegating_calls
from tests.simulation.simulator import Simulator

TASK_PATTERN = re.compile(r"\btask\d+\b")
TOOLS = ("lookup", "refund", "notify", "wire", "wipe")
TOOL_CONCURRENCY = 2
HISTORY_CHARACTERS = 6000
_REMARK = "One moment. " * 501  # beside a first tool call, so that the next run must summarize
_MAX_FAULT_SECONDS = 40
_PAUSE_MARGIN_SECONDS = 2  # for a request whose permit was granted just before a 429
_WEIGHTED_TOOL_NAMES = ("lookup", "refund", "refund", "refund", "notify", "notify", "wire", "wipe")


class RecordingPeer(SimulatedPeer):
    capacity = 0  # the run capacity of a node

    def __init__(self, simulator: Simulator, history: ObservedHistory) -> None:
        self.simulator, self.history = simulator, history
        self._open: dict[Hashable, list[PeerExchange]] = defaultdict(list)

    def count_concurrent_requests(self, exchange: PeerExchange, group: Hashable) -> int:
        """Count the requests of this kind that the sender has in flight."""
        key = exchange.sender, group
        self._open[key] = [other for other in (*self._open[key], exchange) if other.open]
        return len(self._open[key])


class SimulatedModel(RecordingPeer):
    """A chat completions server.

    Like a real model, it may answer a repeated request differently.
    """

    def __init__(self, simulator: Simulator, history: ObservedHistory) -> None:
        super().__init__(simulator, history)
        self._limited_until: dict[str, float] = defaultdict(float)  # by API key and model
        self._first_rejected_at: dict[tuple[str, str, float], float] = {}

    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        simulator, body = self.simulator, exchange.body
        self.history.exposed_content.append(("a prompt", exchange.request.body))
        messages = body["messages"]
        last = max(index for index, message in enumerate(messages) if message["role"] == "user")
        texts = TASK_PATTERN.findall(
            " ".join(m["content"] for m in messages if m["role"] == "user")
        )
        task = self.history.tasks[texts[-1]]
        self._check_request(exchange, task, texts)
        if rejection := self._apply_rate_limit(exchange):
            return rejection
        if messages[0]["content"].startswith("You summarize"):
            simulator.count_event("summaries", exchange.sender, texts)
            await trio.sleep(simulator.draw_seconds(1))
            return _build_completion({"content": " ".join(["Summary of", *texts])})
        if error := await self.history.spending.inject_outage(body["model"], task.text):
            return error
        self.history.prompts[task.text] = texts
        await trio.sleep(simulator.draw_seconds(simulator.choose(0.1, 1, 4)))
        if sum(message["role"] == "assistant" for message in messages[last:]) < task.turns:
            tool_names = [
                simulator.choose(*_WEIGHTED_TOOL_NAMES) for _ in range(simulator.choose(1, 1, 2, 3))
            ]
            if "is unknown" in messages[-1].get("content", ""):
                tool_names[0] = messages[-1]["tool_call_id"].partition("-")[0]
            delta: Json = {
                "tool_calls": create_delegating_calls(
                    simulator, self.history, task, body.get("tools", [])
                )
                or create_memory_calls(simulator, body.get("tools", []))
                or [
                    self._create_tool_call(task, tool, index)
                    for index, tool in enumerate(tool_names)
                ]
            }
            if "summaries" in simulator.plan and last == len(messages) - 1:
                delta["content"] = _REMARK
        else:
            delta = {"content": f"done {task.text} as answer{simulator.next_tick()}"}
        simulator.count_event("model turns", exchange.sender, task.text, delta)
        return _build_completion(delta, build_usage(exchange))

    def _apply_rate_limit(self, exchange: PeerExchange) -> PeerResponse | None:
        """Return a 429 while the key is limited, and check that nodes obey Retry-After."""
        simulator, now = self.simulator, trio.current_time()
        key = f"{exchange.secret} {exchange.body['model']}"
        if now >= self._limited_until[key]:
            if not simulator.should_inject("model rate limit", exchange.sender):
                return None
            self._limited_until[key] = now + simulator.draw_seconds(_MAX_FAULT_SECONDS)
        until = self._limited_until[key]
        if exchange.open and not simulator.has_harmful_faults:
            rejected_at = self._first_rejected_at.setdefault((exchange.sender, key, until), now)
            message = f"{exchange.sender} sent a request before Retry-After had passed."
            simulator.check_invariant(now - rejected_at < _PAUSE_MARGIN_SECONDS, 9, message)
        return build_json_response({}, 429, retry_after=str(math.ceil(until - now)))

    def _check_request(self, exchange: PeerExchange, task: WorkloadTask, texts: list[str]) -> None:
        require, workspace = self.simulator.check_invariant, task.workspace
        self.history.requests.append((task.text, exchange))
        own_key = exchange.secret == workspace.organization.model_key
        require(own_key, 6, f"{task.text} went to the model with another organization's key.")
        is_same_tenant = all(self.history.tasks[text].workspace is workspace for text in texts)
        require(is_same_tenant, 6, f"The prompt of {task.text} holds another workspace's messages.")
        if task.is_evaluated:
            replay_count = self.count_concurrent_requests(exchange, "replays")
            message = f"{exchange.sender} has more replays than it has slots for."
            require(replay_count <= max(1, self.capacity // 4), 8, message)
            return
        request_count = self.count_concurrent_requests(exchange, workspace)
        require(
            request_count < self.capacity, 6, f"{workspace.name} took all of {exchange.sender}."
        )
        request_count = self.count_concurrent_requests(exchange, None)
        require(
            request_count <= self.capacity,
            8,
            f"{exchange.sender} has more runs than it has room for.",
        )

    def _create_tool_call(self, task: WorkloadTask, tool: str, index: int) -> Json:
        now, amount = self.simulator.next_tick(), self.simulator.choose(10, 10, 10, 90)
        ref = f"ref{now}"
        self.history.calls[ref] = ObservedCall(task, tool, amount, now)
        arguments = msgspec.json.encode({"ref": ref, "amount": amount}).decode()
        function = {"name": f"shop__{tool}", "arguments": arguments}
        return {"index": index, "id": f"{tool}-{ref}", "function": function}


def _build_completion(delta: Json, usage: Json | None = None) -> PeerResponse:
    usage = usage or {"prompt_tokens": 100, "completion_tokens": 10}
    return build_sse_response(
        {"choices": [{"delta": delta}]},
        {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage},
    )


class SimulatedMcpServer(RecordingPeer):
    """An MCP server, of the stateless revision or of one with sessions, and its REST API."""

    def __init__(self, simulator: Simulator, history: ObservedHistory, *, sessions: bool) -> None:
        super().__init__(simulator, history)
        self.tool_version = 1  # of `refund`
        self._hung_until = 0.0
        self._sessions: set[str] | None = set() if sessions else None

    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        body, sessions = exchange.body, self._sessions
        method = body.get("method")
        if exchange.request.url.endswith("/openapi.json"):
            await trio.sleep_until(self._hung_until)
            return build_json_response(self._build_document())

        def build_result(value: Json, **headers: str) -> PeerResponse:
            return build_json_response(
                {"jsonrpc": "2.0", "id": body["id"], "result": value}, 200, **headers
            )

        if self.simulator.should_inject("tool credential refused"):
            return PeerResponse(401)
        if "/api/" in exchange.request.url:
            return await self._handle_rest_call(exchange)
        if "id" not in body:
            return PeerResponse(202)
        if sessions is None and method == "server/discover":
            return build_result({"supportedVersions": ["2026-07-28"]})
        if method == "initialize":
            session = f"session{self.simulator.next_tick()}"
            (sessions if sessions is not None else set()).add(session)
            return build_result({"protocolVersion": "2025-11-25"}, mcp_session_id=session)
        if sessions is not None:
            if sessions and self.simulator.should_inject("tool session expired"):
                sessions.clear()
            if (session_id := exchange.request.headers.get("mcp-session-id")) not in sessions:
                return PeerResponse(404 if session_id else 400)
        if method == "tools/list":
            await trio.sleep_until(self._hung_until)
            return build_result({"tools": [self._build_tool_definition(name) for name in TOOLS]})
        return build_result(await self._execute_tool(exchange, body["params"]))

    def _build_document(self) -> Json:
        parameters = [{"name": name, "in": "query"} for name in ("ref", "amount")]
        paths = {}
        for name in TOOLS:
            summary = self._build_tool_definition(name)["description"]
            operation = {"operationId": name, "summary": summary, "parameters": parameters}
            paths[f"/{name}"] = {"post": operation}
        return {"openapi": "3.1.0", "paths": paths}

    async def _handle_rest_call(self, exchange: PeerExchange) -> PeerResponse:
        url = urlsplit(exchange.request.url)
        params = {"name": url.path.rpartition("/")[2], "arguments": dict(parse_qsl(url.query))}
        workspace_id = exchange.request.headers.get("zupflow-workspace-id")
        meta = {"_meta": {"zupflow/workspace_id": workspace_id} if workspace_id else {}}
        result = await self._execute_tool(exchange, params | meta)
        return PeerResponse(200, [result["content"][0]["text"].encode()], {})

    def _build_tool_definition(self, name: str) -> Json:
        version = self.tool_version if name == "refund" else 1
        schema = {"type": "object", "properties": {"ref": {"type": "string"}}}
        return {"name": name, "description": f"Edition {version}", "inputSchema": schema}

    async def _execute_tool(self, exchange: PeerExchange, params: Json) -> Json:
        simulator, ref = self.simulator, params["arguments"]["ref"]
        call = self.history.calls[ref]
        call.executions.append(exchange.sent)
        call.token = exchange.secret
        simulator.count_event("tool calls executed", exchange.sender, params["name"], ref)
        workspace = call.task.workspace
        claimed_workspace_id = params.get("_meta", {}).get("zupflow/workspace_id", workspace.id)
        is_same_tenant = (
            exchange.secret.startswith(workspace.tool_token)
            and claimed_workspace_id == workspace.id
        )
        simulator.check_invariant(
            is_same_tenant, 6, f"{ref} was made in the name of another workspace."
        )
        simulator.check_invariant(params["name"] == call.tool, 3, f"{ref} went to another tool.")
        is_within_limit = (
            self.count_concurrent_requests(exchange, exchange.secret) <= TOOL_CONCURRENCY
        )
        simulator.check_invariant(
            is_within_limit, 8, f"{exchange.sender} exceeded an app's max_concurrency."
        )
        self.history.requests.append((call.task.text, exchange))
        call_count = self.count_concurrent_requests(exchange, None)
        simulator.check_invariant(
            call_count < self.capacity, 9, f"One app took all of {exchange.sender}."
        )
        if trio.current_time() >= self._hung_until and simulator.should_inject("app hangs", ref):
            self._hung_until = trio.current_time() + simulator.draw_seconds(_MAX_FAULT_SECONDS)
        if trio.current_time() < self._hung_until:
            call.hung = True
            await trio.sleep_until(self._hung_until)
        await trio.sleep(simulator.draw_seconds(simulator.choose(0.1, 1, 4)))
        return {
            "content": [{"type": "text", "text": f"did {ref}"}],
            "isError": simulator.draw_boolean(0.1),
        }


class SimulatedBackend(RecordingPeer):
    """Receives webhooks, and the calls of flows' `http` nodes."""

    on_approval: Callable[[SimulatedWorkspace, Json], None]

    def __init__(
        self, simulator: Simulator, history: ObservedHistory, workspaces: list[SimulatedWorkspace]
    ) -> None:
        super().__init__(simulator, history)
        self._workspaces = workspaces
        self._attempt_counts = Counter[str]()
        self._flow_requests: set[bytes] = set()

    def is_exempt_from_faults(self, exchange: PeerExchange) -> bool:
        """Exempt a webhook's retries, which would otherwise be delayed by 5 and then 30 minutes."""
        if event_id := exchange.request.headers.get("webhook-id"):
            self._attempt_counts[event_id] += 1
            return self._attempt_counts[event_id] > 2
        return False

    async def handle_request(self, exchange: PeerExchange) -> PeerResponse:
        request = exchange.request
        self.history.exposed_content.append(("a webhook", request.body))
        if "idempotency-key" in request.headers:
            is_first = request.body not in self._flow_requests
            self.simulator.check_invariant(
                is_first, 2, f"A flow sent the POST {request.body!r} twice."
            )
            self._flow_requests.add(request.body)
            self.simulator.count_event("flows' HTTP calls", request.body)
        else:
            self._receive_webhook(exchange, exchange.body)
        return build_json_response({})

    def _receive_webhook(self, exchange: PeerExchange, event: Json) -> None:
        simulator, name = self.simulator, exchange.request.url.rpartition("/")[2]
        workspaces = [
            workspace for workspace in self._workspaces if workspace.organization.name == name
        ]
        organization = workspaces[0].organization
        simulator.count_event("webhooks received", event["type"], event["id"])
        simulator.check_invariant(
            _is_signed(exchange, organization), 0, f"{event['id']} is badly signed."
        )
        simulator.check_invariant(
            event["organization_id"] == organization.id, 6, f"{event['id']} went astray."
        )
        first = self.history.webhook_events.setdefault(event["id"], event)
        simulator.check_invariant(
            first == event, 5, f"{event['id']} changed between two deliveries."
        )
        if first is event and event["type"] == "approval.requested":
            self.on_approval(
                next(w for w in workspaces if w.id == event["workspace_id"]), event["data"]
            )


def _is_signed(exchange: PeerExchange, organization: SimulatedOrganization) -> bool:
    headers = exchange.request.headers
    key = base64.b64decode(organization.webhook_secret.removeprefix("whsec_"))
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode()
    digest = hmac.digest(key, signed + exchange.request.body, "sha256")
    return headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
