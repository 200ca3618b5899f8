"""Broadcasts: one message or flow for many contacts of a connection."""
