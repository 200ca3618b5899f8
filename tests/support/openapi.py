"""A recording REST server, and helpers that call its operations through an agent."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio.testing

from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_app
from zupflow.core.runs.setup import to_provider_name
from zupflow.testing import Harness, call

RESULT_EVENTS = ("tool_call.completed", "tool_call.failed", "tool_call.unknown")


@dataclass
class RecordedRequest:
    method: str
    path: str  # as sent, without percent-decoding
    query: str
    headers: dict
    body: bytes


class RestServer:
    """An ASGI app that records each request, and answers with `responses[path]` or 200."""

    def __init__(self):
        self.url, self.requests, self.responses = "", [], {}

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
            return
        body, has_more = b"", True
        while has_more:
            message = await receive()
            body, has_more = body + message.get("body", b""), message.get("more_body")
        path, query = scope["raw_path"].decode(), scope["query_string"].decode()
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        request = RecordedRequest(scope["method"], path, query, headers, body)
        self.requests.append(request)
        response = self.responses.get(path, (200, {"content-type": "application/json"}, b"{}"))
        status, headers, body = await response(request) if callable(response) else response
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body})


@asynccontextmanager
async def serve_rest():
    server = RestServer()
    async with serve_app(server) as server.url:
        yield server


def start_harness():
    return Harness.start({"outbound_allow": LOOPBACK_ALLOWLIST})


def build_document(paths, **fields):
    return {"openapi": "3.0.3", "info": {"title": "T", "version": "1"}, "paths": paths, **fields}


async def list_all(api, path, **query):
    page = await api.get(path, limit=200, **query)
    cursor = page["next_cursor"]
    rest = cursor and await list_all(api, path, **query | {"cursor": cursor})
    return page["data"] + (rest or [])


async def wait_for_listing(zf, app):
    """Return the installation of `app` once no discovery job of it is due or running."""
    scope = zf.scope.shared if app["shared"] else zf.scope
    while await zf.services.stores.installations.is_discovering(scope, app["installation_id"]):
        await trio.testing.wait_all_tasks_blocked(0.002)
    return await zf.ws.get(f"/installations/{app['installation_id']}")


async def install_api(zf, base_url, document=None, *, key="api", token=None, **fields):
    """Create and install an app. Its `tools` are allowed, and granted to its `agent`."""
    fields = {"auth": "token" if token else "none", "shared": False} | fields
    fields |= {"openapi": document} if document else {}
    credential = {"token": token} if token else {}
    shared_credential = credential if fields["shared"] else {}
    app = await zf.org.post(
        "/apps", key=key, name=key, base_url=base_url, **fields | shared_credential
    )
    if not app["shared"]:
        installation = await zf.ws.post("/installations", app_id=app["id"], **credential)
        app["installation_id"] = installation["id"]
    installation = await wait_for_listing(zf, app)
    assert installation["status"] == "active", installation["error"]
    tools = await list_all(zf.org, f"/apps/{app['id']}/tools")
    app["tools"] = {tool["name"]: tool for tool in tools}
    levels = dict.fromkeys(app["tools"], "allow")
    await zf.org.patch(f"/apps/{app['id']}/tool-levels", levels=levels)
    app["agent"] = await zf.agent(name=key)
    await zf.org.post(f"/agents/{app['agent']['id']}/grants", app_id=app["id"], tools=[*levels])
    return app


def find_offered_name(turn, tool):
    """Return the name under which the model is offered `tool`, which may have been shortened."""
    suffix = to_provider_name(tool)
    matches = [spec.name for spec in turn.tools if spec.name.endswith(suffix[-58:])]
    return min(matches, key=lambda name: not name.endswith(f"__{suffix}"), default=tool)


async def start_call(zf, app, tool, arguments, **run_fields):
    """Run the agent of `app` with a model that calls `tool`, and return the settled run."""
    zf.model.script(lambda turn: call(find_offered_name(turn, tool), **arguments), "Done.")
    path, body = f"/agents/{app['agent']['id']}/runs", {"input": "Go"} | run_fields
    return (await zf.ws.request("POST", path, params={"wait": 30}, json=body)).json()


async def call_tool(zf, app, tool, arguments, **run_fields):
    """Return the data of the call's result event, with the event's type as `outcome`."""
    run = await start_call(zf, app, tool, arguments, **run_fields)
    [event] = [event for event in await zf.events(run) if event["type"] in RESULT_EVENTS]
    return event["data"] | {"outcome": event["type"].removeprefix("tool_call."), "run": run}
