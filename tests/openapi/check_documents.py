"""Imports OpenAPI documents, calls each operation, and validates the requests independently.

    python -m tests.openapi.check_documents DOCUMENT...

Each tool is called twice through an agent, with its required arguments and with all of them. A
loopback server records the requests. They are validated against the document by `openapi-core`, or
for Swagger 2.0 by `bravado-core`, which must be installed separately.
"""

import json
import math
import re
import string
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import trio
import yaml
from hypothesis import Phase, find, settings, strategies
from werkzeug.wrappers import Request

from bench.stalls import PassTimer
from tests.support.openapi import call_tool, install_api, list_all, serve_rest, start_harness
from zupflow.adapters.models.schemas import translate_parameters
from zupflow.core.agents.turns import ToolSpec
from zupflow.tuning import tune_process

TOKEN = "token-0123456789"
MAX_OPTIONAL_DEPTH = 4
FORMAT_EXAMPLES = {
    "date-time": "2030-01-02T03:04:05Z",
    "date": "2030-01-02",
    "time": "03:04:05Z",
    "uri": "https://example.com/a",
    "url": "https://example.com/a",
    "email": "ann@example.com",
    "uuid": "12345678-1234-4234-8234-123456789012",
    "byte": "aGk=",
}


def generate_value(schema, root, depth, variant=0):
    """Return a value for `schema`. Objects get their optional properties down to `depth` levels.

    Scalars differ for each `variant`, as the items of a set must.
    """
    if reference := schema.get("$ref"):
        schema = root["$defs"][reference.rpartition("/")[2]]
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if (
        parts := schema.get("allOf", [])
        + [branch for branch in schema.get("anyOf", []) if branch.get("type") != "null"][:1]
    ):
        merged = {key: value for key, value in schema.items() if key not in ("allOf", "anyOf")}
        for part in parts:
            part = root["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = merged.get("required", []) + part.get("required", [])
            merged = merged | part | {"properties": properties, "required": required}
        return generate_value(merged, root, depth, variant)
    types = schema.get("type", "object" if schema.get("properties") else "string")
    type_name = types if isinstance(types, str) else min(types, key=lambda name: name == "null")
    if type_name == "object":
        properties = schema.get("properties", {})
        names = [*schema.get("required", []), *(properties if depth > 0 else [])]
        names = [*dict.fromkeys(names)] or [*properties][: schema.get("minProperties", 0)]
        names = names or ["key"] * bool(schema.get("minProperties"))
        other = schema.get("additionalProperties") or {}
        return {
            name: generate_value(properties.get(name, other), root, depth - 1) for name in names
        }
    if type_name == "array":
        count = min(max(schema.get("minItems", 0), int(depth > -2)), schema.get("maxItems", 99))
        return [generate_value(schema.get("items", {}), root, depth - 1, n) for n in range(count)]
    return generate_scalar(schema, type_name, variant)


def generate_scalar(schema, type_name, variant):
    if type_name in ("integer", "number"):
        minimum = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        return min(math.ceil(minimum) + variant, schema.get("maximum", math.inf))
    if type_name != "string":
        return {"boolean": True}.get(type_name)
    min_length, max_length = schema.get("minLength", 1), schema.get("maxLength", 10**6)
    if "pattern" in schema:
        return find_match(schema["pattern"], max(min_length, 1) + variant)
    return FORMAT_EXAMPLES.get(schema.get("format"), "a b&c"[:max_length].ljust(min_length, "x"))


@cache
def find_match(pattern, min_length):
    texts = strategies.from_regex(pattern, fullmatch=True, alphabet=string.printable[:94])
    options = settings(database=None, derandomize=True, phases=[Phase.generate])
    return find(texts, lambda text: len(text) >= min_length, settings=options)


def to_werkzeug_request(recorded, base_url):
    return Request.from_values(
        recorded.path,
        base_url,
        recorded.query,
        method=recorded.method,
        headers=recorded.headers,
        data=recorded.body,
    )


def create_openapi_validator(document, base_url):
    """Return a function that raises an exception unless a request is valid for its operation."""
    from openapi_core import Config, OpenAPI
    from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest

    def validate_request(recorded, method, path):
        # Many paths differ only in their variables' names, so the validator gets just this one.
        path_item = document["paths"][path] | {"servers": [{"url": base_url}]}
        path_item[method] = path_item[method] | {"servers": path_item["servers"], "security": []}
        api = OpenAPI.from_dict(
            document | {"paths": {path: path_item}}, config=Config(spec_validator_cls=None)
        )
        api.validate_request(WerkzeugOpenAPIRequest(to_werkzeug_request(recorded, base_url)))

    return validate_request


def create_swagger_validator(document, base_url):
    from bravado_core.operation import Operation
    from bravado_core.request import unmarshal_request
    from bravado_core.spec import Spec

    # `Spec.from_dict` would also discover models, for which it downloads metaschemas.
    spec = Spec(document, config={"use_models": False})

    def validate_request(recorded, method, path):
        request = to_werkzeug_request(recorded, base_url)
        names = re.findall(r"\{(.+?)\}", path)
        pattern = "([^/]+)".join(map(re.escape, re.split(r"\{.+?\}", path)))
        incoming = SimpleNamespace(
            path=dict(zip(names, re.fullmatch(pattern, request.path).groups(), strict=True)),
            query=request.args,
            form=request.form,
            headers=request.headers,
            files=request.files,
            json=lambda: json.loads(recorded.body),
        )
        unmarshal_request(
            incoming, Operation.from_spec(spec, path, method, document["paths"][path][method])
        )

    return validate_request


def describe_error(error):
    while error.__cause__:
        error = error.__cause__
    details = [item.message[-150:] for item in getattr(error, "schema_errors", ())]
    return f"{type(error).__name__}: {'; '.join(details) or error}"[:300]


async def check_document(path):
    """Print each problem of the document at `path`, and return the counts of its results."""
    data, counts = path.read_bytes(), Counter()
    document = json.loads(json.dumps(yaml.load(data, yaml.CSafeLoader), default=str))
    async with start_harness() as zf, serve_rest() as server:
        server.responses["/document"] = 200, {}, data
        await zf.org.get("/apps")  # The first request builds the routes.
        trio.lowlevel.add_instrument(timer := PassTimer(time.thread_time))
        fields = {"openapi_url": f"{server.url}/document", "allow_path_slashes": True}
        app = await install_api(zf, server.url, token=TOKEN, **fields)
        trio.lowlevel.remove_instrument(timer)
        counts["longest pass during import, ms of CPU"] = round(timer.max_seconds * 1000)
        is_swagger = "swagger" in document
        create_validator = create_swagger_validator if is_swagger else create_openapi_validator
        validate_request = create_validator(document, server.url)
        for operation in await list_all(zf.org, f"/apps/{app['id']}/operations"):
            name = operation["name"]
            counts[operation["status"]] += 1
            if operation["reason"]:
                print(f"  {name}: {operation['reason']}")
                continue
            schema = app["tools"][name]["input_schema"]
            for is_gemini in (False, True):
                translate_parameters(ToolSpec(name, "", schema), is_gemini=is_gemini)
            for depth in (0, MAX_OPTIONAL_DEPTH):
                event = await call_tool(zf, app, name, generate_value(schema, schema, depth))
                problem = event["outcome"] != "completed" and event["result"][:300]
                try:
                    if not problem:
                        method = operation["method"].lower()
                        validate_request(server.requests.pop(), method, operation["path"])
                except Exception as error:
                    problem = describe_error(error)
                counts["invalid calls" if problem else "valid calls"] += 1
                if problem:
                    print(f"  {name} ({'all' if depth else 'required'} arguments): {problem}")
    return counts


def main(paths):
    has_failed = False
    tune_process()
    for path in paths:
        print(path)
        counts = trio.run(check_document, Path(path))
        print("  " + ", ".join(f"{label}: {count}" for label, count in counts.items()))
        has_failed |= bool(counts["invalid calls"])
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
