"""Stored files: their records, media types and use in messages."""
