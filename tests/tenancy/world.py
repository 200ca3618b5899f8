"""A workspace with one record of each kind, and requests built from the OpenAPI document."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from tests.support.flows import build_input_node, build_linear_flow, publish_flow
from tests.support.identity import create_member
from tests.support.runs import refund
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.core.jobs import Demand, NewJob
from zupflow.core.tenancy.access import Caller
from zupflow.core.tenancy.members import NewInvitation
from zupflow.ports.outbound import OutboundError
from zupflow.testing import Chat, Harness

_SAMPLES = {
    "call_id": "call_1",
    "condition": "true",
    "events": ["run.completed"],
    "origin": "https://example.com",
    "tools": ["refund"],
}
_EXTRA_REQUIRED_FIELDS = {
    "Budget": ["tokens"],
    "NewDocument": ["text"],
    "NewGrant": ["app_id"],
}  # optional fields, without which a body is refused
_UNLISTED_IDS = {"turns": "1", "credentials": "planted", "users": "planted"}


class _OfflineOutbound:
    check = SafeHttpClient(()).check  # validates the URL without network access

    async def send(self, request):
        self.stream(request)

    def stream(self, request):
        raise OutboundError("connect", "Nothing leaves this test.", sent=False)


@asynccontextmanager
async def start_populated_harness():
    """Yield a populated harness. Records private to its workspace contain "Planted"."""
    settings = {"channel_provisioner": "scripted", "public_url": "https://zupflow.example"}
    async with Harness.start(settings, outbound=_OfflineOutbound()) as zf:
        await populate_workspace(zf)
        yield zf


async def populate_workspace(zf, suffix=""):
    """Create one record of each kind. `suffix` makes the keys of a second set unique."""
    app = await zf.app(refund, key=f"shop{suffix}")
    shared = await zf.app(refund, key=f"own{suffix}", shared=True)
    connection = await zf.org.post("/model-connections", provider="openai", api_key="sk-unused")
    model = await zf.org.post("/models", connection_id=connection["id"], name="scripted")
    agent = await zf.agent(app, model_id=model["id"])
    workspace_agent = await zf.ws.post(
        "/agents", name="Planted", instructions="", model_id=agent["model_id"]
    )
    grant = {"app_id": app["id"], "tools": ["refund"]}
    await zf.ws.post(f"/agents/{workspace_agent['id']}/grants", **grant)
    await zf.org.post("/webhooks", url="https://hooks.example/", events=_SAMPLES["events"])
    for api, name in ((zf.org, f"everyones{suffix}"), (zf.ws, "Planted")):
        flow = await publish_flow(api, build_linear_flow(build_input_node("name")), name)
        flow_id = flow.get("flow_id") or flow["id"]
        await api.post(f"/flows/{flow_id}/grants", **grant)
        await api.put(
            f"/flows/{flow_id}/credentials/planted", secret="s" * 20, origin=_SAMPLES["origin"]
        )
    run = await zf.run(workspace_agent, "Planted", user="planted")
    await zf.ws.post(f"/runs/{run['id']}/feedback", rating="down", comment="Planted")
    for api, owner in ((zf.org, agent), (zf.ws, workspace_agent)):
        await api.patch(f"/agents/{owner['id']}/draft", max_turns=3)
    chat = await Chat.connect(zf, default_flow_id=flow_id)
    await chat.say("Planted")
    await zf.ws.post(f"/conversations/{chat.conversation_id()}/notes", text="Planted")
    await zf.ws.post("/broadcasts", connection_id=chat.id, name="Planted", text="Planted")
    send_at = datetime.fromtimestamp(zf.services.clock.now(), UTC) + timedelta(days=3000)
    await zf.ws.post(
        "/broadcasts", connection_id=chat.id, text="Planted", send_at=send_at.isoformat()
    )
    await zf.ws.post("/segments", name=f"Planted{suffix}", condition="true")
    await zf.ws.post("/queues", name=f"Planted{suffix}")
    await zf.ws.post("/saved-replies", name=f"Planted{suffix}", text="Planted")
    team = await zf.ws.post("/channel-teams", refresh_token=f"xoxe-1-planted{suffix}")
    await zf.ws.post("/channel-apps", team_id=team["id"], agent_id=workspace_agent["id"])
    await zf.ws.post(
        "/schedules", cron="0 0 1 1 *", agent_id=workspace_agent["id"], input="Planted"
    )
    for api, name in ((zf.org, "everyones"), (zf.ws, "Planted")):
        await api.request("POST", "/files", params={"name": name}, content=name)
        base = await api.post("/knowledge-bases", name=name)
        await api.post(f"/knowledge-bases/{base['id']}/documents", external_id=name, text=name)
    await zf.ws.post("/memories", user="planted", text="Planted")
    for api, name in ((zf.org, "everyones"), (zf.ws, "Planted")):
        dataset = await api.post("/datasets", name=name)
        await api.post(f"/datasets/{dataset['id']}/cases", input=name)
        await api.post("/evaluations", dataset_id=dataset["id"], agent_id=agent["id"])
    await zf.settle()
    await zf.ws.post("/exports")
    await zf.ws.post("/connect-links", app_id=app["id"], name="Planted")
    await zf.org.post("/connect-links", app_id=shared["id"])
    await create_member(zf, "operator")
    invitation = NewInvitation(f"new{suffix}@example.com", "viewer")
    await zf.services.stores.members.create_invitation(Caller(zf.scope.shared), invitation)
    queue = zf.services.queue
    await queue.enqueue(NewJob(zf.scope, "chore"))
    (job,) = (await queue.claim([Demand("chore", 10)], 30)).jobs
    await queue.dead_letter_job(job, "Planted")


async def resolve_path(zf, api, template):
    """Return `template` with each parameter replaced by an ID that `api` lists for it."""
    path = ""
    for part in template.split("/")[1:]:
        if part.startswith("{"):
            part = _UNLISTED_IDS.get(path.rpartition("/")[2]) or await _find_listed_id(
                api, path, part[1:-1]
            )
        path += f"/{part}"
    return path


async def _find_listed_id(api, path, parameter):
    if "/messages/" in path:  # A message's files have no list of their own.
        path = "/files"
    records = (await api.get(path))["data"]
    if "/workspaces/" in api.path:  # Shared records are visible to other workspaces too.
        records = [record for record in records if record.get("workspace_id", True)]
        records = [record for record in records if "Planted" in str(record)] or records
    assert records, f"`populate_workspace` must create a record for {path}."
    return str(records[0].get(parameter) if "id" not in records[0] else records[0]["id"])


def build_request_body(document, operation):
    """Return a minimal valid body for `operation`, so that the request reaches the ID lookup."""
    if "application/json" not in operation.get("requestBody", {}).get("content", {}):
        return None
    return _build_sample(
        document, operation["requestBody"]["content"]["application/json"]["schema"]
    )


def _build_sample(document, schema):
    if "$ref" in schema:
        return _build_sample(
            document, document["components"]["schemas"][schema["$ref"].split("/")[-1]]
        )
    if "anyOf" in schema:
        return _build_sample(document, next(s for s in schema["anyOf"] if s.get("type") != "null"))
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        names = [*schema.get("required", []), *_EXTRA_REQUIRED_FIELDS.get(schema.get("title"), [])]
        return {
            n: _SAMPLES.get(n) or _build_sample(document, schema["properties"][n]) for n in names
        }
    return {"string": "x" * 20, "array": [], "boolean": True}.get(schema.get("type"), 1)
