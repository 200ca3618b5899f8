"""A session's external inputs, and the `Context` that a node's handler gets from them."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import lru_cache

import msgspec

from zupflow.core.flows.fields import normalize_language_tag
from zupflow.core.flows.handlers import Context
from zupflow.core.flows.programs import FlowGraph
from zupflow.core.flows.sessions import FlowSessionState
from zupflow.core.formats.template_meter import TemplateMeter
from zupflow.core.records import Json


@dataclass
class FlowEnvironment:
    """A session's external inputs. The engine replaces `contact` when a node changes it."""

    now: float
    contact: Json  # empty if the session has none
    system: Json = field(default_factory=dict)
    meter: TemplateMeter = field(default_factory=TemplateMeter)
    max_choice_buttons: int = 0  # from the channel's `ChannelLimits`


def build_context(
    session: FlowSessionState, graph: FlowGraph, environment: FlowEnvironment, utc_now: datetime
) -> Context:
    """Return the `Context` of the current node of `session`, which is in `graph`."""
    now, iso_timestamp = _localize_time(utc_now, graph.header.timezone.info)
    frame, error = session.frames[-1], session.error
    system = environment.system | {
        "now": iso_timestamp,
        "today": iso_timestamp[:10],
        "timestamp": int(environment.now),
        "session_id": session.id,
        "trigger": session.trigger,
        "error": error and msgspec.structs.asdict(error),
    }
    variables = {
        "flow": frame.variables,
        "contact": environment.contact,
        "message": session.message,
        "system": system,
    }
    languages = _rank_languages(environment.contact.get("language"), graph.header.language)
    loop = frame.loops.get(frame.node)
    return Context(
        variables,
        now,
        session.visit_token,
        languages,
        environment.meter,
        f"{frame.flow}/{frame.node}",
        loop.state if loop else None,
        environment.max_choice_buttons,
    )


@lru_cache(16)
def _localize_time(now: datetime, timezone: tzinfo) -> tuple[datetime, str]:
    """Return `now` in `timezone`, and its ISO 8601 form. All nodes of a step have the same time."""
    local_time = now.astimezone(timezone)
    return local_time, local_time.isoformat(timespec="seconds")


@lru_cache(256)
def _rank_languages(contact_language: str | None, flow_language: str) -> tuple[str, ...]:
    """Return the language tags of a `Context`, in order of preference."""
    preferred = normalize_language_tag(contact_language or flow_language)
    return preferred, preferred.partition("-")[0], normalize_language_tag(flow_language)
