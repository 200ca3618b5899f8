"""Agents with sub-agents, and a model script for each of them."""

from zupflow.core.agents.turns import AssistantMessage, UserMessage


async def create_agent(zf, name, *apps, calls=(), handoffs=(), **fields):
    """Create an agent whose instructions are its `name`."""
    sub_agents = [
        {"agent_id": agent["id"], "name": agent["name"], "mode": mode}
        for mode, agents in (("call", calls), ("handoff", handoffs))
        for agent in agents
    ]
    return await zf.agent(*apps, name=name, instructions=name, sub_agents=sub_agents, **fields)


def script_agents(zf, **steps_by_agent):
    """Reply to a run's turn N with step N of the agent that its instructions' first word names."""

    def choose_reply(turn):
        steps, turn_index = steps_by_agent[turn.instructions.split()[0]], 0
        for message in turn.messages:
            is_input = isinstance(message, UserMessage)
            turn_index = 0 if is_input else turn_index + isinstance(message, AssistantMessage)
        step = steps[min(turn_index, len(steps) - 1)]
        return step(turn) if callable(step) else step

    zf.model.script(choose_reply)


async def list_children(zf, run):
    return (await zf.ws.get(f"/runs?parent_run_id={run['id']}"))["data"]
