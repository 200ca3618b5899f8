"""Base types and helpers shared by all records and requests."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar

from msgspec import UNSET, Meta, Struct, structs

from zupflow.core import limits
from zupflow.core.formats import json_codec

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

_KEY_PATTERN = json_codec.register_pattern(
    r"^[a-zA-Z][a-zA-Z0-9_-]{0,39}$(?!\n)",
    "Use up to 40 letters, digits, _ or -, beginning with a letter.",
)
_TOKEN_PATTERN = json_codec.register_pattern(
    r"^\s*[!-~][ -~]*\s*$", "Must be one line of printable ASCII characters. Paste it again."
)

Json = dict[str, Any]
Name = Annotated[str, Meta(min_length=1, max_length=200, pattern=json_codec.NOT_BLANK)]
Key = Annotated[str, Meta(pattern=_KEY_PATTERN)]
VersionNumber = Annotated[int, Meta(ge=1, lt=2**31)]
Url = Annotated[str, Meta(min_length=1, max_length=2000)]
Token = Annotated[str, Meta(min_length=1, max_length=16_000, pattern=_TOKEN_PATTERN)]
"""A pasted credential. Whitespace around it is dropped before it is stored."""

_SCAN_LIMIT_DESCRIPTION = (
    "Look at no more records than this. A page may then be short and have a next_cursor."
)


class ApiInput(Struct, forbid_unknown_fields=True, kw_only=True):
    """Base of request bodies. Unknown fields are rejected, so a typo cannot disable a safeguard."""

    audit: ClassVar[tuple[str, ...]] = ()
    """The fields whose values the audit log records. Never user content or a secret."""

    def get_audited_fields(self) -> Json:
        """Return the values of the `audit` fields that are set."""
        values = {name: getattr(self, name) for name in self.audit}
        return {name: value for name, value in values.items() if value not in (UNSET, None)}


class PageQuery(ApiInput):
    cursor: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.MAX_PAGE_SIZE)] = 50
    q: Annotated[str, Meta(max_length=200)] = ""


class BoundedPageQuery(PageQuery):
    """A query on an unbounded list, where a search with few matches may scan many rows."""

    scan_limit: Annotated[int, Meta(ge=1, le=10**9, description=_SCAN_LIMIT_DESCRIPTION)] | None = (
        None
    )


class Page(Struct, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


def apply_patch(record: S, change: Struct) -> S:
    """Return a copy of `record` with the fields that `change` sets."""
    provided_fields = structs.asdict(change).items()
    field_names = record.__struct_fields__
    return structs.replace(
        record,
        **{
            name: value
            for name, value in provided_fields
            if value is not UNSET and name in field_names
        },
    )


def build_record(record_type: type[S], source: Struct, **extra_fields: Any) -> S:
    """Return a `record_type` from the matching fields of `source`, and `extra_fields`."""
    field_names = record_type.__struct_fields__
    return record_type(
        **{name: value for name, value in structs.asdict(source).items() if name in field_names}
        | extra_fields
    )
