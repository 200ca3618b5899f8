"""The API records and requests of flows and flow sessions."""

from datetime import UTC, datetime
from typing import Annotated, Literal, NewType

from msgspec import UNSET, Meta, Struct, UnsetType

from zupflow.core import ids, limits
from zupflow.core.errors import ValidationError
from zupflow.core.flows.definition import DEFAULT, Fault
from zupflow.core.flows.fields import HeaderName, Label
from zupflow.core.flows.handlers import Awaited, CallHttp, Problem, SearchKnowledge
from zupflow.core.flows.programs import Source
from zupflow.core.flows.sessions import FlowSessionState, FlowSessionStatus, NodeCount, Step
from zupflow.core.formats import json_codec
from zupflow.core.origins import is_same_origin, validate_origin
from zupflow.core.records import ApiInput, Json, Key, Name, PageQuery, Token, Url

FlowId = NewType("FlowId", str)
ids.register_prefix(FlowId, "flow")

HTTP_JOB = "flow_http"
SEARCH_JOB = "flow_search"
EXECUTION_JOB = "flow_execution"

# The signal kinds that a conversation passes to its flows.
START_SIGNAL = "flow.start"
CANCEL_SIGNAL = "flow.cancel"
HAND_BACK_SIGNAL = "flow.hand_back"
HTTP_DONE_SIGNAL = "flow.http"

MAX_FLOWS_PER_SCOPE = 1000
MAX_CREDENTIALS_PER_FLOW = 20
MAX_VARIABLES_BYTES = 64 * 1024


def check_size(field: str, value: object, max_bytes: int) -> None:
    """Raise `ValidationError` for `field` if `value` exceeds `max_bytes` or the depth limit."""
    if json_codec.is_too_deep([[[value]]]):
        raise ValidationError.from_field(
            field, f"The value exceeds the limit of {limits.MAX_JSON_DEPTH - 3} nesting levels."
        )
    if json_codec.measure_size(value) > max_bytes:
        raise ValidationError.from_field(
            field, f"The value exceeds the limit of {max_bytes} bytes."
        )


def build_invalid_flow_error(errors: list[Fault]) -> ValidationError:
    """Return one error whose `fields` hold all of `errors`, by path in the definition."""
    fields: dict[str, str] = {}
    for error in errors:
        location, node_prefix = (
            error.path or "definition",
            f"Node `{error.node}`: " if error.node else "",
        )
        fields[location] = f"{fields.get(location, '')} {node_prefix}{error.message}".strip()
    suffix = f" And {len(errors) - 1} more: see fields." if errors[1:] else ""
    return ValidationError(f"{errors[0]}{suffix}", code="invalid_flow", fields=fields)


class NewFlow(ApiInput):
    audit = ("key",)

    key: Key
    definition: Json
    name: Name | None = None


class FlowChange(ApiInput):
    audit = ("enabled",)

    definition: Json | UnsetType = UNSET
    name: Name | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET


class NewFlowCredential(ApiInput):
    audit = ("origin", "header")

    secret: Token
    origin: Url
    header: HeaderName = "Authorization"
    prefix: (
        Annotated[
            str,
            Meta(
                pattern=json_codec.register_pattern(
                    r"^[ -~]{0,40}$(?!\n)", "Use up to 40 ASCII characters."
                )
            ),
        ]
        | None
    ) = None


class FlowCredential(Struct, frozen=True):
    """Sent only to its origin, so that editing a flow cannot send it elsewhere."""

    name: str
    origin: str
    header: str
    prefix: str

    @classmethod
    def from_request(cls, name: str, request: NewFlowCredential) -> "FlowCredential":
        """Return the normalized credential `name` of `request`. Raises `ValidationError`."""
        origin, header = validate_origin("origin", request.origin), request.header.lower()
        default_prefix = "Bearer " if header == "authorization" else ""
        return cls(
            name, origin, header, default_prefix if request.prefix is None else request.prefix
        )

    def matches_origin(self, url: str) -> bool:
        """Return whether the credential may be sent to `url`."""
        return is_same_origin(url, self.origin)


class Flow(Struct, kw_only=True):
    id: FlowId
    workspace_id: str | None  # null when it serves every workspace
    key: str
    name: str
    enabled: bool = True  # if false, no session can start
    version: int | None = None  # the latest published version
    has_changes: bool = True  # whether the draft differs from that version
    events: list[str] = []  # the events that trigger it
    credentials: list[FlowCredential] = []
    definition: Json | UnsetType = UNSET  # the draft; omitted from lists
    created_at: datetime
    updated_at: datetime

    @property
    def live(self) -> int:
        """The `live` column: the version that a new session gets, or 0 if none can start."""
        return (self.version or 0) if self.enabled else 0

    @property
    def listens(self) -> int:
        """The `listens` column: 1 if an event can start the flow, otherwise 0."""
        return int(bool(self.live and self.events))


