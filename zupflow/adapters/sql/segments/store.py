"""The segment store."""

from zupflow.adapters.sql.chat.chat_tables import CONTACTS
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
)
from zupflow.adapters.sql.engine.records import RecordTable, add_filters, in_scope, paginate
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.chat.contacts import Contact, ContactScanQuery
from zupflow.core.records import Page, PageQuery, apply_patch, build_record
from zupflow.core.scope import Scope
from zupflow.core.segments.records import NewSegment, Segment, SegmentChange, SegmentId
from zupflow.core.tenancy.access import Caller

SEGMENTS = RecordTable("segments", Segment, "segment")


class SqlSegmentStore(SqlStore):
    """The SQL implementation of `SegmentStore`."""

    @audited_write("segment.created", target=AuditTarget.RESULT)
    def create_segment(self, tx: Transaction, caller: Caller, new: NewSegment) -> Segment:
        segment = build_record(Segment, new, id=tx.new_id(SegmentId), created_at=tx.now_datetime)
        return SEGMENTS.insert(tx, caller.scope, segment)

    @read
    def get_segment(self, tx: Transaction, scope: Scope, segment_id: str) -> Segment:
        return SEGMENTS.get(tx, scope, segment_id)

    @long_read
    def list_segments(self, tx: Transaction, scope: Scope, query: PageQuery) -> Page[Segment]:
        return SEGMENTS.list_page(tx, scope, query)

    @audited_write("segment.updated", target=AuditTarget.RESULT)
    def update_segment(
        self, tx: Transaction, caller: Caller, segment_id: str, edit: SegmentChange
    ) -> Segment:
        segment = SEGMENTS.get(tx, caller.scope, segment_id, lock=True)
        return SEGMENTS.update(tx, caller.scope, apply_patch(segment, edit))

    @audited_write("segment.deleted", target="segment_id")
    def delete_segment(self, tx: Transaction, caller: Caller, segment_id: str) -> None:
        SEGMENTS.delete(tx, caller.scope, segment_id)

    @long_read
    def scan_contacts(
        self, tx: Transaction, scope: Scope, query: ContactScanQuery
    ) -> Page[tuple[Contact, str]]:
        where = add_filters(in_scope(scope), connection_id=query.connection_id)
        return paginate(
            tx,
            "contacts",
            where,
            query,
            lambda row: (CONTACTS.decode(row[0]), row[1]),
            key="recency",
        )
