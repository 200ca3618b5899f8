"""The built-in node types."""

from typing import Any

from zupflow.core.flows.handlers import NodeHandler
from zupflow.core.flows.nodes import (
    calls,
    delegation,
    knowledge,
    lists,
    logic,
    message_templates,
    questions,
    routing,
)

BUILT_IN_HANDLERS: tuple[NodeHandler[Any], ...] = (
    questions.SendMessageNode(),
    questions.InputNode(),
    lists.ListButtonsNode(),
    message_templates.SendTemplateNode(),
    logic.BranchNode(),
    lists.IterateNode(),
    routing.SplitNode(),
    logic.AssignNode(),
    logic.SetTagNode(),
    logic.DelayNode(),
    logic.SubflowNode(),
    logic.EmitEventNode(),
    logic.EndNode(),
    calls.HttpNode(),
    calls.ToolNode(),
    knowledge.SearchKnowledgeNode(),
    delegation.AgentNode(),
    routing.RouteNode(),
    delegation.HandoffNode(),
)
