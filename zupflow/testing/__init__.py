"""An in-process system for tests, with a scripted model, fake tools and a manual clock."""

from zupflow.main import FakeChannelProvider, ScriptedModel, call
from zupflow.testing.chat import Chat
from zupflow.testing.harness import Api, ApiError, Harness, TrioClock
from zupflow.testing.tools import FakeTools

__all__ = [
    "Api",
    "ApiError",
    "Chat",
    "FakeChannelProvider",
    "FakeTools",
    "Harness",
    "ScriptedModel",
    "TrioClock",
    "call",
]
