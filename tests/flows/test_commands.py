import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.flows import build_linear_flow, build_message_node, build_node
from zupflow.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples/flows"
INPUT_FLOW = """\
start: ask
nodes:
  - id: ask
    type: input
    config:
      prompt: Lights?
      options: [on, no, 007]
      variable: lights
"""


@pytest.fixture
def run_flow_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_command(*arguments, files=None):
        for name, content in (files or {}).items():
            Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
        result = CliRunner().invoke(main, ["flow", *map(str, arguments)], catch_exceptions=False)
        return result.exit_code, result.output.splitlines()

    return invoke_command


def build_script(*steps):
    return "tests:\n  - name: It works\n    steps:\n" + "".join(
        f"      - {step_text}\n" for step_text in steps
    )


@pytest.mark.parametrize("name", ["support", "reminder"])
def test_example_flows_pass_their_test_scripts(run_flow_command, name):
    assert run_flow_command("check", EXAMPLES / f"{name}.yaml")[0] == 0
    for path in (EXAMPLES / f"{name}.yaml", EXAMPLES / f"{name}.test.yaml"):
        code, lines = run_flow_command("test", path)
        assert (code, lines[-1]) == (0, "3 passed, 0 failed"), lines


def test_check_reports_line_of_each_error(run_flow_command):
    invalid_flow = (
        INPUT_FLOW.replace("Lights?", '"{{ flow.a"') + "edges:\n  - {source: ask, target: aks}\n"
    )
    code, lines = run_flow_command("check", "a.yaml", files={"a.yaml": invalid_flow})
    assert code == 1
    assert lines[0].startswith("a.yaml:6: nodes[0].config.prompt (node ask): Broken template")
    assert lines[1].startswith("a.yaml:10: edges[0].target") and "Did you mean `ask`?" in lines[1]


def test_check_accepts_request_body_file(run_flow_command):
    body = json.dumps(
        {"key": "a", "definition": build_linear_flow(build_node("a", "nope"))}, indent=2
    )
    line = body.splitlines().index('        "type": "nope",') + 1
    assert run_flow_command("check", "a.json", files={"a.json": body})[1][0].startswith(
        f"a.json:{line}: "
    )


def test_yaml_labels_remain_strings(run_flow_command):
    steps = build_script("expect_buttons: [on, no, 007]", "say: ON", "expect_state: {lights: on}")
    assert (
        run_flow_command("test", "a.yaml", files={"a.yaml": INPUT_FLOW, "a.test.yaml": steps})[0]
        == 0
    )


@pytest.mark.parametrize(
    ("step", "expected_text"),
    [
        ("expect: Fans?", 'the flow said ["Lights?"]'),
        ("expect_nothing: true", "The flow said"),
        ("expect_buttons: [on]", "The buttons are"),
        ("expect_state: {lights: on}", 'flow.lights is null, not "on"'),
        ("expect_state: {}", "Name"),
        ("expect_status: completed", "waits for answer at `ask`"),
        ("expect_event: paid", "The events are"),
        ("press: off", "No button"),
        ("agent: Hello", "Nothing waits for this"),
        ("expct: Lights", "Did you mean `expect`?"),
    ],
)
def test_failing_step_is_reported_with_its_line(run_flow_command, step, expected_text):
    files = {
        "a.yaml": INPUT_FLOW,
        "a.test.yaml": build_script("say: Hi", step, "expect_status: active"),
    }
    code, lines = run_flow_command("test", "a.test.yaml", files=files)
    assert code == 1
    assert [
        line for line in lines if line.startswith("a.test.yaml:5: ") and expected_text in line
    ], lines


def test_subflows_are_loaded_from_sibling_files(run_flow_command):
    def build_calling_flow(key):
        return build_linear_flow(build_node("call", "subflow", flow=key))

    files = {"a.json": build_calling_flow("b"), "a.test.yaml": build_script("expect: Inside")}
    assert run_flow_command("check", "a.json", files=files)[0] == 0
    assert run_flow_command("test", "a.json")[0] == 1
    assert (
        run_flow_command(
            "test",
            "a.json",
            files={"b.json": build_linear_flow(build_message_node("in", "Inside"))},
        )[0]
        == 0
    )
    code, lines = run_flow_command("check", "a.json", files={"b.json": build_calling_flow("a")})
    assert code == 1 and "a → b → a" in lines[0]
