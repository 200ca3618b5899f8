"""The HTTP framework: application, routing, OpenAPI, server-sent events and the server."""
