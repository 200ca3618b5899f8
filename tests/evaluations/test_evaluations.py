"""Datasets and evaluations, through the API."""

import json
import random
from collections import Counter

import pytest

from tests.support.rows import export_workspace
from tests.support.runs import Gate, expect_api_error, look_up, refund
from zupflow.core.evaluations.reports import estimate_difference
from zupflow.ports.models import ProviderError
from zupflow.testing import Api, Chat, Harness, call


async def create_dataset(api, *cases, **fields):
    dataset = await api.post("/datasets", name="Support", **fields)
    if cases:
        await api.post(f"/datasets/{dataset['id']}/import", text="\n".join(map(json.dumps, cases)))
    return dataset


async def evaluate(zf, dataset, agent, api=None, **fields):
    """Run an evaluation until the system settles, and return it with its report and results."""
    api = api or zf.ws
    created = await api.post(
        "/evaluations", dataset_id=dataset["id"], agent_id=agent["id"], **fields
    )
    return await read_evaluation(zf, created, api)


async def read_evaluation(zf, evaluation, api=None):
    await zf.settle()
    api, path = api or zf.ws, f"/evaluations/{evaluation['id']}"
    results = (await api.get(f"{path}/results", limit=100))["data"]
    return await api.get(path) | {"report": await api.get(f"{path}/report"), "results": results}


def get_verdicts(evaluation):
    return {case["name"]: case["verdict"] for case in evaluation["report"]["cases"]}


async def list_case_inputs(api, dataset):
    return sorted(
        case["input"] for case in (await api.get(f"/datasets/{dataset['id']}/cases"))["data"]
    )


CHECK_OUTCOMES = [
    ({"type": "tool_called", "tool": "refund", "arguments": {"order": 7.0}, "times": 1}, True),
    ({"type": "tool_called", "tool": "refund", "arguments": {"order": 8}}, False),
    ({"type": "tool_called", "tool": "refund", "times": 2}, False),
    ({"type": "tool_called", "tool": "refund", "app": "other"}, False),
    ({"type": "tool_not_called", "tool": "look_up"}, True),
    ({"type": "tool_not_called", "tool": "refund", "arguments": {"amount": 6}}, True),
    ({"type": "tool_not_called", "tool": "refund"}, False),
    ({"type": "text", "contains": "PAID", "not_contains": "sorry", "matches": "p.id"}, True),
    ({"type": "text", "contains": "sorry"}, False),
    ({"type": "text", "not_contains": "paid"}, False),
    ({"type": "text", "equals": "paid"}, False),
    ({"type": "text", "matches": "^paid"}, False),
    ({"type": "schema", "schema": {"type": "object", "required": ["paid"]}}, True),
    ({"type": "schema", "schema": {"type": "object", "required": ["due"]}}, False),
    ({"type": "cost", "max": "0.00004"}, True),
    ({"type": "cost", "max": "0.000039"}, False),
    ({"type": "turns", "max": 2}, True),
    ({"type": "turns", "max": 1}, False),
    ({"type": "divergences"}, True),
]


async def test_each_check_passes_and_fails_with_a_reason(zf):
    agent = await zf.agent(await zf.app(refund, look_up))
    await zf.org.patch(f"/models/{agent['model_id']}", prices={"input": "1", "output": "2"})
    zf.model.script(call("refund", order=7, amount=5), lambda turn: turn.messages[-1].text)
    checks, expected = zip(*CHECK_OUTCOMES, strict=True)
    results = [{"tool": "refund", "result": {"paid": 5}}]
    dataset = await create_dataset(
        zf.ws,
        {"input": "Declared", "tool_results": results, "checks": checks},
        {"input": "Undeclared", "checks": [{"type": "divergences"}]},
    )
    declared, undeclared = (await evaluate(zf, dataset, agent))["results"]
    assert [check["passed"] for check in declared["checks"]] == list(expected)
    assert all(check["passed"] != bool(check["message"]) for check in declared["checks"])
    assert (undeclared["status"], undeclared["divergence_count"]) == ("failed", 1)
    assert not zf.tools.calls


