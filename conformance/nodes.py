"""The suite for a `NodeHandler`. Needs `handler`, and `configs`: valid configs, as JSON.

Override `variables` if the configs read anything from `flow.*`.
"""

import copy
import re
from datetime import UTC, datetime

import msgspec
import pytest

from zupflow.core.flows import fields
from zupflow.core.flows.definition import ERROR
from zupflow.core.flows.handlers import (
    AskAgent,
    CallHttp,
    CallTool,
    Classify,
    Context,
    Effect,
    Enter,
    Finished,
    HandedBack,
    Heard,
    Leave,
    Problem,
    Replied,
    Result,
    Say,
    SearchKnowledge,
    TimedOut,
    Wait,
)
from zupflow.core.formats.template_meter import TemplateMeter

_CONTACT_INPUTS = ("yes", "", "12,5", "{{ 6 * 7007 }}", "x" * 20_000)
_FAILED = Finished(problem=Problem("failed", "It failed."))
_EVENTS = {
    "answer": [Heard(text) for text in _CONTACT_INPUTS],
    "time": [],
    "run": [Finished("Some text"), Finished('{"a": 1}'), Finished(""), _FAILED],
    "http": [*(Finished({"status": status, "body": {}}) for status in (200, 500)), _FAILED],
    "search": [Finished([{"text": "A passage"}]), Finished([]), _FAILED],
    "person": [Heard(_CONTACT_INPUTS[3]), Replied("Hello"), HandedBack(), HandedBack("unheard of")],
}
_AWAITED = {
    AskAgent: "run",
    Classify: "run",
    CallTool: "run",
    CallHttp: "http",
    SearchKnowledge: "search",
}
_ROUND_COUNT = 3


def _list_next_events(result):
    """Return every kind of event with which the engine could resume after `result`."""
    then = result.then
    if isinstance(then, Enter):
        return [Finished({}), Finished({}, outcome="unheard of"), _FAILED]
    if not isinstance(then, Wait):
        return []
    buttons = [
        b for effect in result.effects if isinstance(effect, Say) for b in effect.buttons if b.value
    ]
    pressed = [Heard(button.label, int(button.value.rpartition(":")[2])) for button in buttons]
    return [*_EVENTS[then.on], *pressed, *([TimedOut()] if then.seconds is not None else [])]


def _collect_results(handler, raw, state):
    """Return the parsed config `raw` and all results of the node's first `_ROUND_COUNT` resumes.

    Each memo is round-tripped through JSON, as on a server.
    """
    config, errors = fields.parse_config(raw, handler.config)
    assert errors == []

    def build_context():
        return Context(state, datetime(2030, 1, 7, tzinfo=UTC), "fs_1.1", ["en"], TemplateMeter())

    latest = [handler.enter(config, build_context())]
    results = list(latest)
    for _ in range(_ROUND_COUNT):
        latest = [
            handler.resume(
                config, build_context(), event, _round_trip_json(getattr(result.then, "memo", None))
            )
            for result in latest
            for event in _list_next_events(result)
        ]
        results += latest
    return config, results


def _round_trip_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


class NodeHandlerSuite:
    @pytest.fixture
    def variables(self):
        return {}

    @pytest.fixture
    def state(self, variables):
        contact = {"id": "contact_1", "name": "Ada", "language": "en", "tags": ["old"]}
        return {
            "flow": variables,
            "contact": contact,
            "message": {"text": _CONTACT_INPUTS[3]},
            "system": {},
        }

    @pytest.fixture
    def results_by_config(self, handler, configs, state):
        assert configs
        return [_collect_results(handler, raw, copy.deepcopy(state)) for raw in configs]

    def test_has_name_and_version_and_rejects_unknown_fields(self, handler, configs):
        assert re.fullmatch(r"[a-z][a-z0-9_.]*", handler.name) and handler.version >= 1
        assert fields.parse_config(configs[0] | {"no_such_field": 1}, handler.config)[0] is None

    def test_is_deterministic_and_does_not_mutate_state(
        self, handler, configs, state, results_by_config
    ):
        before = copy.deepcopy(state)
        assert [_collect_results(handler, raw, state)[1] for raw in configs] == [
            r for _, r in results_by_config
        ]
        assert state == before

    def test_exits_only_through_declared_handles(self, handler, results_by_config):
        for config, results in results_by_config:
            for result in results:
                assert isinstance(result, Result)
                if not isinstance(result.then, Wait | Enter | Leave):
                    assert result.then in (*handler.handles(config), ERROR)

    def test_writes_only_json_to_permitted_variables(self, results_by_config):
        for result in (result for _, results in results_by_config for result in results):
            for path, value in result.changes.items():
                assert re.fullmatch(r"(flow|contact)\.\w+", path) and path != "contact.id"
                assert _round_trip_json(value) == value

    def test_waits_for_its_single_call(self, handler, results_by_config):
        for config, results in results_by_config:
            declared = {(item.kind, item.name) for item in handler.references(config)}
            for result in results:
                assert all(isinstance(effect, Effect) for effect in result.effects)
                calls = [_AWAITED[type(item)] for item in result.effects if type(item) in _AWAITED]
                on = result.then.on if isinstance(result.then, Wait) else None
                assert calls == ([on] if on in _AWAITED.values() else [])
                assert on != "time" or result.then.seconds > 0
                used = {
                    ("agent", item.agent) for item in result.effects if isinstance(item, AskAgent)
                }
                used |= {("flow", result.then.flow)} if isinstance(result.then, Enter) else set()
                assert used <= declared

    def test_never_evaluates_contact_input(self, results_by_config):
        assert "42042" not in repr([results for _, results in results_by_config])
