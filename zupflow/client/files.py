"""The client resource for files."""

from zupflow.client.decoding import decode_response
from zupflow.client.operations import (
    NO_CONTENT,
    ApiResource,
    M,
    Operation,
    define_call,
    define_download,
    define_list,
)
from zupflow.client.session import ClientSession
from zupflow.core.files.media_types import BINARY
from zupflow.core.files.records import File, FileQuery, FileUsage

_UPLOAD_ROUTE = "POST O|W/files"


async def upload_file(
    session: ClientSession,
    /,
    name: str,
    content: bytes,
    *,
    content_type: str = BINARY,
    user: str | None = None,
) -> File:
    """Store `content` as the file `name`. Without `content_type`, the server detects the type."""
    request = await session.build_request(_UPLOAD_ROUTE, (), {"name": name, "user": user}, content)
    request.headers["Content-Type"] = content_type
    return decode_response(await session.send_with_retries(request), File)


class FilesResource(ApiResource[M]):
    upload = Operation(_UPLOAD_ROUTE, upload_file)
    list = define_list("GET O|W/files", File, FileQuery)
    get = define_call("GET O|W/files/{id}", File).by_id()
    download = define_download("GET O|W/files/{id}/download").by_id()
    delete = define_call("DELETE O|W/files/{id}", NO_CONTENT).by_id()
    usage = define_call("GET O|W/file-usage", FileUsage)
