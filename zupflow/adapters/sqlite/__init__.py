"""The SQLite database adapter."""
