"""The API records of a flow's analytics and collected answers, and their CSV format."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from zupflow.core.flows.records import FlowSession
from zupflow.core.flows.sessions import FlowSessionStatus
from zupflow.core.formats.csv_text import format_csv
from zupflow.core.records import ApiInput, Json, PageQuery, VersionNumber

_SESSION_COLUMNS = ("session.id", "session.created_at", "session.status", "session.version")
_CONTACT_COLUMNS = ("session.contact_id", "session.contact_name")


class AnalyticsQuery(ApiInput):
    version: VersionNumber | None = None  # by default, the latest


class NodeAnalytics(Struct):
    """Visits to one node. `entries` is the sum of `completions`, `waiting` and `drop_offs`."""

    entries: int = 0
    completions: int = 0
    waiting: int = 0
    drop_offs: int = 0  # the session expired, failed, or was cancelled or erased here
    handles: dict[str, int] = {}  # the completions, by exit


class FlowAnalytics(Struct):
    version: int | None  # null if nothing is published
    sessions: NodeAnalytics  # of whole sessions, whose `handles` are their outcomes
    nodes: dict[str, NodeAnalytics]  # by node ID, omitting nodes that were never entered


class AnswerFilter(ApiInput):
    version: VersionNumber | None = None  # by default, all


class AnswerQuery(PageQuery):
    version: VersionNumber | None = None  # by default, all


class FlowAnswers(Struct, kw_only=True):
    """What the contact answered in one session."""

    session_id: str
    version: int
    status: FlowSessionStatus
    contact_id: str | None
    contact_name: str = ""
    answers: Json
    created_at: datetime

    @classmethod
    def from_session(cls, session: FlowSession) -> "FlowAnswers":
        """Return the answers of `session`, or its variables if it is in storage format 1."""
        return cls(
            session_id=session.id,
            version=session.version,
            status=session.status,
            contact_id=session.contact_id,
            answers=session.variables if session.answers is None else session.answers,
            created_at=session.created_at,
        )


def list_answer_names(records: Iterable[FlowAnswers]) -> list[str]:
    """Return the names of the answers in `records`, in order of appearance."""
    return list(dict.fromkeys(name for record in records for name in record.answers))


def format_csv_header(names: list[str]) -> bytes:
    """Return the header row for the answers `names`, after a BOM that tells Excel the encoding."""
    return "\ufeff".encode() + format_csv([[*_SESSION_COLUMNS, *_CONTACT_COLUMNS, *names]])


def format_csv_rows(records: Iterable[FlowAnswers], names: list[str]) -> bytes:
    """Return a CSV row for each of `records`, with its answers `names`."""
    return format_csv(
        [
            *(record.session_id, record.created_at.isoformat(timespec="seconds")),
            *(record.status, record.version, record.contact_id, record.contact_name),
            *(record.answers.get(name) for name in names),
        ]
        for record in records
    )
