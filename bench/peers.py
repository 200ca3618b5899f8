"""The standard run on DBOS and LangGraph, which commit every step, and on Agno AgentOS."""

import json
import operator
import os
import sqlite3
import ssl
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated, Any, TypedDict

from bench.measuring import MEASUREMENT_SECONDS
from bench.prompt_data import get_prompt
from zupflow.tuning import tune_process

Message = dict[str, Any]
Model = Callable[[list[Message]], Message]
Tool = Callable[[Message], Message]
Engine = Callable[[str], str]


def call_instant_model(messages: list[Message]) -> Message:
    turn = (len(messages) + 1) // 2
    if turn == 3:
        return {"role": "assistant", "content": "Both have shipped."}
    function = {"name": "look_up", "arguments": json.dumps({"order": turn})}
    return {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "function": function}]}


def call_instant_tool(call: Message) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "content": '{"status": "shipped"}'}


def create_dbos_engine(directory: str, model: Model, tool: Tool, database: str = "") -> Engine:
    from dbos import DBOS

    with closing(sqlite3.connect(f"{directory}/dbos.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    url = database or f"sqlite:///{directory}/dbos.db"
    pool = {"sys_db_pool_size": 70} if database else {}
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"} | pool)
    model_step, tool_step = DBOS.step(name="ask")(model), DBOS.step(name="use")(tool)

    @DBOS.workflow()
    def run_agent(text: str) -> str:
        messages = [{"role": "user", "content": text}]
        while calls := (response := model_step(messages)).get("tool_calls"):
            messages += [response, *map(tool_step, calls)]
        return str(response["content"])

    DBOS.launch()
    return run_agent


class AgentGraphState(TypedDict):
    messages: Annotated[list[Message], operator.add]


def create_checkpointer(directory: str) -> Any:
    """It turns WAL on itself, and leaves SQLite's default of syncing every commit."""
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(sqlite3.connect(f"{directory}/langgraph.db", check_same_thread=False))


def create_langgraph_engine(directory: str, model: Model, tool: Tool, database: str = "") -> Engine:
    from langgraph.graph import END, START, StateGraph

    def get_tool_calls(state: AgentGraphState) -> list[Message]:
        return list(state["messages"][-1].get("tool_calls", ()))

    builder = StateGraph(AgentGraphState)
    builder.add_node("model", lambda state: {"messages": [model(state["messages"])]})
    builder.add_node("tools", lambda state: {"messages": list(map(tool, get_tool_calls(state)))})
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", lambda state: "tools" if get_tool_calls(state) else END)
    graph = builder.compile(checkpointer=create_checkpointer(directory))

    def run_agent(text: str) -> str:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        initial_state = {"messages": [{"role": "user", "content": text}]}
        return str(
            graph.invoke(initial_state, config, durability="sync")["messages"][-1]["content"]
        )

    return run_agent


ENGINES = {"DBOS": create_dbos_engine, "LangGraph": create_langgraph_engine}


def measure_threaded_rate(operation: Callable[[], object], threads: int) -> float:
    def repeat_until(deadline: float) -> int:
        count = 0
        while time.perf_counter() < deadline:
            operation()
            count += 1
        return count

    operation()
    tune_process()
    started_at = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(repeat_until, [started_at + MEASUREMENT_SECONDS] * threads)) / (
            time.perf_counter() - started_at
        )


def measure_in_process(engine: str, tasks: int, database: str = "") -> float:
    with tempfile.TemporaryDirectory() as directory:
        run_agent = ENGINES[engine](directory, call_instant_model, call_instant_tool, database)
        assert run_agent("Where are my orders?") == "Both have shipped."
        result = measure_threaded_rate(lambda: run_agent("Where are my orders?"), tasks)
        if engine == "DBOS":
            from dbos import DBOS

            DBOS.destroy()
        return result


def _build_tool_request(arguments: Message) -> Message:
    params = {"name": "look_up", "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def serve_engine(engine: str, directory: str, port: int, stub_url: str) -> None:
    """The engine behind FastAPI and uvicorn. Each thread has an httpx client of its own."""
    import httpx
    import uvicorn
    from fastapi import FastAPI

    local, prompt = threading.local(), get_prompt(stub_url)
    system_message = {"role": "system", "content": prompt.instructions}
    tools = [{"type": "function", "function": function} for function in prompt.list_functions()]

    tls = ssl.create_default_context()

    def post_json(path: str, body: Message) -> Any:
        if not hasattr(local, "client"):
            local.client = httpx.Client(base_url=stub_url, trust_env=False, verify=tls)
        return local.client.post(path, json=body).json()

    def call_model(messages: list[Message]) -> Message:
        body = {"model": "bench", "messages": [system_message, *messages], "tools": tools}
        response = post_json("/v1/chat/completions", body)
        return dict(response["choices"][0]["message"])

    def call_tool(call: Message) -> Message:
        response = post_json("/mcp", _build_tool_request(json.loads(call["function"]["arguments"])))
        text = response["result"]["content"][0]["text"]
        return {"role": "tool", "tool_call_id": call["id"], "content": text}

    run_agent, app = ENGINES[engine](directory, call_model, call_tool), FastAPI()

    @app.post("/runs")
    def create_run(body: dict[str, str]) -> dict[str, str]:
        return {"status": "completed", "output": run_agent(body["input"])}

    tune_process()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


AGNO_RUNS_PATH = "/agents/support/runs"


def serve_agno(directory: str, port: int, stub_url: str, has_tools: bool = True) -> None:
    """AgentOS on uvicorn, with SQLite storage and without telemetry, tracing or authentication.

    It keeps its default of storing a run only when the run ends. Its tool is a plain HTTP request,
    which costs less than its MCP client.
    """
    os.environ["AGNO_TELEMETRY"] = "false"
    import httpx
    import uvicorn
    from agno.agent import Agent
    from agno.db.sqlite import SqliteDb
    from agno.models.openai import OpenAIChat
    from agno.os import AgentOS
    from agno.tools.function import Function

    prompt = get_prompt(stub_url)
    client = httpx.AsyncClient(
        base_url=stub_url, trust_env=False, verify=ssl.create_default_context()
    )

    async def call_tool(order: int) -> str:
        response = await client.post("/mcp", json=_build_tool_request({"order": order}))
        return str(response.json()["result"]["content"][0]["text"])

    agent = Agent(
        id="support",
        model=OpenAIChat(id="bench", base_url=f"{stub_url}/v1", api_key="unused"),
        db=SqliteDb(db_file=f"{directory}/agno.db"),
        instructions=prompt.instructions,
        tools=[
            Function(**function, entrypoint=call_tool, skip_entrypoint_processing=True)
            for function in prompt.list_functions()
            if has_tools
        ],
        telemetry=False,
    )
    app = AgentOS(agents=[agent], telemetry=False).get_app()
    tune_process()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error", timeout_keep_alive=60)
