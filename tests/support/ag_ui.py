"""Sending AG-UI inputs, and reading their events."""

import json

OPEN_PAGE = {
    "name": "open_page",
    "description": "Open a page of the app.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
}


def build_user_message(text, message_id=None):
    return {"id": message_id or f"user-{text}", "role": "user", "content": text}


def build_tool_message(call_id, text):
    return {"id": f"tool-{call_id}", "role": "tool", "toolCallId": call_id, "content": text}


def build_resume(interrupt, **payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def select_events(events, event_type):
    return [event for event in events if event["type"] == event_type]


def join_text(events):
    return "".join(event["delta"] for event in select_events(events, "TEXT_MESSAGE_CONTENT"))


def get_interrupts(events):
    return events[-1]["outcome"]["interrupts"]


class AgUiEndpoint:
    """Posts inputs to `path` under the `Api` object `api`."""

    def __init__(self, api, path="/ag-ui", **query):
        self.api, self.path, self.query = api, path, query

    async def post(self, *messages, **fields):
        body = {"threadId": "t1", "runId": "r", "messages": messages} | fields
        return await self.api.request("POST", self.path, json=body, params=self.query)

    async def run(self, *messages, **fields):
        response = await self.post(*messages, **fields)
        assert response.status_code == 200, response.text
        lines = response.text.split("\n")
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
