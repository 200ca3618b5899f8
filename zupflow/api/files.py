"""Routes for files."""

from quart import Response

from zupflow.api.framework.downloads import build_download_response
from zupflow.api.framework.routing import Routes, get_org_and_workspace_paths
from zupflow.core.errors import ValidationError
from zupflow.core.files.records import File, FileId, FileQuery, FileUploadQuery, FileUsage
from zupflow.core.records import Page
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services
from zupflow.services.files import storage
from zupflow.services.files.storage import Upload

routes = Routes("files")
FILES = get_org_and_workspace_paths("/files")
FILE = get_org_and_workspace_paths("/files/{file_id}")


@routes.post(*FILES, role="operator", status=201)
async def upload_file(
    services: Services, caller: Caller, query: FileUploadQuery, upload: Upload
) -> File:
    """Store the request body, of up to 50 MB, as a file. Erasing `user` erases the file."""
    if query.user and not caller.scope.workspace_id:
        raise ValidationError.from_field("user", "Only a workspace's file can have a user.")
    return await storage.upload_file(services, caller, query.name, upload, query.user)


@routes.get(*FILES, role="viewer")
async def list_files(services: Services, caller: Caller, query: FileQuery) -> Page[File]:
    """List files."""
    return await services.stores.files.list_files(caller.scope, query)


@routes.get(*get_org_and_workspace_paths("/file-usage"), role="viewer")
async def get_file_usage(services: Services, caller: Caller) -> FileUsage:
    """Return the total size of the files, and the limit on it."""
    return await services.stores.files.get_usage(caller.scope)


@routes.get(*FILE, role="viewer")
async def get_file(services: Services, caller: Caller, file_id: FileId) -> File:
    """Return a file's record."""
    return await services.stores.files.get_file(caller.scope, file_id)


@routes.get(*get_org_and_workspace_paths("/files/{file_id}/download"), role="viewer")
async def download_file(services: Services, caller: Caller, file_id: FileId) -> Response:
    """Download a file's content as an attachment."""
    file = await services.stores.files.get_file(caller.scope, file_id)
    return await build_download_response(services, caller.scope, file)


@routes.delete(*FILE, role="developer")
async def delete_file(services: Services, caller: Caller, file_id: FileId) -> None:
    """Permanently erase a file. A model is told that the file of an earlier message is deleted."""
    await services.stores.files.delete_file(caller, file_id)