class FlowVersion(Struct, kw_only=True):
    flow_id: str
    version: int
    definition: Json
    agents: dict[str, str] = {}
    calls: list[str] = []  # the keys of its direct subflows
    subflows: list[Source] = []  # all reachable subflows, as of publication
    models: dict[str, str] = {}
    knowledge_bases: dict[str, str] = {}
    created_at: datetime

    def to_source(self, key: str) -> Source:
        """Return this version as the `Source` of the flow `key`."""
        return Source(
            self.flow_id,
            key,
            self.version,
            self.definition,
            self.agents,
            self.calls,
            self.models,
            self.knowledge_bases,
        )


class VersionSummary(Struct):
    version: int
    created_at: datetime


class Checked(Struct):
    faults: list[Fault]
    warnings: list[Fault] = []  # These do not prevent publishing.
    handles: dict[str, list[str]] = {}  # by node ID, for the nodes with a valid config


class ContactTarget(ApiInput, kw_only=True):
    contact_id: Name | None = None  # may be omitted for a flow without chat nodes
    conversation_id: Name | None = None  # by default, the contact's private chat


class NewFlowSession(ContactTarget, kw_only=True):
    audit = ("contact_id",)

    variables: Json = {}


class FlowEvent(ContactTarget, kw_only=True):
    audit = ("name", "contact_id")

    contact_id: Name
    name: Label
    data: Json = {}


class HandBack(ApiInput):
    audit = ("outcome",)

    outcome: Label = DEFAULT
    data: Json = {}


class FlowSessionQuery(PageQuery):
    flow_id: Name | None = None
    contact_id: Name | None = None
    conversation_id: Name | None = None
    status: FlowSessionStatus | None = None
    order: Literal["newest", "oldest"] = "newest"


class FlowSession(Struct, kw_only=True):
    id: str
    flow_id: str
    version: int
    contact_id: str | None
    conversation_id: str | None
    root_session_id: str | None = None  # without a contact: its own ID, unless an event started it
    trigger: str
    status: FlowSessionStatus
    node: str | None = None
    waiting_for: Awaited | None = None
    waiting_until: datetime | None = None
    run_id: str | None = None  # the run that it waits for
    handoff: Json | None = None  # its queue, note and outcomes
    variables: Json
    answers: Json | None = None  # by variable, or by node ID if the question has no variable
    outcome: str | None = None
    error: Problem | None = None
    steps: int = 0
    created_at: datetime
    ended_at: datetime | None = None

    @classmethod
    def from_state(
        cls, session: FlowSessionState, conversation_id: str | None, contact_id: str | None
    ) -> "FlowSession":
        """Return the API record of `session`."""
        record = cls(
            id=session.id,
            flow_id=session.flow_id,
            version=session.version,
            contact_id=contact_id,
            conversation_id=conversation_id,
            trigger=session.trigger,
            status=session.status,
            node=session.frames[-1].node,
            variables=session.frames[0].variables,
            answers=session.answers,
            outcome=session.outcome,
            error=session.error,
            steps=session.steps,
            created_at=session.created_at,
            ended_at=session.ended_at,
        )
        if waiting := session.waiting:
            record.waiting_for, record.run_id = waiting.on, waiting.run_id
            if waiting.until:
                record.waiting_until = datetime.fromtimestamp(waiting.until, UTC)
            if waiting.on == "person" and isinstance(waiting.memo, dict):
                record.handoff = waiting.memo.get("request")
        return record


class FlowSessionUpdate(Struct):
    """A session's new state and the steps that one commit appends."""

    session: FlowSession
    steps: list[Step]
    node_counts: list[NodeCount] = []
    active_node: str | None = None  # of the top-level flow, unless the session has ended


class SessionTask(Struct, frozen=True):
    """The fields that the payloads of all jobs that resume a session share."""

    session_id: str
    steps: int  # The task is obsolete once the session's step count differs.


class SearchTask(SessionTask, frozen=True):
    """The payload of the job of a `search_knowledge` node."""

    base_id: str
    search: SearchKnowledge


class HttpTask(SessionTask, frozen=True):
    """The payload of a job that sends one `http` node's request."""

    flow_id: str  # whose credentials it may use
    call: CallHttp
    records_intents: bool = False  # false in storage format 1, which lacks the next two fields
    intent_count: int = 0
    possibly_sent: bool = False  # whether the latest attempt may have reached the server

    @property
    def may_send(self) -> bool:
        """Whether the call's retry policy allows another attempt."""
        is_safe = self.call.repeatable or not self.possibly_sent
        return is_safe and self.intent_count <= self.call.retries
