"""Durable AI agents and scripted chat flows, for many customers."""

from zupflow.tools import ToolContext, tool

__all__ = ["ToolContext", "tool"]
__version__ = "0.1.0"
