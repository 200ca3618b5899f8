"""Routes for workspace exports."""

from quart import Response

from zupflow.api.framework.routing import WS, Routes
from zupflow.core.errors import Conflict
from zupflow.core.maintenance import Export, ExportId, build_export_filename
from zupflow.core.records import Page, PageQuery
from zupflow.core.tenancy.access import Caller
from zupflow.services.context import Services

routes = Routes("exports")
EXPORT = f"{WS}/exports/{{export_id}}"


@routes.post(f"{WS}/exports", role="admin", status=202)
async def create_export(services: Services, caller: Caller) -> Export:
    """Start a background export of the workspace's data, without secrets. It is kept for a week."""
    return await services.stores.exports.create_export(caller)


@routes.get(f"{WS}/exports", role="admin")
async def list_exports(services: Services, caller: Caller, query: PageQuery) -> Page[Export]:
    """List the workspace's exports."""
    return await services.stores.exports.list_exports(caller.scope, query)


@routes.get(EXPORT, role="admin")
async def get_export(services: Services, caller: Caller, export_id: ExportId) -> Export:
    """Return an export and its status."""
    return await services.stores.exports.get_export(caller.scope, export_id)


@routes.get(f"{EXPORT}/download", role="admin")
async def download_export(services: Services, caller: Caller, export_id: ExportId) -> Response:
    """Download a ZIP archive of JSON Lines files. Each download is audited before it begins."""
    export = await services.stores.exports.get_export(caller.scope, export_id)
    if export.status != "completed":
        raise Conflict(export.error or "The export is still being written. Try again shortly.")
    name = build_export_filename(export.id)
    size = await services.objects.size(caller.scope, name)
    if size is None:
        raise Conflict(
            "The export's file is not on this node. Export again. If ZUPFLOW_OBJECTS_DIR is set, "
            "all nodes must share that directory."
        )
    await services.stores.exports.record_download(caller, export.id)
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{name}"',
        "Cache-Control": "no-store",
    }
    chunks = services.objects.read(caller.scope, name)
    response = Response(chunks, content_type="application/zip", headers=headers)
    response.timeout = 6 * 3600
    return response


@routes.delete(EXPORT, role="admin")
async def delete_export(services: Services, caller: Caller, export_id: ExportId) -> None:
    """Delete an export and its archive."""
    await services.stores.exports.delete_export(caller, export_id)
