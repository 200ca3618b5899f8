"""The provider IDs of contacts whose ID can change, such as WhatsApp's.

A contact's and a conversation's ID are derived from the first provider ID that Zupflow saw. The
table `contact_aliases` maps the current ID, former IDs and the phone number to them.
"""

from typing import NamedTuple

from zupflow.adapters.sql.chat.chat_tables import CONTACTS, build_contact_search_text
from zupflow.adapters.sql.engine.records import IN_SCOPE, SCOPE_COLUMNS
from zupflow.adapters.sql.engine.transaction import Transaction
from zupflow.core.chat.channels import Address, Author, AuthorChanged
from zupflow.core.chat.contacts import Contact, ContactId, derive_contact_id
from zupflow.core.chat.conversations import derive_conversation_id
from zupflow.core.formats import json_codec
from zupflow.core.scope import Scope

_SELECT_CONTACT_ID = f"""
    SELECT contact_id FROM contact_aliases
    WHERE {IN_SCOPE} AND connection_id = ? AND external_id = ?"""
_UPSERT_ALIAS = f"""
    INSERT INTO contact_aliases
        ({SCOPE_COLUMNS}, connection_id, contact_id, conversation_id, kind, external_id)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (workspace_id, connection_id, external_id) DO UPDATE SET kind = excluded.kind,
        contact_id = excluded.contact_id, conversation_id = excluded.conversation_id"""


class ContactIdentity(NamedTuple):
    """The stored IDs of one contact. `user_id` or `phone_number` may be empty."""

    contact_id: ContactId
    conversation_id: str
    user_id: str = ""
    phone_number: str = ""
    former_ids: tuple[str, ...] = ()
    is_phone_hidden: bool = False  # their latest message did not have the number

    @property
    def external_id(self) -> str:
        """The `external_id` of the contact."""
        return self.user_id or self.phone_number


def resolve_contact_id(
    tx: Transaction, scope: Scope, connection_id: str, external_id: str
) -> ContactId:
    """Return the ID of the contact who has or had `external_id`, or who would be created for it."""
    contact_id = tx.fetch_value(_SELECT_CONTACT_ID, (*scope.row, connection_id, external_id))
    return ContactId(contact_id) if contact_id else derive_contact_id(connection_id, external_id)


def get_chat_id(tx: Transaction, scope: Scope, contact: Contact) -> str:
    """Return the ID at which to reach `contact`: their number, unless they hide or have lost it."""
    sql = f"SELECT external_id {_from_contact(tx)} AND kind = ?"
    return tx.fetch_value(sql, (*scope.row, contact.id, "phone")) or contact.external_id


def resolve_author(
    tx: Transaction, scope: Scope, connection_id: str, author: Author
) -> ContactIdentity:
    """Return the identity of `author`, and store any ID that is new."""
    stored = _find_identity(tx, scope, connection_id, author.id)
    identity = stored or _match_phone_number(tx, scope, connection_id, author)
    if author.id not in identity.former_ids:  # A delayed message must not restore old IDs.
        identity = _apply_author_ids(identity, author)
    if identity != stored:
        _save_identity(tx, scope, connection_id, identity)
    _update_contact_ids(tx, scope, identity)
    return identity


def change_author(tx: Transaction, scope: Scope, connection_id: str, change: AuthorChanged) -> None:
    """Give the contact of `change.previous`, if there is one, the IDs of `change.current`."""
    identity = _find_identity(tx, scope, connection_id, change.previous.id) or _match_phone_number(
        tx, scope, connection_id, change.previous
    )
    if change.current.id in identity.former_ids:
        return
    if not (identity.external_id or CONTACTS.find(tx, scope, identity.contact_id)):
        return
    # A message from the new ID may have arrived first, and created a second contact.
    duplicate_id = resolve_contact_id(tx, scope, connection_id, change.current.id)
    if duplicate_id != identity.contact_id and (
        duplicate := CONTACTS.find(tx, scope, duplicate_id, lock=True)
    ):
        duplicate.status = "blocked"
        save_contact(tx, scope, duplicate)
    identity = _apply_author_ids(identity._replace(phone_number=""), change.current)
    _save_identity(tx, scope, connection_id, identity)
    _update_contact_ids(tx, scope, identity)


