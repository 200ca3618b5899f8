"""The tool port for REST APIs that have an OpenAPI document."""
