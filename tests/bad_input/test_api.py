"""Fuzzes every route of the OpenAPI document with existing IDs, without leaving the process."""

import json
import re
from collections import Counter
from functools import cache, partial
from urllib.parse import quote, urlencode

import httpx
import pytest
import schemathesis
import trio
from schemathesis import GenerationMode

from tests.support.fuzzing import (
    EDGE_CASE_NUMBERS,
    EDGE_CASE_STRINGS,
    EDGE_CASE_STRUCTURES,
    EXAMPLE_MULTIPLIER,
    draw_examples,
)
from tests.support.identity import create_member
from tests.support.runs import refund
from tests.tenancy.world import build_request_body, resolve_path, start_populated_harness
from zupflow.api.framework import openapi
from zupflow.api.framework.app import load_route_groups
from zupflow.core.formats.schemas import Schema
from zupflow.tasks import open_background_nursery

DOCUMENT = openapi.build_document(
    [route for route_group in load_route_groups() for route in route_group.routes]
)
ROUTE_TAGS = [route_group.tag for route_group in load_route_groups()]
LIST_PATHS_BY_ID_FIELD = {
    "agent_id": "/agents",
    "app_id": "/apps",
    "connection_id": "/model-connections",
    "contact_id": "/contacts",
    "conversation_id": "/conversations",
    "flow_id": "/flows",
    "installation_id": "/installations",
    "model_id": "/models",
    "team_id": "/channel-teams",
}
# Values that pass the validation that a schema cannot express.
VALID_FIELD_VALUES = {
    "cron": "0 0 * * *",
    "input": "Hello",
    "mcp_url": "https://shop.example/mcp",
    "url": "https://hooks.example/",
    "email": "someone@example.com",
    "key": "main",
}
BODY_OVERRIDES = {
    "Create chat completion": {"model": "Planted", "messages": [{"role": "user", "content": "Hi"}]},
    "Create connect link": {"app_id": ""},
    "Create connection": {"provider": "web"},
    "Create schedule": {"agent_id": ""},
    "Set oauth client": dict.fromkeys(["authorization_url", "token_url"], "https://crm.example/"),
    "Start flow": {"contact_id": ""},
}


def list_operations(tag):
    """Return the operations with `tag`, deletions last. A quick run uses one path per handler."""
    unique_operations = {
        operation["summary"] if EXAMPLE_MULTIPLIER == 1 else (method, path): (
            method.upper(),
            path,
            operation,
        )
        for path, methods in DOCUMENT["paths"].items()
        for method, operation in methods.items()
        if tag in operation["tags"]
    }
    return sorted(unique_operations.values(), key=lambda item: (item[0] == "DELETE", -len(item[1])))


class FuzzClient:
    def __init__(self, zf):
        self.zf, self.statuses, self.violations = zf, Counter(), {}

    async def load_ids(self):
        self.ids = {}
        for name, path in LIST_PATHS_BY_ID_FIELD.items():
            response = await self.zf.ws.request("GET", path)
            response = response if response.is_success else await self.zf.org.request("GET", path)
            self.ids[name] = response.json()["data"][0]["id"]

    async def create_records(self):
        """Create an owner, who has more permissions than a key, and the records that some routes
        need.
        """
        zf = self.zf
        self.key = (await create_member(zf, "owner")).key
        self.ids["app_id"] = (await zf.app(refund, key="extra"))["id"]
        app_fields = {"name": "CRM", "mcp_url": "https://crm.example/mcp", "auth": "oauth2"}
        self.oauth_app = await zf.org.post("/apps", key="crm", **app_fields)
        self.web = await zf.ws.post(
            "/connections", provider="web", agent_ids=[self.ids["agent_id"]]
        )
        self.chat = await zf.ws.post(f"/connections/{self.web['id']}/tokens", user="ann")

    def build_valid_body(self, operation):
        fields, summary = _get_body_fields(operation), operation["summary"]
        body = (build_request_body(DOCUMENT, operation) or {}) | {
            k: VALID_FIELD_VALUES[k] for k in VALID_FIELD_VALUES if k in fields
        }
        return self.substitute_existing_ids(body | BODY_OVERRIDES.get(summary, {}))

    async def build_path(self, template):
        if template.endswith("/oauth-client"):
            return f"{self.zf.org.path}/apps/{self.oauth_app['id']}/oauth-client"
        if template.endswith("/tokens"):
            return f"{self.zf.ws.path}/connections/{self.web['id']}/tokens"
        # The event stream is excluded because it never ends.
        if template.startswith("/chat/") and not template.endswith("/events"):
            return httpx.URL(self.web["chat_url"]).path + template.partition("}")[2]
        for api, prefix in ((self.zf.org, "/v1/organizations/"), (self.zf.ws, "/v1/workspaces/")):
            if template.startswith(prefix):
                return api.path + await resolve_path(self.zf, api, template.partition("}")[2])
        return re.sub(r"\{\w+}", "x", template)

    def substitute_existing_ids(self, body):
        if not isinstance(body, dict):
            return body
        return {k: self.ids.get(k, v) if isinstance(v, str) else v for k, v in body.items()}

    async def send(self, method, path, operation, query=None, body=None):
        text = urlencode(query or {}, doseq=True, errors="surrogatepass")[:30_000]
        key = self.chat["token"] if path.startswith("/chat/") else self.key
        trio.lowlevel.current_clock().jump(0.001)  # Stay under the request rate limit.
        with trio.fail_after(3600):
            response = await self.zf.http.request(
                method,
                f"{path}?{text}",
                content=b"" if body is None else json.dumps(body, default=repr),
                headers={"Authorization": f"Bearer {key}"},
            )
        self.statuses[response.status_code] += 1
        if error := self._find_contract_violation(response, operation):
            self.violations.setdefault((operation["operationId"], error), f"{text} {body!a}"[:600])

    def _find_contract_violation(self, response, operation):
        if response.status_code >= 500 or any(
            key in response.text for key in (self.key, self.zf.org.key)
        ):
            return str(response.status_code)
        if not operation.get("x-role") or "openai" in operation["tags"]:
            return None  # HTML pages, and errors in OpenAI's format.
        documented = operation["responses"].get(
            str(response.status_code), operation["responses"]["default"]
        )
        if "content" in documented and "json" in response.headers["content-type"]:
            schema_json = json.dumps(documented["content"]["application/json"]["schema"])
            return _compile_schema(schema_json).find_error(response.json())
        return None


