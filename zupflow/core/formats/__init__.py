"""Parsers and validators: JSON, YAML, server-sent events, cron, JSON Schema and templates."""
