"""Agents, their grants and their models: records and pure rules."""