def save_contact(tx: Transaction, scope: Scope, contact: Contact) -> None:
    """Replace the locked `contact`. A step that has already read it becomes stale."""
    tx.execute(
        "UPDATE contacts SET search = ?, body = ?, revision = revision + 1 "
        f"WHERE id = ? AND {IN_SCOPE}",
        (build_contact_search_text(contact), json_codec.encode(contact), contact.id, *scope.row),
    )


def _from_contact(tx: Transaction, contact_id_sql: str = "?") -> str:
    """Return the FROM and WHERE clauses for the aliases of one contact."""
    table = tx.hint_index("contact_aliases", "contact_aliases_of_contact")
    return f"FROM {table} WHERE {IN_SCOPE} AND contact_id = {contact_id_sql}"


def _find_identity(
    tx: Transaction, scope: Scope, connection_id: str, external_id: str
) -> ContactIdentity | None:
    rows = tx.fetch_all(
        "SELECT contact_id, conversation_id, kind, external_id "
        f"{_from_contact(tx, f'({_SELECT_CONTACT_ID})')} ORDER BY external_id",
        (*scope.row, *scope.row, connection_id, external_id),
    )
    if not rows:
        return None
    ids_by_kind = {row[2]: row[3] for row in rows}
    return ContactIdentity(
        rows[0][0],
        rows[0][1],
        ids_by_kind.get("user", ""),
        ids_by_kind.get("phone") or ids_by_kind.get("hidden_phone", ""),
        tuple(row[3] for row in rows if row[2] == "former"),
        "hidden_phone" in ids_by_kind,
    )


def _match_phone_number(
    tx: Transaction, scope: Scope, connection_id: str, author: Author
) -> ContactIdentity:
    """Return the contact that is known only by the number of `author`, or else a new identity.

    A contact with another user ID does not match, since a number can pass to another person.
    """
    first_id = author.id
    if phone_number := author.phone_number:
        if identity := _find_identity(tx, scope, connection_id, phone_number):
            if not identity.user_id:
                return identity
        elif _is_known_by(tx, scope, connection_id, phone_number):
            first_id = phone_number
    contact_id = derive_contact_id(connection_id, first_id)
    # The contact whose ID was derived from this number may have changed their number since.
    while tx.fetch_one(f"SELECT 1 {_from_contact(tx)} LIMIT 1", (*scope.row, contact_id)):
        first_id += "+"
        contact_id = derive_contact_id(connection_id, first_id)
    return ContactIdentity(contact_id, derive_conversation_id(connection_id, Address(first_id)))


def _is_known_by(tx: Transaction, scope: Scope, connection_id: str, phone_number: str) -> bool:
    """Whether a contact was imported with `phone_number` as its provider ID, and still has it."""
    contact = CONTACTS.find(tx, scope, derive_contact_id(connection_id, phone_number))
    return bool(contact and contact.external_id == phone_number)


def _apply_author_ids(identity: ContactIdentity, author: Author) -> ContactIdentity:
    identity = identity._replace(
        phone_number=author.phone_number or identity.phone_number,
        is_phone_hidden=bool(identity.phone_number and not author.phone_number),
    )
    if author.id in (author.phone_number, identity.user_id):
        return identity
    former_ids = (*identity.former_ids, *filter(None, [identity.user_id]))
    return identity._replace(user_id=author.id, former_ids=former_ids)


def _save_identity(
    tx: Transaction, scope: Scope, connection_id: str, identity: ContactIdentity
) -> None:
    tx.execute(f"DELETE {_from_contact(tx)}", (*scope.row, identity.contact_id))
    phone_kind = "hidden_phone" if identity.is_phone_hidden else "phone"
    aliases = [("user", identity.user_id), (phone_kind, identity.phone_number)]
    aliases += [("former", former_id) for former_id in identity.former_ids]
    key = *scope.row, connection_id, identity.contact_id, identity.conversation_id
    tx.execute_many(_UPSERT_ALIAS, [(*key, *alias) for alias in aliases if alias[1]])


def _update_contact_ids(tx: Transaction, scope: Scope, identity: ContactIdentity) -> None:
    contact = CONTACTS.find(tx, scope, identity.contact_id)
    expected_ids = identity.external_id, identity.phone_number
    if contact and (contact.external_id, contact.phone_number) != expected_ids:
        contact = CONTACTS.find(tx, scope, identity.contact_id, lock=True)
        if contact:
            contact.external_id = identity.external_id
            contact.set_phone_number(identity.phone_number)
            save_contact(tx, scope, contact)
