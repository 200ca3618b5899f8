"""Broadcasts: their audiences, and their delivery within chat steps."""
