"""Chat connections, contacts and conversations: records and pure rules."""
