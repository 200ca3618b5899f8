"""The table of routes in docs/reference/api.md. `python -m tests.client.route_table` writes it."""

import re
from pathlib import Path

from zupflow.api.framework import app, openapi
from zupflow.api.framework.routing import ORG, WS

PAGE_PATH = Path(__file__).parents[2] / "docs/reference/api.md"
TABLE_HEADER = "| Path | Methods, and the role that each needs |\n| --- | --- |\n"
_TABLE = re.compile(re.escape(TABLE_HEADER) + r"(\|.*\n)*")


def list_route_roles():
    """The role of each (method, path) in the OpenAPI document."""
    document = openapi.build_document(
        [route for section in app.load_route_groups() for route in section.routes]
    )
    return {
        (method.upper(), abbreviate_path(path)): operation.get("x-role", "–")
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def abbreviate_path(path):
    return re.sub(r"\{\w+_id\}", "{id}", path.replace(ORG, "O").replace(WS, "W"))


def render_table():
    paths = {}
    for (method, path), role in list_route_roles().items():
        paths.setdefault(path, {}).setdefault(role, []).append(method)
    rows = []
    for path, roles in paths.items():
        suffix = path[1:]
        if path[0] in "OW" and paths.get(f"O{suffix}") == paths.get(f"W{suffix}"):
            path = f"O\\|W{suffix}"
        required_roles = "; ".join(
            f"{', '.join(methods)} {role}" for role, methods in roles.items()
        )
        rows.append(f"| `{path}` | {required_roles} |\n")
    return TABLE_HEADER + "".join(dict.fromkeys(rows))


def render_page():
    page, count = _TABLE.subn(lambda _: render_table(), PAGE_PATH.read_text())
    assert count == 1
    return page


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
