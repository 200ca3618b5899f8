"""The HTTP operation behind a tool, and the import result of each operation of a document."""

from typing import Literal

import msgspec
from msgspec import Struct

from zupflow.core.records import Json, PageQuery

BODY_ARGUMENT = "body"
IDENTITY_HEADER_PREFIX = "zupflow-"
IDEMPOTENCY_HEADER = "idempotency-key"
_ANNOTATION = "http"


class UnsupportedOperationError(Exception):
    """An operation cannot become a tool. The message is the reason."""


class HttpParameter(Struct, frozen=True, omit_defaults=True):
    """How a parameter, or a field of a form, is serialized.

    Attributes:
        argument: The name of the tool's argument, if it differs from `name`.
        media_type: If set, the value is serialized as this type, and `style` does not apply.
    """

    name: str
    location: Literal["path", "query", "header", "form"]
    style: str = "form"
    explode: bool = True
    argument: str = ""
    media_type: str = ""
    is_file: bool = False


class HttpBody(Struct, frozen=True, omit_defaults=True):
    """How the argument `body` is serialized. `fields` are those that differ from the default."""

    kind: Literal["json", "form", "multipart", "raw"]
    media_type: str
    fields: tuple[HttpParameter, ...] = ()


class TokenPlacement(Struct, frozen=True, omit_defaults=True):
    """How a token is sent. `name` is the header, cookie or query parameter, by `scheme`.

    With `is_verbatim`, an `Authorization` header gets no prefix. Otherwise it gets `prefix`.
    """

    scheme: Literal["bearer", "basic", "header", "cookie", "query"] = "bearer"
    name: str = ""
    is_verbatim: bool = False
    prefix: str = "Bearer"


class HttpOperation(Struct, frozen=True, omit_defaults=True):
    """The request template of a tool. It is in the tool's annotations, and so is pinned with it."""

    method: str
    path: str
    parameters: tuple[HttpParameter, ...] = ()
    body: HttpBody | None = None
    accept: str = "application/json"
    token: TokenPlacement = TokenPlacement()
    declares_idempotency_key: bool = False

    def to_annotations(self) -> Json:
        """Return the tool annotations that hold this operation."""
        return {_ANNOTATION: msgspec.json.decode(msgspec.json.encode(self))}

    @classmethod
    def from_annotations(cls, annotations: Json) -> "HttpOperation":
        """Return the operation in a tool's `annotations`."""
        return msgspec.convert(annotations[_ANNOTATION], cls)


OperationStatus = Literal["imported", "excluded", "unsupported"]


class AppOperation(Struct, frozen=True, kw_only=True):
    """One operation of an app's OpenAPI document. `name` is its tool's name."""

    name: str
    method: str
    path: str
    summary: str = ""
    tags: list[str] = []
    status: OperationStatus = "imported"
    reason: str | None = None  # why it is not a tool


class AppOperationQuery(PageQuery):
    status: OperationStatus | None = None


class AppDocument(Struct):
    """The OpenAPI document that was uploaded for an app, as JSON or YAML text."""

    openapi: str
