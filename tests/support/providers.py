"""A fake OpenAI, Anthropic, OpenRouter or compatible server, on a loopback port."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from quart import Response, request
from quart_trio import QuartTrio

from tests.support import provider_formats as formats
from tests.support.loopback import LOOPBACK_ALLOWLIST, serve_app
from tests.support.provider_formats import ModelOutput
from zupflow.adapters.local.clock import SystemClock
from zupflow.adapters.models.catalog import HttpProviderCatalog
from zupflow.adapters.models.provider import HttpModelProvider
from zupflow.adapters.outbound.client import SafeHttpClient
from zupflow.ports.models import ProviderAccess
from zupflow.tasks import open_background_nursery

PROVIDERS = ("openai", "anthropic", "openrouter", "openai_compatible")
KEY = "sk-stand-in-0123456789"
MODEL = "model-b"


@dataclass
class RawResponse:
    """A response that is sent unchanged: JSON, or else `events`."""

    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    events: list | None = None

    def response(self):
        if self.events is not None:
            return Response(formats.format_sse(self.events), content_type="text/event-stream")
        body = self.body if isinstance(self.body, str) else json.dumps(self.body)
        return Response(body, self.status, self.headers, content_type="application/json")


class FakeModelApi:
    """Answers each request with the next scripted response. The last one repeats."""

    url = ""

    def __init__(self, responses):
        self.script(*responses)
        self.sent, self.headers = [], []
        self.app = QuartTrio("provider")
        self.app.post("/v1/<path:path>")(self._serve_completion)
        self.app.get("/v1/<path:path>")(self._serve_model_list)

    def script(self, *responses):
        self._responses = list(responses) or ["Hello."]

    @property
    def requests(self):
        return [json.loads(body) for body in self.sent]

    def access(self, provider, key=KEY):
        return ProviderAccess(provider, key, self.url)

    def check_requests(self, provider):
        route = {"openai": "responses", "anthropic": "messages"}.get(provider, "completions")
        for body in self.requests:
            formats.check_request(route, body)

    async def _serve_completion(self, path):
        self.sent.append(await request.get_data())
        self.headers.append(request.headers)
        body, route = json.loads(self.sent[-1]), path.split("/")[-1]
        if rejection := _check_api_key() or _check_model_exists(route, body["model"]):
            return rejection.response()
        response = self._responses.pop(0) if self._responses[1:] else self._responses[0]
        if isinstance(response, RawResponse):
            return response.response()
        model_output = ModelOutput(response) if isinstance(response, str) else response
        offered = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
        calls = [
            (
                f"call_{len(self.sent)}_{index}",
                next((tool_name for tool_name in offered if tool_name.endswith(f"__{name}")), name),
                arguments if isinstance(arguments, str) else json.dumps(arguments),
            )
            for index, (name, arguments) in enumerate(model_output.calls)
        ]
        terminator = ["[DONE]"] if route == "completions" else []
        return RawResponse(
            events=formats.build_events(route, model_output, calls) + terminator
        ).response()

    async def _serve_model_list(self, path):
        if rejection := _check_api_key():
            return rejection.response()
        if path == "key":
            return {"data": {"limit_remaining": None}}
        if "anthropic-version" in request.headers:
            return _build_anthropic_page(request.args.get("after_id"))
        from openai.types import Model

        common_fields = {"object": "model", "created": 1, "owned_by": "x"}
        retiring = Model(id="model-c", shutdown_date="2031-01-14", **common_fields)
        models = [retiring, Model(id=MODEL, **common_fields), Model(id="model-a", **common_fields)]
        return {"object": "list", "data": [model.to_dict() for model in models]}


def _build_anthropic_page(after):
    from anthropic.types import ModelInfo

    name = {None: "model-c", "model-c": MODEL, MODEL: "model-a"}[after]
    retires = "2031-01-14T00:00:00Z" if name == "model-c" else None
    common_fields = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
    model = ModelInfo(id=name, display_name=name, retires_at=retires, **common_fields)
    return {"data": [model.to_dict(mode="json")], "has_more": name != "model-a", "last_id": name}


def _check_api_key():
    if "anthropic-version" in request.headers:
        provided_key, error = request.headers.get("x-api-key"), {"type": "authentication_error"}
    else:
        provided_key = request.headers.get("authorization", "").removeprefix("Bearer ")
        error = {"type": "invalid_request_error", "code": "invalid_api_key"}
    return provided_key != KEY and RawResponse(
        {"error": error | {"message": f"Incorrect key: {provided_key}"}}, 401
    )


def _check_model_exists(route, model):
    error = {"code": "model_not_found", "message": f"The model `{model}` does not exist."}
    if route == "messages":
        error = {"type": "not_found_error", "message": f"model: {model}"}
    return model.startswith("missing") and RawResponse({"error": error}, 404)


@asynccontextmanager
async def serve_provider(*responses):
    """Its `url` is a connection's `base_url`. `model` and `catalog` are the real adapters."""
    provider, outbound = FakeModelApi(responses), SafeHttpClient(LOOPBACK_ALLOWLIST)
    provider.model = HttpModelProvider(outbound, SystemClock())
    provider.catalog = HttpProviderCatalog(outbound, SystemClock())
    async with serve_app(provider.app) as url, open_background_nursery() as nursery:
        nursery.start_soon(outbound.run)
        provider.url = f"{url}/v1"
        yield provider
