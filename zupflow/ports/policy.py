"""The tool approval policy port."""

from typing import Protocol

from zupflow.core.policy import Decision, ToolCall


class ApprovalPolicy(Protocol):
    """Allows a tool call, denies it or requires approval. It is evaluated again before sending.

    A decision is never less strict than `zupflow.core.policy.floor`, and always has a reason.
    """

    name: str

    async def decide(self, call: ToolCall) -> Decision:
        """Return the decision for `call`."""
