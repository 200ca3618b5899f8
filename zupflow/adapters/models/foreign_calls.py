"""Repairs to a chat completions request whose tool calls came from another provider's model."""

import hashlib
import re

from zupflow.core.records import Json

_INVALID_CALL_ID = re.compile(r"tool[ _]call[ _]id|tool_calls\[\d+\]\.id", re.IGNORECASE)
_PORTABLE_CALL_ID = re.compile("[A-Za-z0-9]{9}")  # the only form that Mistral accepts
# Gemini accepts this in place of the signature of a call that it did not make.
_PLACEHOLDER_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def repair_calls(messages: list[Json], error_message: str) -> bool:
    """Change the calls in `messages` as `error_message` requires. Return whether any changed."""
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    if "thought_signature" in error_message:
        unsigned_calls = [call for call in calls if "extra_content" not in call]
        for call in unsigned_calls:
            call["extra_content"] = _PLACEHOLDER_SIGNATURE
        return bool(unsigned_calls)
    if not _INVALID_CALL_ID.search(error_message):
        return False
    new_ids = {
        call["id"]: hashlib.sha256(call["id"].encode()).hexdigest()[:9]
        for call in calls
        if not _PORTABLE_CALL_ID.fullmatch(call["id"])
    }
    for call in calls:
        call["id"] = new_ids.get(call["id"], call["id"])
    for message in messages:
        if new_id := new_ids.get(message.get("tool_call_id")):
            message["tool_call_id"] = new_id
    return bool(new_ids)