@cache
def _compile_schema(schema_json):
    return Schema({**json.loads(schema_json), "components": DOCUMENT["components"]})


@cache
def _load_schemathesis_schema():
    return schemathesis.openapi.from_dict(DOCUMENT)


async def _advance_clock_when_idle(clock):
    """Advance `clock` when idle, so that a hung request times out immediately.

    Trio's autojump would not wait for threads.
    """
    while True:
        await trio.testing.wait_all_tasks_blocked(0.05)
        if not trio.testing.active_thread_count():
            clock.jump(max(trio.lowlevel.current_statistics().seconds_to_next_deadline, 0))


def _fuzz_operations(tag, send_requests):
    async def run_requests():
        async with start_populated_harness() as zf, open_background_nursery() as nursery:
            nursery.start_soon(_advance_clock_when_idle, clock)
            client = FuzzClient(zf)
            await client.load_ids()
            await client.create_records()
            targets = [
                (m, await client.build_path(path), path, a) for m, path, a in list_operations(tag)
            ]
            for target_arguments in targets:
                await send_requests(client, *target_arguments)
            await zf.settle()
            return client

    clock = trio.testing.MockClock()
    client = trio.run(run_requests, clock=clock)
    assert client.violations == {}
    return client.statuses


@pytest.mark.parametrize(
    "tag", ROUTE_TAGS if EXAMPLE_MULTIPLIER > 1 else ["agents", "runs", "schedules"]
)
def test_generated_requests_get_documented_responses(tag):
    def generate_cases(method, path, operation):
        if "requestBody" not in operation and not any(
            p["in"] == "query" for p in operation["parameters"]
        ):
            return []
        schemathesis_operation = _load_schemathesis_schema()[path][method]
        path_placeholders = dict.fromkeys(re.findall(r"{(\w+)}", path), "x")  # replaced on send
        build_strategy = partial(
            schemathesis_operation.as_strategy, path_parameters=path_placeholders
        )
        modes = list(GenerationMode)[: 1 if EXAMPLE_MULTIPLIER == 1 else None]
        return [c for m in modes for c in draw_examples(build_strategy(generation_mode=m), 3)]

    generated = {
        (method, path): generate_cases(method, path, a) for method, path, a in list_operations(tag)
    }

    async def send_requests(client, method, path, template, operation):
        for case in generated[method, template]:
            body = client.substitute_existing_ids(case.body) if "requestBody" in operation else None
            await client.send(method, path, operation, case.query, body)
        await client.send(method, path, operation)

    assert _fuzz_operations(tag, send_requests)


def _get_body_fields(operation):
    if "application/json" not in operation.get("requestBody", {}).get("content", {}):
        return {}
    name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
    return DOCUMENT["components"]["schemas"][name]["properties"]


def _generate_edge_cases(schema):
    """Yield edge cases of the type of `schema`. The decoder would reject any other type."""
    json_types = {item.get("type") for item in schema.get("anyOf", [schema])}
    if json_types & {"object", None}:
        yield from EDGE_CASE_STRUCTURES
        yield {text: text for text in EDGE_CASE_STRINGS[:-5] if len(text) < 100}
        yield {"a": EDGE_CASE_NUMBERS}
    if "array" in json_types:
        yield from ([value] for value in (*EDGE_CASE_STRINGS, EDGE_CASE_STRUCTURES[-1]))
    yield from EDGE_CASE_STRINGS if "string" in json_types else ()
    yield from EDGE_CASE_NUMBERS if json_types & {"integer", "number"} else ()


@pytest.mark.parametrize("tag", ROUTE_TAGS)
def test_edge_case_value_in_a_valid_request_gets_a_documented_response(tag):
    step = 1 if EXAMPLE_MULTIPLIER > 1 else 5

    async def send_requests(client, method, path, template, operation):
        fields = _get_body_fields(operation)
        valid_body = client.build_valid_body(operation)
        queries = [item["name"] for item in operation["parameters"] if item["in"] == "query"]
        requests = [
            *(
                (path, None, valid_body | {n: v})
                for n, s in fields.items()
                for v in _generate_edge_cases(s)
            ),
            *(
                (path, {name: text}, valid_body or None)
                for name in queries
                for text in EDGE_CASE_STRINGS
            ),
        ]
        if (template.endswith("}") and "_id}" in template) or "{name}" in template:
            parts = (quote(text[:9000], "", errors="surrogatepass") for text in EDGE_CASE_STRINGS)
            requests += [
                (f"{path.rpartition('/')[0]}/{item}", None, valid_body or None) for item in parts
            ]
        for target, query, body in [(path, None, valid_body or None), *requests[::step]]:
            await client.send(method, target, operation, query, body)

    assert _fuzz_operations(tag, send_requests)
