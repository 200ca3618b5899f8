"""The page for stored files."""

from quart import Response

from zupflow.api import files
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core.records import Json

pages = Pages()


@pages("/storage")
async def show_storage(context: RequestContext) -> Json:
    """Show a page of files, and how much of the quota they use."""
    return {
        "page": await context.list_page(files.list_files, "user"),
        "usage": await context.call(files.get_file_usage),
        "can_upload": context.is_allowed(files.upload_file),
    }


show_storage.offers(files.delete_file, "The file is deleted.")


@pages("/storage/<file_id>/download")
async def download_file(context: RequestContext, file_id: str) -> Response:
    """Return the content of `file_id`."""
    return await context.call(files.download_file, file_id=file_id)
