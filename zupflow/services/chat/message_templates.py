"""The message templates of a connection."""

import trio

from zupflow.core.chat.channels import ChannelError
from zupflow.core.chat.connections import ConnectionId
from zupflow.core.chat.conversations import ConversationId
from zupflow.core.chat.message_templates import TemplateDefinition
from zupflow.core.chat.reply_window import NO_TEMPLATE_SUPPORT_REASON
from zupflow.core.errors import NotFound, ValidationError
from zupflow.core.scope import Scope
from zupflow.services.chat.connections import ChannelProviderUnavailableError
from zupflow.services.context import Services

_LIST_TIMEOUT_SECONDS = 30


async def list_templates(
    services: Services, scope: Scope, connection_id: ConnectionId
) -> list[TemplateDefinition]:
    """Return the templates at the provider of `connection_id`, or none if it has no templates.

    Raises:
        NotFound: The connection does not exist.
        ChannelProviderUnavailableError: The provider rejected the request, or did not respond.
    """
    if not (resolved := await services.connection_cache.get(scope, connection_id)):
        raise NotFound("connection")
    connection = resolved.connection
    if not connection.reply_window_seconds:
        return []
    provider = services.channels[connection.provider]
    reason = f"The provider did not respond within {_LIST_TIMEOUT_SECONDS} seconds."
    with trio.move_on_after(_LIST_TIMEOUT_SECONDS):
        try:
            return await provider.list_templates(
                resolved.token, connection.business_account_id or ""
            )
        except ChannelError as error:
            reason = error.message
    raise ChannelProviderUnavailableError(f"The templates could not be listed. {reason}")


async def require_template_support(
    services: Services, scope: Scope, conversation_id: ConversationId
) -> None:
    """Raise `ValidationError` unless the channel of `conversation_id` has message templates."""
    conversation = await services.stores.conversations.get_conversation(scope, conversation_id)
    resolved = await services.connection_cache.get(scope, conversation.connection_id)
    if not (resolved and resolved.connection.reply_window_seconds):
        raise ValidationError.from_field("template", NO_TEMPLATE_SUPPORT_REASON)
