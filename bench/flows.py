"""A flow of three questions in process: each message is committed, handled and answered."""

import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any, TypedDict

from bench.measuring import (
    BASELINE_CONCURRENCIES,
    BenchmarkRow,
    measure_rate,
    run_isolated,
    run_isolated_median,
)

QUESTIONS = ("name", "city", "wish")
MESSAGES = ("Hello", "A name", "A city", "A wish")
EXPECTED_REPLY = "Thank you, A name"


def build_definition(nodes: int) -> dict[str, Any]:
    """Build three questions and a closing message, padded to size with an unreachable branch."""
    from tests.support.flows import (
        build_edge,
        build_input_node,
        build_linear_flow,
        build_message_node,
    )

    flow = build_linear_flow(
        *map(build_input_node, QUESTIONS),
        build_message_node("thanks", "Thank you, {{ flow.name }}"),
    )
    if padding_nodes := [
        build_input_node(f"spare{number}") for number in range(nodes - len(flow["nodes"]))
    ]:
        flow["nodes"] += padding_nodes
        flow["edges"] += [
            build_edge("name", "invalid", "spare0"),
            *build_linear_flow(*padding_nodes)["edges"],
        ]
    return dict(flow)


async def measure_zupflow(nodes: int = 4, tasks: int = 100) -> float:
    """Each contact waits for the provider to be given the reply before writing again."""
    import trio

    from bench.system import start_harness
    from tests.support.flows import connect_flow_chat
    from zupflow.core.chat.channels import Address, ChannelLimits, Part
    from zupflow.services.chat import connections

    replies: dict[str, Any] = defaultdict(lambda: trio.open_memory_channel[str](1))

    async def post_message(token: str, address: Address, part: Part) -> str:
        replies[address.chat_id][0].send_nowait(part.plain)
        return part.id

    async with start_harness() as zf:
        fake = zf.channels["slack"]
        fake.post = post_message
        fake.limits = ChannelLimits(text_length=4000, posts_per_second=1e6)
        unlimited = {"messages_per_minute": 10**9, "messages_per_day": 10**9}
        chat, _ = await connect_flow_chat(zf, build_definition(nodes), **unlimited)
        resolved, contacts = await zf.services.connection_cache.get(zf.scope, chat.id), count()

        async def run_conversation() -> None:
            contact = f"U{next(contacts)}"
            for text in MESSAGES:
                await connections.receive_deliveries(
                    zf.services, resolved, [fake.message(text, contact)]
                )
                reply = await replies[f"D{contact}"][1].receive()
            del replies[f"D{contact}"]
            assert reply == EXPECTED_REPLY, reply

        return await measure_rate(run_conversation, tasks) * len(MESSAGES)


class QuestionnaireState(TypedDict, total=False):
    name: str
    city: str
    wish: str
    reply: str


def measure_langgraph(threads: int) -> float:
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    from bench.peers import create_checkpointer, measure_threaded_rate

    steps = [
        (f"ask_{field}", lambda _, field=field: {field: interrupt("?")}) for field in QUESTIONS
    ]
    steps.append(("thanks", lambda answers: {"reply": f"Thank you, {answers['name']}"}))
    builder = StateGraph(QuestionnaireState).add_sequence(steps).add_edge(START, steps[0][0])

    def run_conversation() -> None:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        for message in ({"reply": ""}, *(Command(resume=text) for text in MESSAGES[1:])):
            state = graph.invoke(message, config, durability="sync")
        assert state["reply"] == EXPECTED_REPLY

    with tempfile.TemporaryDirectory() as directory:
        graph = builder.compile(checkpointer=create_checkpointer(directory))
        return measure_threaded_rate(run_conversation, threads) * len(MESSAGES)


def run_benchmarks() -> Iterator[BenchmarkRow]:
    baseline_rate = max(
        run_isolated("bench.flows:measure_langgraph", threads=threads)
        for threads in BASELINE_CONCURRENCIES
    )
    small, large = (
        run_isolated_median(3, "bench.flows:measure_zupflow", nodes=nodes) for nodes in (10, 1000)
    )
    yield BenchmarkRow("Flow messages", "/s", small, "LangGraph", baseline_rate, at_least=7)
    description = "A message in a flow of 1,000 nodes"
    yield BenchmarkRow(description, "ms", 1000 / large, "10 nodes", 1000 / small, at_most=1.2)
