"""The columns of a contacts file."""

import re
import unicodedata

from zupflow.core.segments.csv_cells import parse_text

EDITABLE_COLUMNS = ("external_id", "name", "language", "timezone", "tags", "opted_out", "banned")
SYSTEM_COLUMNS = tuple(
    f"contact.{name}"
    for name in (
        *("id", "connection_id", "profile_name", "username", "phone_number", "status"),
        *("last_active_at", "created_at", "other_attributes"),
    )
)
"""Columns that an export adds. Their prefix leaves names such as `status` free for attributes."""
PHONE_COLUMNS = (
    *("whatsapp", "whatsapp_number", "wa_id", "mobile", "mobile_number", "mobile_phone"),
    *("cell_phone", "phone", "phone_number", "phonenumber", "telephone", "tel"),
)
"""The columns that can identify a WhatsApp contact, in order of preference."""
ATTRIBUTE_PREFIX = "attributes."
TAG_SEPARATOR = re.compile(r"[,;|\n]")

_COLUMNS_BY_ALIAS = {
    **dict.fromkeys(("externalid", "chat_id", "telegram_id", "slack_id"), "external_id"),
    **dict.fromkeys(("opt_out", "optout", "optedout", "unsubscribed"), "opted_out"),
    **dict.fromkeys(("e_mail", "email_address", "e_mail_address"), "email"),
    "time_zone": "timezone",
    "tag": "tags",
}


def normalize_column(heading: str) -> str:
    """Return the column name for `heading`, such as `first_name` for `First Name`."""
    if heading.startswith(ATTRIBUTE_PREFIX):
        return heading
    heading = unicodedata.normalize("NFKC", parse_text(heading)).lower()
    if heading in SYSTEM_COLUMNS:
        return heading
    is_word = (unicodedata.category(character)[0] in "LMN" for character in heading)
    words = "".join(c if keep else " " for c, keep in zip(heading, is_word, strict=True)).split()
    name = "_".join(words)
    return _COLUMNS_BY_ALIAS.get(name, name)


def format_attribute_column(name: str) -> str:
    """Return the heading that `normalize_column` reads as the attribute `name`."""
    is_plain = name and normalize_column(name) == name and "." not in name
    return name if is_plain and name not in EDITABLE_COLUMNS else ATTRIBUTE_PREFIX + name
