"""Builders for small flow definitions."""

from itertools import pairwise

from zupflow.core.flows import checks
from zupflow.core.flows.programs import FlowProgram, Source
from zupflow.core.flows.registry import NodeRegistry
from zupflow.testing import Chat


def build_node(id, type, /, **config):
    return {"id": id, "type": type, "version": 1, "config": config}


def build_message_node(id, text, **config):
    return build_node(id, "send_message", text=text, **config)


def build_input_node(id, prompt="?", **config):
    return build_node(id, "input", prompt=prompt, **{"variable": id} | config)


def build_edge(source, handle, target):
    return {"source": source, "sourceHandle": handle, "target": target}


def build_linear_flow(*nodes, branches=(), edges=(), **header):
    """Connect the nodes in sequence. Each side branch is a tuple of source, handle and node."""
    links = [
        build_edge(previous["id"], "default", following["id"])
        for previous, following in pairwise(nodes)
    ]
    links += [build_edge(source, handle, target["id"]) for source, handle, target in branches]
    all_nodes = [*nodes, *(target for *_, target in branches)]
    return {"start": nodes[0]["id"], "nodes": all_nodes, "edges": [*links, *edges], **header}


def compile_program(definition, registry=None, **subflows):
    registry, sources = registry or NodeRegistry(), []
    for key, flow_definition in {"main": definition, **subflows}.items():
        assert checks.check_definition(flow_definition, registry).errors == []
        sources.append(Source(f"flow_{key}", key, 1, flow_definition))
    return FlowProgram(sources, registry)


async def publish_flow(api, definition, key="main"):
    flow = await api.post("/flows", key=key, definition=definition)
    return await api.post(f"/flows/{flow['id']}/publish")


async def connect_flow_chat(zf, definition, *agents, **fields):
    flow = await publish_flow(zf.ws, definition)
    return await Chat.connect(zf, *agents, default_flow_id=flow["id"], **fields), flow


async def list_flow_sessions(zf, **query):
    await zf.settle()
    return (await zf.ws.get("/flow-sessions", **query))["data"]