@pytest.mark.both_databases
@pytest.mark.repeat_writes
async def test_regressions_are_reported_by_case_across_a_crash(zf):
    agent, gate = await zf.agent(instructions="a b"), Gate()
    await zf.org.patch(f"/agents/{agent['id']}", instructions="b c")

    async def answer(turn):
        if turn.messages[-1].text == "c":
            await gate.slow()
        return "yes" if turn.messages[-1].text in turn.instructions[:3] else "no"

    zf.model.script(answer)
    checks = [{"type": "text", "equals": "yes"}]
    dataset = await create_dataset(zf.ws, *({"input": name} for name in "abcd"), checks=checks)
    started = await evaluate(zf, dataset, agent, baseline_version=1, repetitions=2)
    assert (started["status"], started["finished_count"], gate.inside) == ("running", 8, 4)
    await zf.restart()
    gate.opened.set()
    await zf.advance(35)

    evaluation = await read_evaluation(zf, started)
    assert evaluation["status"] == "completed" and not evaluation["report"]["passed"]
    expected = {"a": "regressed", "b": "unchanged", "c": "improved", "d": "unchanged"}
    assert get_verdicts(evaluation) == expected
    keys = Counter((r["case_id"], r["variant"], r["repetition"]) for r in evaluation["results"])
    assert list(keys.values()) == [1] * 16
    assert evaluation["usage"]["input_tokens"] == 160
    difference = evaluation["report"]["difference"]
    assert difference["low"] < difference["mean"] == 0 < difference["high"]

    # A case that changed since the baseline ran is not compared with it.
    await zf.ws.post(f"/datasets/{dataset['id']}/import", text="- {name: d, input: e}")
    later = await evaluate(zf, dataset, agent, baseline_id=evaluation["id"], instructions="a c")
    assert get_verdicts(later) == {
        "a": "improved",
        "b": "regressed",
        "c": "unchanged",
        "d": "failed",
    }


@pytest.mark.parametrize(("case_count", "repetitions"), [(10, 1), (40, 1), (20, 5)])
def test_interval_covers_the_true_difference(case_count, repetitions):
    rng, covered_count = random.Random(1), 0

    def sample_rate(probability):
        return sum(rng.random() < probability for _ in range(repetitions)) / repetitions

    for _ in range(1000):
        rates = [rng.uniform(0.5, 1) for _ in range(case_count)]
        interval = estimate_difference([sample_rate(p - 0.1) - sample_rate(p) for p in rates])
        covered_count += interval.low <= -0.1 <= interval.high
    assert covered_count >= 935


def test_interval_excludes_zero_for_a_clear_regression():
    # With 12 pairs lost and 2 gained of 50, the adjusted proportions are 13/52 and 3/52.
    interval = estimate_difference([-1] * 12 + [1] * 2 + [0] * 36)
    margin = 1.959964 * ((16 / 52 - (10 / 52) ** 2) / 52) ** 0.5
    assert (interval.low, interval.high) == pytest.approx((-10 / 52 - margin, -10 / 52 + margin))
    assert interval.high < 0


async def test_rubric_scores_are_model_labelled_and_a_broken_grader_passes_nothing(zf):
    agent, outages = await zf.agent(), [ProviderError("rate_limited", "Slow down.", transient=True)]

    def answer(turn):
        text = turn.messages[-1].text
        if "Is polite." not in turn.instructions:
            return text
        if outages:
            return outages.pop()
        score = json.loads(text)[-1]["text"]
        return f'{{"reason": "Because.", "score": {score}}}'

    zf.model.script(answer)
    checks = [{"type": "rubric", "rubric": "Is polite."}]
    dataset = await create_dataset(zf.ws, *({"input": score} for score in "349"), checks=checks)
    started = await evaluate(zf, dataset, agent)
    await zf.advance(10)
    evaluation = await read_evaluation(zf, started)
    assert get_verdicts(evaluation) == {"3": "failed", "4": "passed", "9": "error"}
    [check] = evaluation["results"][1]["checks"]
    assert (check["score"], check["model_labelled"], check["grader_model"]) == (4, True, "scripted")
    assert evaluation["report"]["model_labelled"]
    assert evaluation["usage"]["input_tokens"] == 70  # three runs, and four grades


