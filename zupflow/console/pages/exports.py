"""The page for a workspace's exports."""

from quart import Response

from zupflow.api.tenancy import exports
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core.maintenance import EXPORT_RETENTION_DAYS
from zupflow.core.records import Json

pages = Pages()


@pages("/exports", "exports")
async def list_exports(context: RequestContext) -> Json:
    """Show a page of exports."""
    return {"page": await context.list_page(exports.list_exports), "days": EXPORT_RETENTION_DAYS}


list_exports.offers(exports.create_export, "The export has begun.")
list_exports.offers(exports.delete_export, "The export is deleted.")


@pages("/exports/<export_id>/download")
async def download_export(context: RequestContext, export_id: str) -> Response:
    """Return the archive of `export_id`."""
    return await context.call(exports.download_export, export_id=export_id)
