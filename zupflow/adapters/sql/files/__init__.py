"""The SQL store for file records."""
