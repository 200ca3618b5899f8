"""Adapters that need no external service."""