@pytest.mark.both_databases
async def test_budget_cancellation_and_deletion_stop_an_evaluation(zf):
    agent, gate = await zf.agent(), Gate()
    dataset = await create_dataset(zf.ws, *({"input": str(n)} for n in range(6)))
    with expect_api_error(400, "budget.cost"):
        await evaluate(zf, dataset, agent, budget={"cost": "1"})
    spent = await evaluate(zf, dataset, agent, budget={"tokens": 30}, concurrency=1)
    assert (spent["error"]["code"], spent["finished_count"]) == ("budget_exceeded", 2)
    assert not spent["report"]["passed"]

    zf.model.script(gate.slow)
    cancelled, deleted = [await evaluate(zf, dataset, agent, concurrency=2) for _ in range(2)]
    assert gate.inside == 4
    await zf.ws.post(f"/evaluations/{cancelled['id']}/cancel")
    await zf.ws.delete(f"/evaluations/{deleted['id']}")
    assert (await read_evaluation(zf, cancelled))["status"] == "cancelled"
    assert gate.inside == 0
    with expect_api_error(404):
        await zf.ws.get(f"/runs/{deleted['results'][0]['run_id']}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"input": "a"}\n\n{"input": }', "line 3"),
        ('{"input": "a"}\n{"inptu": "b"}', "line 2"),
        ("cases:\n  - input: a\n  - input: a", "line 3: An earlier case"),
        ("- input: a\n- input: b\n  checks: [{type: text}]", "line 2"),
        ("- input: a\n  checks: [{type: text, matches: '(?=x)'}]", "cannot be checked"),
        ("input: a", "list of cases"),
    ],
)
async def test_invalid_file_imports_nothing(zf, text, message):
    dataset = await create_dataset(zf.ws)
    response = await zf.ws.request("POST", f"/datasets/{dataset['id']}/import", json={"text": text})
    assert response.status_code == 400 and message in response.json()["error"]["message"]
    assert await list_case_inputs(zf.ws, dataset) == []


@pytest.mark.both_databases
async def test_shared_dataset_keeps_each_case_in_its_workspace(zf):
    agent, first, second = await zf.agent(), zf.ws, await zf.workspace()
    dataset = await create_dataset(zf.org, {"input": "Shared"})
    for zf.ws, text in ((second, "Second"), (first, "First")):
        await zf.org.post(
            f"/datasets/{dataset['id']}/cases", run_id=(await zf.run(agent, text))["id"]
        )
    assert await list_case_inputs(first, dataset) == ["First", "Shared"]
    assert (await evaluate(zf, dataset, agent))["run_count"] == 2
    evaluation = await evaluate(zf, dataset, agent, zf.org)
    assert evaluation["report"]["passed"]
    assert sorted(Counter(r["workspace_id"] for r in evaluation["results"]).values()) == [1, 2]
    key = await zf.org.post(
        "/api-keys", name="k", role="developer", workspace_id=zf.scope.workspace_id
    )
    with expect_api_error(404):
        await list_case_inputs(Api(zf.http, first.path, key["secret"]), dataset)
    await second.delete()
    await zf.settle()
    assert await list_case_inputs(zf.org, dataset) == ["First", "Shared"]


