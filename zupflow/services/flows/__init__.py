"""Flows and flow sessions: use cases."""
