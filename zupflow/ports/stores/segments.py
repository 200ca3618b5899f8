"""The ports for segments and contact imports."""

from collections.abc import Sequence
from typing import Protocol

from zupflow.core.chat.contacts import Contact, ContactScanQuery
from zupflow.core.records import Page, PageQuery
from zupflow.core.scope import Scope
from zupflow.core.segments.imports import ContactImport, ContactImportOptions, ContactRow
from zupflow.core.segments.records import NewSegment, Segment, SegmentChange
from zupflow.core.tenancy.access import Caller


class SegmentStore(Protocol):
    """A workspace's segments. The caller validates their conditions."""

    async def create_segment(self, caller: Caller, new: NewSegment) -> Segment:
        """Store and return the segment `new`."""

    async def get_segment(self, scope: Scope, segment_id: str) -> Segment:
        """Return the segment `segment_id`."""

    async def list_segments(self, scope: Scope, query: PageQuery) -> Page[Segment]:
        """Return a page of segments."""

    async def update_segment(self, caller: Caller, segment_id: str, edit: SegmentChange) -> Segment:
        """Apply `edit` to `segment_id`, and return it."""

    async def delete_segment(self, caller: Caller, segment_id: str) -> None:
        """Delete `segment_id`. Its contacts remain."""

    async def scan_contacts(
        self, scope: Scope, query: ContactScanQuery
    ) -> Page[tuple[Contact, str]]:
        """Return a page of contacts, each with the cursor that continues after it.

        A contact's position never changes, so a scan visits it once.
        """


class ContactImportStore(Protocol):
    """Applies the rows of a contacts file."""

    async def begin_import(
        self, caller: Caller, connection_id: str, options: ContactImportOptions
    ) -> None:
        """Write the audit entry of an import into `connection_id`, which is empty for several."""

    async def apply_rows(self, caller: Caller, rows: Sequence[ContactRow]) -> ContactImport:
        """Create or update the contacts of `rows` in one transaction, and return the counts.

        A row that would take its contact over a limit is skipped, and listed in `errors`.
        """
