"""Chat connections, contacts and conversations: use cases."""
