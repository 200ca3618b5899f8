"""An app's `openapi` field in a manifest: the path of a document, or the document itself."""

from typing import Any

from msgspec.structs import FieldInfo

from zupflow.client import Zupflow
from zupflow.core import limits
from zupflow.core.errors import ValidationError
from zupflow.core.formats import json_codec
from zupflow.core.openapi.documents import parse_document, to_utf8
from zupflow.core.openapi.importing import ImportOptions, import_document, validate_selection
from zupflow.core.records import Json
from zupflow.core.tools.apps import (
    App,
    AppChange,
    NewApp,
    encode_document,
    hash_document,
    validate_app,
)
from zupflow.manifests.entries import ManifestEntry

DOCUMENT_FIELD = FieldInfo("openapi", "openapi", Any, default=None)


class EditableAppFields(AppChange):
    """The fields of an app that a manifest can change, under the names that it compares."""

    openapi_hash: str | None = None


def load_and_validate_app(app: ManifestEntry) -> None:
    """Replace a path in `app` by its document's text, and check the fields against each other."""
    if (document := app.fields["openapi"]) is not None:
        text = encode_document(document) if isinstance(document, dict) else _read_file(app)
        if json_codec.measure_size(text) > limits.MAX_REQUEST_BYTES:
            raise ValidationError.from_field(
                "openapi", f"Exceeds {limits.MAX_REQUEST_BYTES} bytes. Use openapi_url."
            )
        app.fields["openapi"] = text
    fields = {name: app.fields[name] for name in NewApp.__struct_fields__ if name in app.fields}
    validate_app(request := NewApp(key=app.name, **fields))
    if document is not None:
        try:
            imported = import_document(text.encode(), ImportOptions.from_app(request))
        except ValidationError as error:
            raise ValidationError.from_field("openapi", error.message) from None
        validate_selection(request, imported)


def _read_file(app: ManifestEntry) -> str:
    path = app.location.resolve_path(str(app.fields["openapi"]))
    try:
        return json_codec.sanitize_text(to_utf8(path.read_bytes()).decode())
    except OSError as error:
        raise ValidationError.from_field("openapi", f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValidationError.from_field("openapi", f"Save {path} as UTF-8.") from None


def replace_document_with_hash(client: Zupflow, desired: Json, current: App | None) -> str | None:
    """Return the document in the app fields `desired`, and leave its hash there to compare.

    The hash is that of `current` if the two documents differ only in formatting.
    """
    document: str | None = desired.pop("openapi")
    if document:
        desired["openapi_hash"] = hash_document(document)
        if current and current.openapi_hash not in (None, desired["openapi_hash"]):
            stored = client.apps.document(current.id).openapi
            if _normalize_document(stored) == _normalize_document(document):
                desired["openapi_hash"] = current.openapi_hash
    return document


def _normalize_document(text: str) -> str:
    return json_codec.encode(parse_document(text.encode()))


def restore_document(changed: Json, document: str | None) -> Json:
    """Return the request fields for `changed`, with `document` in place of its hash."""
    fields = dict(changed)
    return fields | {"openapi": document} if fields.pop("openapi_hash", None) else fields
