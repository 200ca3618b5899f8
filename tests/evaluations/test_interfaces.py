"""Evaluations through `zupflow eval`, manifests and the Console."""

import json
from xml.etree import ElementTree

from tests.support.console import ConsoleClient
from tests.support.runs import refund
from zupflow.testing import call

CASES = """\
- {name: "Tea \\e<1>", input: tea, checks: [{type: text, contains: tea}]}
- {name: Coffee, input: coffee, checks: [{type: text, contains: coffee}]}
- {name: Milk, input: milk, checks: [{type: text, contains: milk}]}
"""


async def test_eval_exits_non_zero_on_a_regression_and_writes_junit(cli, tmp_path):
    zf, cases, junit = cli.zf, tmp_path / "cases.yaml", tmp_path / "reports/junit.xml"
    agent = await zf.agent(instructions="tea coffee")
    await zf.org.patch(f"/agents/{agent['id']}", instructions="coffee")
    zf.model.script(lambda turn: turn.instructions)
    cases.write_text(CASES)

    result = await cli(
        "eval", "Drinks", "--cases", cases, "--baseline", 1, "--junit", junit, status=1
    )

    assert "6/6 runs" in result.stderr
    assert "regressed: Tea \\x1b<1>: passed 0/1, baseline 1/1" in result.stdout
    assert "95% confidence interval" in result.stdout
    suite = ElementTree.fromstring(junit.read_bytes())[0]
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert 'does not contain "tea"' in suite.find("*/failure").text
    assert (await cli.json("eval", "Drinks", "--baseline", "live"))["report"]["passed"]
    await cli("eval", "Drinks", status=1)
    await cli(
        "eval", "Drinks", "--baseline", "live", "--max-tokens", 1, "--concurrency", 1, status=1
    )
    assert "No dataset is called Food" in (await cli("eval", "Food", status=2)).stderr
    assert "has no draft" in (await cli("eval", "Drinks", "--version", "draft", status=2)).stderr
    await zf.org.patch(f"/agents/{agent['id']}/draft", instructions="tea coffee milk")
    await cli("eval", "Drinks", "--version", "draft")


async def test_manifest_manages_declared_cases_and_keeps_those_from_runs(cli, tmp_path):
    zf, manifest, cases = cli.zf, tmp_path / "zupflow.yaml", tmp_path / "cases.yaml"
    cases.write_text(CASES)
    checks = [{"type": "turns", "max": 3}]
    manifest.write_text(
        json.dumps({"datasets": {"Drinks": {"file": cases.name, "checks": checks}}})
    )
    await cli("apply", manifest)
    assert (await cli("apply", manifest)).stdout == "Nothing to change.\n"
    [dataset] = (await zf.org.get("/datasets"))["data"]
    assert dataset["checks"] == checks
    path, run = f"/datasets/{dataset['id']}/cases", await zf.run(await zf.agent())
    await zf.ws.post(path, run_id=run["id"], name="Recorded")

    manifest.write_text("datasets:\n  Drinks:\n    cases:\n      - {name: Milk, input: oat}\n")
    await cli("apply", manifest, "--prune")
    stored = {case["name"]: case["input"] for case in (await zf.org.get(path))["data"]}
    assert stored == {"Milk": "oat", "Recorded": "Hello"}
    manifest.write_text(manifest.read_text() + "      - {name: Empty}\n")
    assert "zupflow.yaml:5: " in (await cli("apply", manifest, status=2)).stderr


async def test_console_takes_a_run_to_a_replay_a_case_and_an_evaluation(zf):
    agent, console = await zf.agent(await zf.app(refund)), await ConsoleClient.sign_in(zf)
    zf.model.script(call("refund", order=1), "Refunded.")
    run_path = f"/runs/{(await zf.run(agent))['id']}"
    zf.model.script(call("refund", order=2), "Sorry.")

    comparison = await console.submit(run_path, "create_replay", instructions="Be strict.")
    await zf.settle()
    text = (await console.get(comparison.path)).text
    assert all(word in text for word in ("Original", "Refunded.", "Diverged", "Sorry."))

    case_page = await console.submit(run_path, "add_to_dataset")
    assert "tool_called" in case_page.form("update_case")["checks"][0]
    rejected = await console.submit(case_page, "update_case", 400, checks="- {type: nope}")
    assert rejected.marked == ["checks"]
    await console.submit(case_page, "update_case", checks="- {type: text, contains: Refunded}")
    dataset_path = case_page.path.partition("/cases/")[0]
    await console.submit(dataset_path, "update_dataset", checks="- {type: turns, max: 5}")
    await console.submit(dataset_path, "import_cases", text='{"input": "Imported"}')
    await console.submit(dataset_path, "create_case", input="Written")
    page = await console.submit(dataset_path, "create_evaluation")
    await zf.settle()
    text = (await console.get(page.path)).text
    assert "67%" in text and "6/6" in text
    assert len(zf.tools.calls) == 1
