"""The configuration of a run: its agent, its model and its granted tools."""

import hashlib
import re
from collections.abc import Container, Iterable, Sequence
from functools import cached_property

import msgspec
from msgspec import Struct

from zupflow.core.agents.models import Model, ModelConnection
from zupflow.core.agents.records import Agent, Grant
from zupflow.core.agents.turns import ToolSpec
from zupflow.core.encrypted_secrets import EncryptedSecret
from zupflow.core.runs.records import PendingCall, RunWarning, ToolKind
from zupflow.core.tools.apps import Target, Tool

_MAX_NAME_LENGTH = 64
_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")


class GrantedInstallation(Struct, frozen=True):
    """An installation, its tools, and the grants that cover it."""

    target: Target
    tools: list[Tool]
    grants: list[Grant]


class ModelSetup(Struct, frozen=True):
    """A model, with its connection and that connection's key."""

    model: Model
    connection: ModelConnection
    api_key: EncryptedSecret | None


class RunSetup(Struct, frozen=True, kw_only=True):
    """The configuration of a run. Any change to it increments the workspace's `revision`."""

    revision: int
    external_id: str | None
    workspace_name: str = ""
    installations: list[GrantedInstallation]
    warnings: list[RunWarning] = []  # the granted tools that cannot be offered
    budgeted: bool = False
    paused: frozenset[str] = frozenset()  # ids of apps, and '' when everything is
    agent: Agent | None = None
    models: list[ModelSetup] = []  # the agent's model and its fallbacks, except deleted ones

    @property
    def model(self) -> Model | None:
        """The first of `models`, or None if there is none."""
        return self.models[0].model if self.models else None


class GrantedTool(Struct, frozen=True):
    """A tool of one installation, with the combined approval settings of its grants."""

    target: Target
    tool: Tool
    approval_required: bool
    requester_confirms: bool


class OfferedTool(Struct, frozen=True, omit_defaults=True):
    """A tool as offered to the model, and the installation and tool that its name maps to."""

    spec: ToolSpec
    app: str
    installation_id: str
    tool: str
    kind: ToolKind = "app"


class Toolset(Struct, frozen=True, dict=True):
    """The tools offered to the model, by provider-facing name, and their hash."""

    hash: str
    offers: dict[str, OfferedTool]

    @cached_property
    def specs(self) -> list[ToolSpec]:
        """The definitions that a request carries. Callers must not mutate the list."""
        return [offer.spec for offer in self.offers.values()]

    @cached_property
    def size(self) -> int:
        """The bytes of `specs` as JSON."""
        return len(msgspec.json.encode(self.specs))

    def find_offer(self, call: PendingCall) -> OfferedTool | None:
        """Return the offer that `call`, of a tool of no app, was resolved to, or None."""
        key = call.kind, call.tool
        return next((item for item in self.offers.values() if (item.kind, item.tool) == key), None)


def index_granted_tools(
    installations: Iterable[GrantedInstallation],
) -> dict[tuple[str, str], GrantedTool]:
    """Return the granted tools of `installations`, keyed by installation id and tool name.

    Where grants overlap, the strictest applies.
    """
    tools_by_key = {}
    for installation in installations:
        granted_names = {name for grant in installation.grants for name in grant.tools}
        approval_names = {name for grant in installation.grants for name in grant.approval_required}
        confirmable_names = {
            name for grant in installation.grants for name in grant.requester_confirms
        }
        unconfirmable_names = {
            name
            for grant in installation.grants
            for name in {*grant.tools} - {*grant.requester_confirms}
        }
        for tool in installation.tools:
            if tool.name in granted_names:
                requester_confirms = (
                    tool.name in confirmable_names and tool.name not in unconfirmable_names
                )
                granted = GrantedTool(
                    installation.target,
                    tool,
                    tool.name in approval_names or requester_confirms,
                    requester_confirms,
                )
                tools_by_key[str(installation.target.installation.id), tool.name] = granted
    return tools_by_key


def build_toolset(
    tools: Sequence[GrantedTool], other_offers: Sequence[OfferedTool] = ()
) -> Toolset:
    """Return the toolset that offers `tools` under unique names, omitting denied ones.

    `other_offers` are tools of no app. They keep their names, and come last.
    """
    offers: dict[str, OfferedTool] = {}
    used_names = {offer.spec.name for offer in other_offers}
    installation_keys = {
        (granted.target.app.id, granted.target.installation.id) for granted in tools
    }
    app_ids = [app_id for app_id, _ in installation_keys]
    for granted in tools:
        tool, app, installation = granted.tool, granted.target.app, granted.target.installation
        if tool.level == "deny":
            continue
        name = generate_unique_name(app.key, tool.name, used_names)
        used_names.add(name)
        # With two accounts at one app, the model must be able to tell them apart.
        account = f"[{installation.name}] " if app_ids.count(app.id) > 1 else ""
        spec = ToolSpec(name, account + tool.description, tool.input_schema)
        offers[name] = OfferedTool(spec, app.key, installation.id, tool.name)
    offers |= {offer.spec.name: offer for offer in other_offers}
    return Toolset(hashlib.sha256(msgspec.json.encode(offers)).hexdigest()[:32], offers)


def to_provider_name(tool_name: str) -> str:
    """Return `tool_name` with the characters that providers reject replaced by underscores."""
    return _INVALID_NAME_CHARACTER.sub("_", tool_name)


def generate_unique_name(app: str, tool: str, existing: Container[str]) -> str:
    """Return a valid name not in `existing`, ending with as much of `tool` as fits."""
    suffix = to_provider_name(tool)
    name, number = f"{app}__{suffix}", 1
    if len(name) > _MAX_NAME_LENGTH:
        name = suffix if suffix[0].isalpha() else f"t{suffix}"
    while name in existing or len(name) > _MAX_NAME_LENGTH:
        number += 1
        prefix = (
            f"{app}{number}__" if len(app) + len(suffix) < _MAX_NAME_LENGTH - 6 else f"t{number}_"
        )
        name = prefix + suffix[-(_MAX_NAME_LENGTH - len(prefix)) :]
    return name
