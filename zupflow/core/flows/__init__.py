"""Flows: definitions, validation, node types and the execution engine."""
