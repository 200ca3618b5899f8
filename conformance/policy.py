"""The suite for `ApprovalPolicy`. Needs `policy`, and takes an app from the `zf` fixture."""

from itertools import product

from zupflow.core.policy import ToolCall


def refund():
    return "refunded"


class ApprovalPolicySuite:
    async def test_decision_respects_the_floor_and_has_a_reason(self, zf, policy):
        app = await zf.app(refund)
        flags, levels = (True, False), ("allow", "approve", "deny")
        for granted, requires_approval, status, level in product(
            flags, flags, ("active", "changed"), levels
        ):
            decision = await policy.decide(
                ToolCall(
                    scope=zf.scope,
                    agent_id="agent_1",
                    app_id=app["id"],
                    installation_id=app["installation_id"],
                    tool="refund",
                    arguments={},
                    status=status,
                    granted=granted,
                    grant_requires_approval=requires_approval,
                    level=level,
                )
            )
            assert decision.reason.strip()
            if not granted or level == "deny":
                assert decision.level == "deny"
            elif requires_approval or status == "changed" or level == "approve":
                assert decision.level != "allow"
