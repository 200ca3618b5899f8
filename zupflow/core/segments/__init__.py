"""Segments of contacts, and contacts as CSV."""
