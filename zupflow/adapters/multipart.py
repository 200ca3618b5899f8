"""Request bodies of the type `multipart/form-data`."""

from collections.abc import Mapping

import httpx


def encode_multipart(
    fields: Mapping[str, object], file_field: str, name: str, content_type: str, content: bytes
) -> tuple[dict[str, str], bytes]:
    """Return the headers and the body of a form with one file and the `fields` that are set."""
    request = httpx.Request(
        "POST",
        "",
        data={key: str(value) for key, value in fields.items() if value is not None},
        files={file_field: (name, content, content_type)},
    )
    return {"content-type": request.headers["content-type"]}, request.read()
