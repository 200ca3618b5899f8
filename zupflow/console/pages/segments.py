"""The page for a workspace's segments."""

from zupflow.api.chat import segments
from zupflow.api.framework.routing import build_json_response
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import ActionResult, Pages
from zupflow.core.errors import ValidationError
from zupflow.core.records import Json

pages = Pages()


@pages("/segments", "segments")
async def list_segments(context: RequestContext) -> Json:
    """Show a page of segments. A script loads their counts, since each reads every contact."""
    return {"page": await context.list_page(segments.list_segments)}


list_segments.offers(segments.create_segment, "The segment is saved.")
list_segments.offers(segments.update_segment, "The segment is saved.")
list_segments.offers(segments.delete_segment, "The segment is deleted.")


@list_segments.register_action(segments.preview_condition)
async def preview_condition(context: RequestContext) -> ActionResult:
    """Respond with the counts for the posted `condition`, or with its `error`."""
    try:
        result: object = await context.submit_form(segments.preview_condition)
    except ValidationError as error:
        result = {"error": error.fields.get("condition", error.message)}
    return ActionResult(response=build_json_response(result))
