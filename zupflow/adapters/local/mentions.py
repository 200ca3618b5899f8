"""The default message handler."""

import re

from zupflow.core.chat.routing import Candidate, Dispatch, HandlerInput


class MentionHandler:
    """Responds to a direct message, a mention, or a follow-up in a thread with an engaged agent.

    It selects the agent whose name starts the text (`@Billing ...`, `Billing: ...`), or else the
    engaged agent, or else the first candidate.
    """

    kind = "mention"

    async def decide(self, given: HandlerInput) -> list[Dispatch]:
        message, candidates = given.message, given.candidates
        engaged_agents = [agent for agent in candidates if agent.agent_id == given.engaged_agent_id]
        if not (message.direct or message.mentioned or (message.follow_up and engaged_agents)):
            return []
        named_agents = [
            agent for agent in candidates if _starts_with_agent_name(message.text, agent)
        ]
        named_agents.sort(key=lambda agent: len(agent.name), reverse=True)
        return [Dispatch((named_agents or engaged_agents or candidates)[0].agent_id)]


def _starts_with_agent_name(text: str, agent: Candidate) -> bool:
    name = re.escape(agent.name.strip())
    return bool(re.match(rf"\s*(?:@{name}(?!\w)|{name}\s*[:,])", text, re.IGNORECASE))
