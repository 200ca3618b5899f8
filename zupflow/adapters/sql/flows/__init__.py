"""Flows and flow sessions: SQL stores."""
