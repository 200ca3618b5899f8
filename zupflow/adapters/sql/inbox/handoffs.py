"""The write of an agent's handoff to an operator."""

from zupflow.adapters.sql import outbox
from zupflow.adapters.sql.chat import inbox
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.inbox import rows
from zupflow.core.chat.conversations import AGENT_HANDOFF_SIGNAL
from zupflow.core.inbox.records import HandOffToOperator
from zupflow.core.runs.records import Run
from zupflow.core.scope import Scope


def write_handoff(tx: Transaction, scope: Scope, run: Run, effect: HandOffToOperator) -> None:
    """Store `effect.reason` as a note, signal the conversation of `run`, and enqueue the webhook.

    Does nothing if the conversation no longer exists.
    """
    assert run.conversation_id and run.context
    if not rows.insert_note(tx, scope, run.conversation_id, run.agent_id, effect.reason):
        return
    contact_id, signal_data = run.context["contact_id"], {"by": run.agent_id, "queue": effect.queue}
    inbox.send_signal(tx, scope, run.conversation_id, contact_id, AGENT_HANDOFF_SIGNAL, signal_data)
    event_data = {
        "conversation_id": run.conversation_id,
        "contact_id": contact_id,
        "agent_id": run.agent_id,
        "run_id": run.id,
        "queue": effect.queue,
        "reason": effect.reason,
    }
    # The subject is `run.id`, so that erasing the run or its contact erases the delivery.
    outbox.enqueue_webhook_event(tx, scope, "conversation.handed_off", run.id, event_data)
