import pytest

from conformance.nodes import NodeHandlerSuite
from zupflow.core.flows.nodes import BUILT_IN_HANDLERS

ECHO = "{{ message.text }}"
KINDS = ("text", "number", "email", "phone", "date", "confirm")
LINK = {"label": "Site", "url": "https://shop.example/{{ message.text }}"}
CONFIGS = {
    "send_message": [
        {"text": ECHO, "media": "https://shop.example/a.png", "buttons": [LINK]},
        {"text": "Pick", "buttons": [LINK, "A", "B"], "variable": "picked", "timeout": 60},
    ],
    "input": [
        *({"prompt": ECHO, "kind": kind, "variable": "a", "timeout": "1h"} for kind in KINDS),
        {"prompt": "?", "options": ["yes", "no"], "variable": "contact.a", "retries": 1},
    ],
    "branch": [{"cases": [{"when": when, "handle": "a"}]} for when in ("true", "flow.absent")],
    "assign": [{"values": {"a": ECHO, "contact.b": [1, {"c": "{{ contact.tags }}"}]}}],
    "send_template": [
        {"name": "order_update", "parameters": [ECHO, 2]},
        {"name": ECHO, "named_parameters": {"a": ECHO}, "button_parameters": {"0": ECHO}},
    ],
    "set_tag": [{"add": [ECHO], "remove": "old"}],
    "delay": [{"duration": "1h"}, {"duration": ECHO}, {"until": "2020-01-01"}],
    "subflow": [{"flow": "other", "input": {"a": ECHO}, "variable": "b", "outcomes": ["c"]}],
    "emit_event": [{"name": "seen", "data": {"text": ECHO}}],
    "end": [{}, {"text": ECHO, "outcome": "won"}],
    "http": [{"url": "https://shop.example/{{ message.text }}", "json": ECHO, "variable": "a"}],
    "tool": [{"app": "shop", "tool": "find", "arguments": {"q": ECHO}, "variable": "a"}],
    "agent": [
        {"agent": "Helper"},
        {"agent": "Helper", "schema": {"type": "object"}, "variable": "a"},
        {"agent": "Helper", "converse": True, "timeout": 60, "max_turns": 2},
    ],
    "iterate": [{"items": [ECHO, 2], "index_variable": "i"}, {"items": "{{ flow.absent }}"}],
    "list_buttons": [
        {"prompt": "?", "items": [ECHO, "b", "c"], "page_size": 2, "variable": "a", "timeout": 60},
        {"prompt": "?", "items": [{"title": ECHO}], "label": "{{ item.title }}"},
    ],
    "split": [{"variants": ["A", {"handle": "B", "weight": 3}], "variable": "a"}],
    "route": [{"model": "small", "routes": ["sales"], "variable": "a"}],
    "search_knowledge": [{"knowledge_base": "Manual", "query": ECHO, "variable": "a"}],
    "handoff": [{"text": "Wait", "note": ECHO, "variable": "a"}],
}


class TestBuiltInNodes(NodeHandlerSuite):
    @pytest.fixture(params=BUILT_IN_HANDLERS, ids=lambda handler: handler.name)
    def handler(self, request):
        return request.param

    @pytest.fixture
    def configs(self, handler):
        return CONFIGS[handler.name]
