"""Agents, their grants and their models: use cases."""
