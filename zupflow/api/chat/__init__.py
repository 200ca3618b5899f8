"""Routes for chat connections, conversations, provider webhooks and web chat."""
