import re
import subprocess
import sys
from typing import get_args

import httpx
from quart import Response

from tests.client import route_table
from zupflow.api.framework import app
from zupflow.client import Zupflow
from zupflow.client.operations import ApiResource, IteratorOperation, Operation
from zupflow.core.records import Page

EXCLUDED_PATH_PREFIXES = (
    "/health",  # for probes, as /metrics is for Prometheus
    "/metrics",
    "/webhook/",  # for chat providers
    "/chat/",  # for browsers, as are the next two
    "/connect/",
    "/channel-apps/callback",
    "W/openai/",  # for OpenAI's own client
    "W/agents/{}/ag-ui",  # for AG-UI clients
    "W/mcp",  # for MCP clients
)


def list_operations():
    client = Zupflow("key", "http://zupflow.test", http=httpx.Client(transport=object()))
    resources = [client, *(item for item in vars(client).values() if isinstance(item, ApiResource))]
    attributes = (getattr(type(item), name, None) for item in resources for name in dir(type(item)))
    return [item for item in attributes if isinstance(item, Operation | IteratorOperation)]


def expand_route(operation):
    method, path = operation.route.replace("/v1/workspaces/{id}", "W").split()
    paths = [f"O{path[3:]}", f"W{path[3:]}"] if path.startswith("O|W") else [path]
    return [(method, erase_parameter_names(item)) for item in paths]


def erase_parameter_names(path):
    return re.sub(r"\{\w+\}", "{}", path)


def test_operations_and_routes_correspond_one_to_one():
    served = {
        (method, erase_parameter_names(path)) for method, path in route_table.list_route_roles()
    }
    expected = {route for route in served if not route[1].startswith(EXCLUDED_PATH_PREFIXES)}
    assert {route_key for item in list_operations() for route_key in expand_route(item)} == expected


def test_operations_use_request_and_response_types_of_their_routes():
    routes = [route for section in app.load_route_groups() for route in section.routes]
    hints = {
        (r.method, erase_parameter_names(route_table.abbreviate_path(r.path))): r.hints
        for r in routes
    }
    declared = [
        item
        for item in list_operations()
        if item.execute.__closure__ and item.route != "GET /ready"
    ]
    assert len(declared) > 100
    for operation in declared:
        cells = (cell.cell_contents for cell in operation.execute.__closure__)
        client_values = dict(zip(operation.execute.__code__.co_freevars, cells, strict=True))
        for route_key in expand_route(operation):
            route_hints = hints[route_key]
            response_type = route_hints["return"]
            if Response in get_args(response_type):
                response_type = get_args(response_type)[0]
            # A download yields the bytes of a raw response.
            declared_type = client_values.get("response_type", client_values.get("page_type"))
            assert (declared_type or Response) == response_type, route_key
            request_type = client_values.get("request_type", client_values.get("query_type"))
            if "body" in route_hints:
                assert request_type is route_hints["body"], route_key
            elif request_type.__struct_fields__:
                assert {*request_type.__struct_fields__} <= {
                    *route_hints["query"].__struct_fields__
                }, route_key
            if getattr(response_type, "__origin__", None) is Page and "query" in route_hints:
                assert isinstance(operation, IteratorOperation), route_key


def test_documented_routes_match_served_routes():
    message = "Run `python -m tests.client.route_table`."
    assert route_table.PAGE_PATH.read_text() == route_table.render_page(), message


def test_importing_client_imports_no_server_module():
    code = "import sys, zupflow.client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {".".join(name.split(".")[:2]) for name in modules if name.startswith("zupflow.")}
    assert packages == {"zupflow.client", "zupflow.core", "zupflow.tools"}
    assert not {"quart", "hypercorn", "sqlite3", "zupflow_actors", "cryptography", "jwt"} & {
        *modules
    }