@pytest.mark.both_databases
@pytest.mark.parametrize("subject", ["user", "contact", "conversation", "run", "earlier run"])
async def test_erasure_reaches_cases_replays_and_results(zf, subject):
    agent = await zf.agent()
    chat = await Chat.connect(zf, agent)
    for text in ("Secret one", "Secret two"):
        await chat.say(text)
    run, earlier_run = (await zf.ws.get("/runs"))["data"]
    dataset = await create_dataset(zf.org, checks=[{"type": "text", "equals": "No"}])
    for source in (run, await zf.run(agent, "Kept", user="other")):
        await zf.ws.post(f"/datasets/{dataset['id']}/cases", run_id=source["id"])
    replay = await zf.ws.post(f"/runs/{run['id']}/replays")
    evaluation = await evaluate(zf, dataset, agent, zf.org)
    assert "Secret" in str(evaluation["results"])

    paths = {
        "user": f"/users/{run['user']}",
        "contact": f"/contacts/{chat.contact_id()}",
        "conversation": f"/conversations/{chat.conversation_id()}",
        "run": f"/runs/{run['id']}",
        "earlier run": f"/runs/{earlier_run['id']}",
    }
    await zf.ws.delete(paths[subject])

    assert "Secret" not in str(await read_evaluation(zf, evaluation, zf.org))
    assert await list_case_inputs(zf.org, dataset) == ["Kept"]
    for run_id in (replay["id"], evaluation["results"][0]["run_id"]):
        with expect_api_error(404):
            await zf.ws.get(f"/runs/{run_id}")


async def test_case_outlives_the_retention_of_its_run_but_not_its_user(clock):
    async with Harness.start({"retain_runs_days": 1}) as zf:
        agent, dataset = await zf.agent(), await create_dataset(zf.ws)
        for text in ("First", "Second"):
            run = await zf.run(agent, text, session_id="s1", user="u1")
        await zf.ws.post(f"/datasets/{dataset['id']}/cases", run_id=run["id"])
        await evaluate(zf, dataset, agent)
        await zf.advance(days=2)
        assert [(await zf.ws.get(path))["data"] for path in ("/runs", "/evaluations")] == [[], []]
        assert (await evaluate(zf, dataset, agent))["report"]["passed"]
        assert zf.model.turns[-1].messages[0].text == "First"
        await zf.ws.delete("/users/u1")
        assert await list_case_inputs(zf.ws, dataset) == []


@pytest.mark.both_databases
async def test_export_has_the_workspaces_own_cases_and_results(zf):
    agent, other = await zf.agent(), await zf.workspace()
    shared, own = await create_dataset(zf.org), await zf.ws.post("/datasets", name="Own")
    run = await zf.run(agent, "Exported")
    foreign_run = await other.post(f"/agents/{agent['id']}/runs", input="Not yours")
    await zf.settle()
    await other.post(f"/datasets/{shared['id']}/cases", run_id=foreign_run["id"])
    cases = [
        await zf.ws.post(f"/datasets/{d['id']}/cases", run_id=run["id"]) for d in (shared, own)
    ]
    await evaluate(zf, shared, agent, zf.org)
    evaluation = await evaluate(zf, own, agent)

    records = await export_workspace(zf)

    assert records["datasets"] == [own]
    assert {case["id"] for case in records["dataset_cases"]} == {case["id"] for case in cases}
    assert [item["id"] for item in records["evaluations"]] == [evaluation["id"]]
    assert {item["case_id"] for item in records["evaluation_results"]} == {c["id"] for c in cases}
    assert len(records["recordings"]) == 2 and "Not yours" not in str(records)


@pytest.mark.both_databases
async def test_case_from_a_downvoted_run_has_a_rubric_in_place_of_its_calls(zf):
    agent, dataset = await zf.agent(await zf.app(refund)), await create_dataset(zf.org)
    zf.model.script(call("refund", order=1), "Refunded.")
    run = await zf.run(agent, user="u1")

    async def rate_and_copy(name, **feedback):
        await zf.ws.post(f"/runs/{run['id']}/feedback", **feedback)
        path = f"/datasets/{dataset['id']}/cases"
        case = await zf.org.post(path, run_id=run["id"], name=name)
        [check] = (await zf.org.get(f"{path}/{case['id']}"))["checks"]
        return check

    assert (await rate_and_copy("Upvoted", rating="up"))["type"] == "tool_called"
    rubric = (await rate_and_copy("Other user", rating="down", user="u2", comment="Mine."))[
        "rubric"
    ]
    assert '"Refunded."' in rubric and "Mine." not in rubric
    rubric = (await rate_and_copy("Comment", rating="down", comment="I only asked."))["rubric"]
    assert '"I only asked."' in rubric
    assert (
        len((await rate_and_copy("Long", rating="down", comment="\a" * 4000))["rubric"]) == 10_000
    )
