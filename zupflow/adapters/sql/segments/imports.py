"""The store that applies imported rows to contacts."""

from collections.abc import Sequence

from zupflow.adapters.sql.chat import contact_aliases
from zupflow.adapters.sql.chat.chat_steps import insert_contact
from zupflow.adapters.sql.chat.chat_tables import CONTACTS
from zupflow.adapters.sql.chat.connections import CONNECTIONS
from zupflow.adapters.sql.engine.decorators import SqlStore, audited_write, write
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.adapters.sql.inbox import rows as inbox_rows
from zupflow.adapters.sql.tenancy import roles
from zupflow.core.chat.channels import Author
from zupflow.core.chat.connections import Connection
from zupflow.core.chat.contacts import ContactId, derive_contact_id
from zupflow.core.errors import ValidationError
from zupflow.core.scope import Scope
from zupflow.core.segments.csv_rows import is_addressed_by_phone
from zupflow.core.segments.imports import ContactImport, ContactImportOptions, ContactRow
from zupflow.core.tenancy.access import Caller


class SqlContactImportStore(SqlStore):
    """The SQL implementation of `ContactImportStore`."""

    @audited_write("contacts.imported", target="connection_id")
    def begin_import(
        self, tx: Transaction, caller: Caller, connection_id: str, options: ContactImportOptions
    ) -> None:
        pass

    @write
    def apply_rows(
        self, tx: Transaction, caller: Caller, rows: Sequence[ContactRow]
    ) -> ContactImport:
        roles.check_role(tx, caller)
        connections = {
            connection_id: CONNECTIONS.get(tx, caller.scope, connection_id)
            for connection_id in {row.connection_id for row in rows}
        }
        result = ContactImport()
        for row in rows:
            try:
                _apply_row(tx, caller.scope, connections[row.connection_id], row, result)
            except ValidationError as error:
                result.add_error(row.number, error.message)
        return result


def _apply_row(
    tx: Transaction, scope: Scope, connection: Connection, row: ContactRow, result: ContactImport
) -> None:
    contact_id = _resolve_contact_id(tx, scope, connection, row)
    stored = CONTACTS.find(tx, scope, contact_id, lock=True)
    if not stored:
        user = connection.select_user(contact_id, row.external_id)
        if insert_contact(tx, scope, row.build_contact(contact_id, user, tx.now_datetime)):
            result.created += 1
            return
        # A chat step on another node has created the contact in the meantime.
        stored = CONTACTS.get(tx, scope, contact_id, lock=True)
    if (contact := row.merge_into(stored)) == stored:
        result.unchanged += 1
        return
    contact_aliases.save_contact(tx, scope, contact)
    inbox_rows.reindex_contact(tx, scope, contact_id)
    result.updated += 1


def _resolve_contact_id(
    tx: Transaction, scope: Scope, connection: Connection, row: ContactRow
) -> ContactId:
    if not is_addressed_by_phone(connection):
        return derive_contact_id(connection.id, row.external_id)
    contact_id = contact_aliases.resolve_contact_id(tx, scope, connection.id, row.external_id)
    # The IDs of an existing contact come from the provider, and are newer than those in a file.
    if row.phone_number in ("", row.external_id) or CONTACTS.find(tx, scope, contact_id):
        return contact_id
    author = Author(row.external_id, phone_number=row.phone_number)
    return contact_aliases.resolve_author(tx, scope, connection.id, author).contact_id
