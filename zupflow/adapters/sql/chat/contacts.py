"""The contact store."""

from zupflow.adapters.sql.agents.memories import erase_memories
from zupflow.adapters.sql.chat import chat_erasure
from zupflow.adapters.sql.chat.chat_tables import CONTACTS
from zupflow.adapters.sql.chat.contact_aliases import save_contact
from zupflow.adapters.sql.engine.decorators import (
    AuditTarget,
    SqlStore,
    audited_write,
    long_read,
    read,
    write,
)
from zupflow.adapters.sql.engine.records import add_filters, in_scope, paginate
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.core.chat.contacts import Contact, ContactChange, ContactId, ContactScanQuery
from zupflow.core.jobs import Job
from zupflow.core.records import Page, apply_patch
from zupflow.core.scope import Scope
from zupflow.core.tenancy.access import Caller


class SqlContactStore(SqlStore):
    @read
    def get_contact(self, tx: Transaction, scope: Scope, contact_id: ContactId) -> Contact:
        return CONTACTS.get(tx, scope, contact_id)

    @long_read
    def list_contacts(
        self, tx: Transaction, scope: Scope, query: ContactScanQuery
    ) -> Page[Contact]:
        where = add_filters(in_scope(scope), connection_id=query.connection_id)
        return paginate(
            tx, "contacts", where, query, lambda row: CONTACTS.decode(row[0]), key="recency"
        )

    @audited_write("contact.updated", target=AuditTarget.RESULT)
    def update_contact(
        self, tx: Transaction, caller: Caller, contact_id: ContactId, edit: ContactChange
    ) -> Contact:
        edit.validate_fields()
        contact = apply_patch(CONTACTS.get(tx, caller.scope, contact_id, lock=True), edit)
        save_contact(tx, caller.scope, contact)
        inbox_rows.reindex_contact(tx, caller.scope, contact_id)
        return contact

    @audited_write("contact.deleted", target="contact_id")
    def delete_contact(self, tx: Transaction, caller: Caller, contact_id: ContactId) -> None:
        contact = CONTACTS.get(tx, caller.scope, contact_id, lock=True)
        chat_erasure.erase_contact(tx, caller.scope, contact)
        erase_memories(tx, caller.scope, user_id=contact.user)

    @write
    def erase_batch(self, tx: Transaction, job: Job) -> None:
        chat_erasure.erase_batch(tx, job)
