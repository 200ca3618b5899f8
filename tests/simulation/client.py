"""An API client that goes through the load balancer and retries as the docs advise."""

import traceback
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

import msgspec
import trio

from tests.simulation.cluster import SimulatedCluster
from tests.simulation.history import Json, ObservedHistory
from tests.simulation.process import NodeProcess
from tests.simulation.scheduler import CURRENT_PROCESS
from zupflow.tasks import open_background_nursery


@dataclass
class SimulatedApiResponse:
    status: int = 0  # 0 if the connection was lost
    body: bytes = b""
    done: trio.Event = field(default_factory=trio.Event)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class SimulatedApiClient:
    def __init__(self, cluster: SimulatedCluster, history: ObservedHistory) -> None:
        self._cluster, self._simulator, self._history = cluster, cluster.simulator, history

    async def request_with_retries(
        self, key: str, method: str, path: str, /, **body: object
    ) -> SimulatedApiResponse:
        """Retry until the status is definite. All attempts of a POST share an Idempotency-Key."""
        headers = {"authorization": f"Bearer {key}"}
        if method == "POST":
            headers["idempotency-key"] = (
                f"request-{self._simulator.now()}-{self._simulator.next_tick()}"
            )
        while True:
            response = await self.request_once(method, path, headers, body)
            if response.status not in (0, 503):
                return response
            await trio.sleep(0.2 + self._simulator.draw_seconds(3))

    async def list_records(self, key: str, path: str) -> list[Json]:
        """Return the list at `path`, which must fit in one page."""
        page = await self.request_json(key, "GET", path)
        assert not page["next_cursor"], f"{path} has more than a page."
        return list(page["data"])

    async def request_json(self, key: str, method: str, path: str, /, **body: object) -> Any:
        response = await self.request_with_retries(key, method, path, **body)
        assert response.ok, f"{method} {path} was answered {response.status} {response.body!r}"
        return response.json if response.body else None

    async def request_once(
        self, method: str, path: str, headers: dict[str, str], body: object
    ) -> SimulatedApiResponse:
        simulator, process = self._simulator, await self._cluster.choose_serving_process()
        response, disconnected = SimulatedApiResponse(), trio.Event()
        payload = msgspec.json.encode(body) if body else b""
        context = Context()
        context.run(CURRENT_PROCESS.set, process)
        request = _build_asgi_scope(method, path, headers | {"content-length": str(len(payload))})
        context.run(
            process.nursery.start_soon,
            self._serve_request,
            process,
            request,
            payload,
            disconnected,
            response,
        )
        # An abandoned request may take effect much later, which is safe only for a POST with its
        # key.
        if method == "POST" and simulator.should_inject("caller hangs up"):
            await trio.sleep(simulator.draw_seconds(self._cluster.commit_seconds))
            disconnected.set()
            return SimulatedApiResponse()
        await response.done.wait()
        # The webhook hash is not seeded, so the trace omits it.
        traced_path = "/webhook" if path.startswith("/webhook") else path
        simulator.record_trace(process, method, traced_path, response.status)
        simulator.check_invariant(
            response.status != 500, 0, f"{method} {traced_path} was answered 500."
        )
        self._history.exposed_content.append(("an answer of the API", response.body))
        return (
            SimulatedApiResponse() if simulator.should_inject("answer to caller lost") else response
        )

    async def _serve_request(
        self,
        process: NodeProcess,
        request: Any,
        payload: bytes,
        disconnected: trio.Event,
        response: SimulatedApiResponse,
    ) -> None:
        unread = [{"type": "http.request", "body": payload}]

        async def receive() -> Any:
            if unread:
                return unread.pop()
            await disconnected.wait()
            return {"type": "http.disconnect"}

        async def send(message: Any) -> None:
            if not process.dead:
                response.status = message.get("status", response.status)
                response.body += message.get("body", b"")
                if "status" not in message and not message.get("more_body"):
                    disconnected.set()

        async def cancel_on_disconnect() -> None:
            await disconnected.wait()
            nursery.cancel_scope.cancel()

        try:
            async with open_background_nursery() as nursery:
                nursery.start_soon(cancel_on_disconnect)
                await self._cluster.app(request, receive, send)
        except* Exception as error:
            stack = "".join(traceback.format_exception(error))
            self._simulator.check_invariant(False, 0, f"An error escaped from a request:\n{stack}")
        finally:
            if not disconnected.is_set():
                response.status = 0
            response.done.set()


def _build_asgi_scope(method: str, target: str, headers: dict[str, str]) -> dict[str, object]:
    path, _, query = target.partition("?")
    all_headers = {"host": "zupflow.test", **headers}
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "scheme": "https",
        "method": method,
        "path": path,
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in all_headers.items()],
    }
