"""What the API offers an editor: warnings, handles, node types and a definition's own tests."""

import pytest
from click.testing import CliRunner

from tests.support.flows import build_input_node, build_linear_flow, build_message_node, build_node
from zupflow.cli.flows import flow as flow_command
from zupflow.core.flows.checks import check_definition
from zupflow.core.flows.registry import NodeRegistry
from zupflow.core.formats.yaml_text import to_yaml

TESTED_FLOW = build_linear_flow(
    build_input_node("name", "Name?"),
    build_message_node("greet", "Hello {{ flow.name }}"),
    tests=[
        {"name": "greets", "steps": [{"expect": "Name?"}, {"say": "Ada"}, {"expect": "Hello Ada"}]},
        {"name": "is wrong", "steps": [{"expect": "Name?"}, {"expect": "Bye"}]},
    ],
)


def list_warnings(*nodes, **header):
    report = check_definition(build_linear_flow(*nodes, **header), NodeRegistry())
    assert report.errors == []
    return [(warning.path, warning.message) for warning in report.warnings]


@pytest.mark.parametrize(
    "node, field",
    [
        (build_message_node("n", {"en": "Hi", "de": "{{ flow.nmae.first }}"}), "text"),
        (build_node("n", "branch", cases=[{"when": "flow.nmae", "handle": "a"}]), "cases[0].when"),
        (build_node("n", "assign", values={"copy": ["{{ flow.nmae[0] }}"]}), "values.copy"),
        (build_node("n", "http", url="https://shop.example/{{ flow.nmae }}"), "url"),
    ],
)
def test_variable_that_nothing_sets_is_reported_at_its_field(node, field):
    assert list_warnings(build_input_node("name"), node) == [
        (f"nodes[1].config.{field}", "No node sets `flow.nmae`. Did you mean `flow.name`?")
    ]


def test_inputs_defaults_and_contact_attributes_cause_no_warning():
    text = "{{ flow.order }} {{ flow.note | default('-') }} {{ contact.plan }}"
    assert list_warnings(build_message_node("tell", text), inputs=["order"]) == []


def test_loop_whose_body_does_not_return_is_reported():
    body = ("each", "item", build_message_node("tell", "{{ flow.item }}"))
    ((path, message),) = list_warnings(build_node("each", "iterate", items=[1]), branches=[body])
    assert path == "nodes[0]" and "back to this node" in message


async def test_api_describes_node_types_and_runs_the_drafts_tests(zf):
    node_types = {item["type"]: item for item in (await zf.ws.get("/flow-node-types"))["data"]}
    assert node_types["agent"]["fields"][0]["picker"] == "agent"
    flow = await zf.ws.post("/flows", key="main", definition=TESTED_FLOW)
    handles = (await zf.ws.post(f"/flows/{flow['id']}/check"))["handles"]
    assert handles["greet"] == ["default", "error"]
    results = (await zf.ws.post(f"/flows/{flow['id']}/test"))["data"]
    assert [(result["passed"], result["step"]) for result in results] == [(True, None), (False, 1)]


def test_command_runs_the_tests_in_a_definition(tmp_path):
    (path := tmp_path / "greet.yaml").write_text(to_yaml(TESTED_FLOW))
    assert "no faults" in CliRunner().invoke(flow_command, ["check", str(path)]).output
    result = CliRunner().invoke(flow_command, ["test", str(path)])
    assert result.exit_code == 1 and "1 passed, 1 failed" in result.output
