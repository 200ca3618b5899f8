"""Conversion of OpenAPI documents to tool definitions, and of tool calls to HTTP requests."""
