"""Chat connections, contacts and conversations: SQL stores."""
