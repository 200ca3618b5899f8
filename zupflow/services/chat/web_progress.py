"""Publishing the progress of a tool call to the web chat visitor who waits for it."""

import msgspec
import trio

from zupflow.core.chat.web_activity import CallProgress, build_progress_topic
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope
from zupflow.ports.tools import ProgressCallback
from zupflow.services.chat.web_chat import find_live_topic
from zupflow.services.context import Services

_MAX_MESSAGE_CHARACTERS = 200
_BURST_SIZE, _UPDATES_PER_SECOND = 20, 4


def create_progress_publisher(
    services: Services, scope: Scope, run: Run, call_id: str
) -> ProgressCallback | None:
    """Return the rate-limited callback for `call_id`, or None if no visitor follows `run`."""
    if not (run.conversation_id and find_live_topic(services, run)):
        return None
    topic = build_progress_topic(run.conversation_id)
    token_count, updated_at = float(_BURST_SIZE), trio.current_time()

    def publish_progress(fraction: float | None, message: str | None) -> None:
        nonlocal token_count, updated_at
        now = trio.current_time()
        token_count = min(_BURST_SIZE, token_count + (now - updated_at) * _UPDATES_PER_SECOND)
        updated_at = now
        if token_count >= 1:
            token_count -= 1
            progress = CallProgress(
                call_id, fraction, message and message[:_MAX_MESSAGE_CHARACTERS]
            )
            services.bus.publish(scope, topic, msgspec.json.encode(progress))

    return publish_progress
