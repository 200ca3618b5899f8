"""The page for the memories of a workspace's users."""

from zupflow.api import memories
from zupflow.console.request_context import RequestContext
from zupflow.console.routing import Pages
from zupflow.core.records import Json

pages = Pages()


@pages("/memories", "memories")
async def list_memories(context: RequestContext) -> Json:
    """Show a page of memories."""
    return {"page": await context.list_page(memories.list_memories, "user")}


list_memories.offers(memories.create_memory, "The memory is saved.")
list_memories.offers(memories.update_memory, "The memory is saved.")
list_memories.offers(memories.delete_memory, "The memory is deleted.")
