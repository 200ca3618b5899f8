"""The built-in tool with which an agent hands a chat to an operator."""

from zupflow.core.inbox.records import HandOffToOperator
from zupflow.core.runs.records import Snapshot
from zupflow.core.runs.setup import RunSetup
from zupflow.core.tools.outcomes import ToolResult
from zupflow.services.runs.builtin_tools import BuiltinCall, BuiltinTool

_MAX_REASON_CHARACTERS = 2000


def _is_offered(setup: RunSetup, snapshot: Snapshot) -> bool:
    return bool(setup.agent and setup.agent.operator_handoff and snapshot.run.conversation_id)


async def _hand_off(call: BuiltinCall) -> ToolResult:
    assert call.setup.agent
    if not (reason := call.arguments["reason"].strip()):
        return ToolResult("reason must not be blank.", is_error=True)
    return ToolResult(
        "The conversation is in the operators' inbox. Tell the user that a person will reply here.",
        effects=(HandOffToOperator(reason, call.setup.agent.operator_queue),),
    )


HANDOFF_TOOL = BuiltinTool(
    name="hand_off_to_operator",
    description="Hand this conversation to a human operator. Use it when the user asks for a "
    "person, or when you cannot help. You will not receive the user's next messages.",
    parameters={
        "type": "object",
        "properties": {
            "reason": {
                "type": "string",
                "description": "A short summary for the operator. The user does not see it.",
                "maxLength": _MAX_REASON_CHARACTERS,
            }
        },
        "required": ["reason"],
    },
    is_offered=_is_offered,
    handle_call=_hand_off,
)
