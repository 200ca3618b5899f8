"""Agents, their grants and their models: SQL stores."""
